"""Tells native types and functions from those of Python code, and judges them by _native_names."""

import collections
import contextvars
import functools
import operator
import re
import sys
import threading
import types
import weakref
from typing import Any

import torch

from . import _native_names as names

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_MAX_NUMBERS = 1024
_OWN_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)

VALUES = frozenset(
    {
        type(None),
        bool,
        int,
        float,
        complex,
        str,
        bytes,
        range,
        type(...),
        type(NotImplemented),
        types.CodeType,
    }
    | {torch.dtype, torch.device, torch.layout, torch.memory_format, torch.qscheme}
)
"""Immutable, and holding nothing that is not."""

WRAPPERS = (types.MethodType, property, staticmethod, classmethod, functools.partial)
"""They pass calls on to what they hold."""

CACHE = type(functools.cache(len))

HOLDERS: tuple[type[Any], ...] = (
    *(list, tuple, set, frozenset, slice, collections.deque, types.SimpleNamespace, types.MappingProxyType),
    *(type({}.keys()), type({}.values()), type({}.items()), operator.itemgetter),
    CACHE,
)
"""All their state is what the garbage collector finds in them."""

# Types without state, or whose state the guards cover in another way.
_STATELESS = {
    *(object, type, types.FunctionType, types.ModuleType, types.BuiltinFunctionType, types.CellType),
    *(types.MethodWrapperType, types.GenericAlias, types.UnionType, re.Pattern, threading.local),
    *(weakref.ref, contextvars.ContextVar, dict, collections.OrderedDict, collections.defaultdict, bytearray),
    *(*VALUES, *WRAPPERS, *HOLDERS, *FIELDS, *_OWN_DESCRIPTORS),
}
_ACCESSORS = ("__getattribute__", "__setattr__", "__delattr__")
_SCALARS = (int, float, complex, str, bytes)
_LARGE = ("ndarray", "ScriptModule")
_IMPLEMENTATION = re.compile(r"builtins\.PyCapsule|pybind11_builtins\.pybind11_detail_function_record\w*")
INERT_SPECIALS = (
    *_ACCESSORS,
    "__new__",
    "__reduce__",
    "__reduce_ex__",
    "__getstate__",
    "__dir__",
    "__torch_dispatch__",
)
"""Special methods that matter only once something else has been found that tells of their use."""

_IS_NATIVE: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def namespace(cls: type) -> types.MappingProxyType[str, Any]:
    """Runs no code of a metaclass, as `order` does not."""
    return type.__dict__["__dict__"].__get__(cls)  # type: ignore[no-any-return]


def order(cls: type) -> tuple[type, ...]:
    return type.__dict__["__mro__"].__get__(cls)  # type: ignore[no-any-return]


def lookup(cls: type, name: str, default: object = None) -> Any:
    return next((namespace(base)[name] for base in order(cls) if name in namespace(base)), default)


def name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def is_native(cls: type) -> bool:
    """Whether no class statement has made it."""
    if cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return True
    known = _IS_NATIVE.get(cls) if type(cls).__hash__ is type.__hash__ else None
    if known is None:
        known = any(_is_native_method(value, cls) for value in tuple(namespace(cls).values()))
        if type(cls).__hash__ is type.__hash__:
            _IS_NATIVE[cls] = known
    return known


def _is_native_method(value: Any, cls: type) -> bool:
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return value.__self__ is cls
    return value.__objclass__ is cls if kind in _OWN_DESCRIPTORS else kind.__name__ == "instancemethod"


def is_numpy_scalar(cls: type) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(cls, numpy.generic) and not issubclass(cls, numpy.void)


def is_number(value: object) -> bool:
    """Whether a tape can follow it."""
    if type(value) is int:
        return abs(value) < 2**53
    return type(value) is float or (is_numpy_scalar(type(value)) and issubclass(type(value), float))


def are_numbers(value: Any) -> bool:
    """For a number, or a short tuple or list of them."""
    if type(value) in (tuple, list):
        return 0 < len(value) <= _MAX_NUMBERS and all(map(is_number, value))
    return is_number(value)


def _is_stateless(cls: type) -> bool:
    is_enumeration = "__entries" in namespace(cls)
    return cls in _STATELESS or is_enumeration or bool(names.STATELESS_TYPES.fullmatch(name_of(cls)))


def hidden_base(cls: type, *, is_transient: bool) -> type | None:
    """The native base, if any, whose objects may have state or effects that no guard sees."""
    for base in () if is_numpy_scalar(cls) or cls is torch._C.ScriptModule else order(cls):
        if not is_native(base) or _is_stateless(base):
            continue
        is_python = base.__module__ == "builtins" and not base.__flags__ & _HEAP_TYPE
        if not (is_transient and (is_python or names.TRANSIENT_TYPES.fullmatch(name_of(base)))):
            return base
    return None


def is_immutable(cls: type) -> bool:
    """If so, guards keep its objects alive: another at the same address could differ unseen."""
    methods = (*_OWN_DESCRIPTORS, types.BuiltinFunctionType, types.MethodWrapperType)
    if issubclass(cls, (*_SCALARS, *FIELDS, *methods, torch.Stream)):
        return True
    opened = (dict, types.FunctionType, types.CellType, weakref.ref, bytearray, *WRAPPERS, *HOLDERS)
    return (
        is_native(cls)
        and not issubclass(cls, opened)
        and cls.__name__ not in _LARGE
        and not hidden_base(cls, is_transient=False)
    )


def has_fields_to_probe(cls: type) -> bool:
    """Some native types make a new object for each read of a field."""
    return not any(name_of(base).startswith(("numpy.", "torch._C.")) for base in order(cls))


def owner_of(function: Any) -> Any:
    """The object or class that a native function is bound to, if any."""
    owner = function.__self__
    is_free = issubclass(type(owner), types.ModuleType) or _IMPLEMENTATION.fullmatch(name_of(type(owner)))
    return None if is_free else owner


def is_unguarded(name: str | None, attribute: object) -> bool:
    """Whether that attribute of a class has an effect, or tells of what no guard covers."""
    kind = type(attribute)
    is_native_descriptor = is_native(kind) and hasattr(kind, "__get__") and not is_python_code(attribute)
    return is_native_descriptor and name in names.UNGUARDED_ATTRIBUTES


def is_python_code(attribute: object) -> bool:
    return type(attribute) in (types.FunctionType, property, classmethod) or type(attribute) in VALUES


def is_unguarded_method(method: object) -> bool:
    """For an unbound or bound method that native code gets."""
    kinds = (*_OWN_DESCRIPTORS, types.BuiltinFunctionType, types.MethodWrapperType)
    return type(method) in kinds and getattr(method, "__name__", "") in (
        *names.UNGUARDED_ATTRIBUTES,
        *_ACCESSORS,
    )


def _function_name(function: types.BuiltinFunctionType) -> str:
    if function.__qualname__.startswith(("_VariableFunctionsClass.", "TensorBase.")):
        return f"torch._C.{function.__qualname__}"
    owner = function.__self__
    return f"{owner.__name__ if type(owner) is types.ModuleType else function.__module__}.{function.__name__}"


def is_pure(function: types.BuiltinFunctionType) -> bool:
    """Whether it uses its arguments alone, and PyTorch's ops."""
    name = _function_name(function)
    return bool(names.PURE_FUNCTIONS.fullmatch(name)) and not names.IMPURE_FUNCTIONS.fullmatch(name)


def is_getter(function: types.BuiltinFunctionType) -> bool:
    """Whether, called without arguments, it tells some setting and does nothing else."""
    return bool(names.GETTERS.fullmatch(_function_name(function)))


def script_effect(code: Any) -> str | None:
    """The first operation of a TorchScript function or method that is no tensor work."""
    found = names.SCRIPT_EFFECTS.search(str(code.inlined_graph))
    return found and (f"{found[1]} ({found[2]})" if found[2] else found[1])
