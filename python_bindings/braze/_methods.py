"""Compiles a module's other methods, such as `encode` and `generate`.

The first call shows which kind one is. A driver calls the module, or one of its parts, again and again:
it stays eager, and each part that it calls is compiled. Any other that computes is compiled whole.
"""

import contextlib
import enum
import threading
import types
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from ._arguments import Arguments
from ._runner import Runners

_EXPLORATIONS_OF_IDLE_METHOD = 3
_HOOK = "_compiled_call_impl"
"""A module calls this in place of its own `_call_impl`. Pickles and copies leave it out."""


class _Kind(enum.Enum):
    WHOLE = enum.auto()
    DRIVER = enum.auto()
    IDLE = enum.auto()


class _Drive:
    """One call of a method that runs eagerly."""

    def __init__(self, methods: "Methods", parts: dict[nn.Module, str], *, explores: bool) -> None:
        self.methods = methods
        self.parts = parts
        self.explores = explores
        self.calls: Counter[str] = Counter()
        """Of the outermost parts by their paths, and of the module itself."""
        self.is_in_part = False

    def call_part(self, part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path = self.parts[part]
        self.calls[path] += 1
        self.is_in_part = True
        try:
            if self.explores:
                return part._call_impl(*args, **kwargs)
            return self.methods.runners[path].call(part._call_impl, args, kwargs)
        finally:
            self.is_in_part = False


_thread = threading.local()
_hooks_lock = threading.Lock()
_hook_counts: Counter[int] = Counter()


def _call_hooked(part: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    drive: _Drive | None = getattr(_thread, "drive", None)
    if drive is None or drive.is_in_part or part not in drive.parts:
        return part._call_impl(*args, **kwargs)
    return drive.call_part(part, args, kwargs)


def _set_hooks(parts: dict[nn.Module, str], step: int) -> None:
    """Count them in or out: other threads may drive the same parts."""
    with _hooks_lock:
        for part in parts:
            _hook_counts[id(part)] += step
            if _hook_counts[id(part)]:
                vars(part).setdefault(_HOOK, types.MethodType(_call_hooked, part))
                continue
            del _hook_counts[id(part)]
            if getattr(vars(part).get(_HOOK), "__func__", None) is _call_hooked:
                del vars(part)[_HOOK]


class Methods:
    def __init__(self, module: nn.Module, runners: Runners) -> None:
        self.runners = runners
        self._module = module
        self._kinds: dict[str, _Kind] = {}
        self._paths: dict[str, set[str]] = {}
        """Those of the parts that each driver calls."""
        self._explorations: Counter[str] = Counter()

    def call(
        self, name: str, eager: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """`eager` is the method, bound to the compiled module."""
        kind = self._kinds.get(name)
        outer: _Drive | None = getattr(_thread, "drive", None)
        if kind is _Kind.IDLE or (outer is not None and outer.methods is self):
            return eager(*args, **kwargs)
        if kind is _Kind.WHOLE:
            return self.runners[name].call(getattr(self._module, name), args, kwargs)
        paths = self._paths.get(name)
        modules = self._module.named_modules() if paths is None or paths else ()
        parts = {
            part: path
            for path, part in modules
            if path and (paths is None or path in paths) and _is_plain(part)
        }
        drive = _thread.drive = _Drive(self, parts, explores=kind is None)
        _set_hooks(parts, 1)
        try:
            result = eager(*args, **kwargs)
        finally:
            _thread.drive = outer
            _set_hooks(parts, -1)
        if kind is None:
            self._classify(name, drive.calls, result)
        return result

    def is_driving(self) -> bool:
        drive = getattr(_thread, "drive", None)
        return drive is not None and drive.methods is self and not drive.is_in_part

    @contextlib.contextmanager
    def calling_module(self) -> Iterator[None]:
        """The module's own call compiles all its parts, and its guards should not meet their hooks."""
        drive: _Drive = _thread.drive
        drive.calls[""] += 1
        drive.is_in_part = True
        parts = drive.parts if drive.explores else {}
        _set_hooks(parts, -1)
        try:
            yield
        finally:
            _set_hooks(parts, 1)
            drive.is_in_part = False

    def _classify(self, name: str, calls: Counter[str], result: object) -> None:
        self._explorations[name] += 1
        if calls[""] or max(calls.values(), default=0) > 1:
            self._paths[name] = set(calls) - {""}
            self._kinds[name] = _Kind.DRIVER
        elif calls or any(type(part) is Tensor for _, part in Arguments(None, (result,), {}).parts()):
            self._kinds[name] = _Kind.WHOLE
        elif self._explorations[name] == _EXPLORATIONS_OF_IDLE_METHOD:
            self._kinds[name] = _Kind.IDLE


def _is_plain(part: nn.Module) -> bool:
    """Whether it is compiled in no other way, and can be a key."""
    hook = vars(part).get(_HOOK)
    is_free = hook is None or getattr(hook, "__func__", None) is _call_hooked
    return is_free and type(part).__hash__ is object.__hash__ and type(part) is part.__class__


def other_methods(base: type, inherited: type) -> list[str]:
    """The public ones that `base` adds to the class that it has `inherited` from."""
    found = {name: value for cls in reversed(base.__mro__) for name, value in vars(cls).items()}
    functions = (name for name, value in found.items() if type(value) is types.FunctionType)
    return [name for name in functions if not name.startswith("_") and not hasattr(inherited, name)]
