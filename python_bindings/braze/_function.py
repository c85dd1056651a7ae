"""Compiled functions and methods."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from ._runner import Options, Runner


class CompiledFunction:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if isinstance(function, CompiledFunction):
            function = function._function
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Any] = function
        self._runner = Runner(options)
        self._is_method = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_method and args:
            # The instance is guarded by what is read of it, even if it is a dataclass or a dict.
            return self._runner.call(types.MethodType(self._function, args[0]), args[1:], kwargs)
        return self._runner.call(self._function, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        """Bind as the original would. All instances share the compiled code."""
        if instance is None or not isinstance(self._function, types.FunctionType):
            return self
        self._is_method = True
        return types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        from . import compile

        # A decorator has taken the original's name, so pickle could not find that.
        named: object = sys.modules.get(getattr(self, "__module__", ""))
        for part in (name := getattr(self, "__qualname__", "")).split("."):
            named = getattr(named, part, None)
        return name if named is self else (compile, (self._function, *self._runner.options))

    def __repr__(self) -> str:
        return f"<braze.compile of {self._function!r}>"
