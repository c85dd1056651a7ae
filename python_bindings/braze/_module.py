"""A compiled module is an object of a subclass, with the very `__dict__` of the original."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any, SupportsIndex, cast

from torch import nn

from ._extension import is_in_compiled_call
from ._lightning import STEPS, Steps, lightning_base
from ._methods import Methods, other_methods
from ._runner import Options, Runner, Runners


class _State:
    def __init__(self, original: nn.Module, options: Options) -> None:
        self.original = original
        self.runner = Runner(options, may_skip=lightning_base(type(original)) is None)
        self.runners = Runners(self.runner)
        self.methods = Methods(original, self.runners)
        self._steps = Steps(original, self.runners)

    def call(self, name: str, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.runner.function.is_running():
            return body(*args, **kwargs)
        if name != "forward":
            return self._steps.call(name, body, args, kwargs)
        if not self.methods.is_driving():
            return self.runner.call(body, args, kwargs)
        with self.methods.calling_module():
            return self.runner.call(body, args, kwargs)


class _OtherMethod:
    """One that is assigned to the instance comes first, and is left as it is."""

    def __init__(self, base: type, name: str) -> None:
        self._base = base
        self._name = name
        self._wrapped: object = None

    def __get__(self, module: "CompiledModule | None", owner: type | None = None) -> Any:
        function = getattr(self._base, self._name)
        if module is None:
            return function
        if self._wrapped is not function:
            self._wrapped, self._wrapper = function, self._wrap(function)
        return types.MethodType(self._wrapper, module)

    def _wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        name = self._name

        @functools.wraps(function)
        def method(self: CompiledModule, /, *args: Any, **kwargs: Any) -> Any:
            if is_in_compiled_call():
                return function(self, *args, **kwargs)
            return self._braze.methods.call(name, types.MethodType(function, self), args, kwargs)

        return method


class _CompiledMethod:
    """Compiles the original's method of one name, even if that is assigned to the instance."""

    def __init__(self, base: type, name: str) -> None:
        self._base = base
        self._name = name

    def __get__(self, module: "CompiledModule | None", owner: type | None = None) -> Any:
        if module is None:
            return getattr(self._base, self._name)
        state = module._braze
        method = getattr(state.original, self._name)

        def compiled(*args: Any, **kwargs: Any) -> Any:
            return state.call(self._name, method, args, kwargs)

        # functools.update_wrapper takes longer than a small replay.
        compiled.__name__ = compiled.__qualname__ = self._name
        compiled.__doc__, compiled.__module__ = method.__doc__, self._base.__module__
        compiled.__annotations__ = getattr(method, "__annotations__", {})
        vars(compiled).update(__wrapped__=method, __self__=module, _braze_method=(compiled.__code__, method))
        return compiled

    def __set__(self, module: "CompiledModule", method: Any) -> None:
        # Whoever swaps a method and puts ours back must leave the original eager.
        code, inner = getattr(method, "_braze_method", (None, None))
        is_ours = code is not None and code is getattr(method, "__code__", None)
        setattr(module._braze.original, self._name, inner if is_ours else method)

    def __delete__(self, module: "CompiledModule") -> None:
        delattr(module._braze.original, self._name)


class CompiledModule:
    __slots__ = ()
    _braze: _State

    def __init_subclass__(cls) -> None:
        """Keep the subclass out of any registry that the original's class fills."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        """Class methods that construct their class, such as load_from_checkpoint, give an eager module."""
        return cls.__mro__[cls.__mro__.index(CompiledModule) + 1](*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        state = self._braze
        return state.call("forward", state.original, args, kwargs)

    # A parametrization gives a module a class of its own. The original's class is the one that counts.

    @property
    def __class__(self) -> type:
        return type(self._braze.original)

    @__class__.setter
    def __class__(self, base: type) -> None:
        self._braze.original.__class__ = base
        _follow_class(self)

    def __getattr__(self, name: str) -> Any:
        if name != "_braze" and _follow_class(self):
            return getattr(self, name)
        return super().__getattr__(name)  # type: ignore[misc]

    def __setattr__(self, name: str, value: Any) -> None:
        attributes, base = self.__dict__, type(self._braze.original)
        # Lightning sets the name of the running hook some forty times in each step.
        is_label = (value is None or type(value) is str) and name in attributes
        if is_label and base.__setattr__ is nn.Module.__setattr__ and not hasattr(base, name):
            attributes[name] = value
            return
        _follow_class(self)
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        from . import compile

        return compile, (self._braze.original, *self._braze.runner.options)

    def __copy__(self) -> nn.Module:
        return compile_module(copy.copy(self._braze.original), self._braze.runner.options)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        original = copy.deepcopy(self._braze.original, memo)
        # The original may refer to this object, which has then been copied meanwhile.
        copied: nn.Module | None = memo.get(id(self))
        return compile_module(original, self._braze.runner.options) if copied is None else copied


class _StateSlot:
    """An object can change its class only for one with the same slots in the same bases."""

    __slots__ = ("_braze",)


def _compiled_class(base: type) -> type:
    has_slots = base.__basicsize__ != nn.Module.__basicsize__
    namespace: dict[str, Any] = {
        "__slots__": ("_braze",) if has_slots else (),
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
    }
    lightning = lightning_base(base)
    for name in other_methods(base, lightning or nn.Module):
        namespace[name] = _OtherMethod(base, name)
    for name in ("forward", *(STEPS if lightning else ())):
        namespace[name] = _CompiledMethod(base, name)
    metaclass: type[type] = type(base)
    return metaclass(base.__name__, (CompiledModule, base, *(() if has_slots else (_StateSlot,))), namespace)


def _follow_class(module: CompiledModule) -> bool:
    """Return whether the original has had another class since this was last asked."""
    base = type(module._braze.original)
    if type(module).__bases__[1] is base:
        return False
    object.__dict__["__class__"].__set__(module, _compiled_class(base))
    return True


def compile_module(module: nn.Module, options: Options) -> nn.Module:
    original = module._braze.original if isinstance(module, CompiledModule) else module
    compiled: object = object.__new__(_compiled_class(type(original)))
    object.__setattr__(compiled, "__dict__", vars(original))
    object.__setattr__(compiled, "_braze", _State(original, options))
    return cast(nn.Module, compiled)
