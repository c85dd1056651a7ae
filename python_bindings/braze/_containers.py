"""Takes arguments and results apart, and puts results together again around new tensors."""

import collections
import dataclasses
import enum
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from ._natives import is_numpy_scalar
from ._trace import Obstacle

Opened = tuple[object, tuple[Any, ...]]
"""A kind, which is compared by identity, and parts."""
Opener = Callable[[Any], Opened]
Form = Callable[[Iterator[Tensor]], Any]

_BY_IDENTITY = (
    torch.dtype,
    torch.layout,
    torch.memory_format,
    enum.Enum,
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.EllipsisType,
)
_BY_TEXT = (int, complex, bytes, range, torch.device)
_PLAIN = (types.NoneType, bool, float, str, *_BY_TEXT, *_BY_IDENTITY)


def _is_record(value: object) -> bool:
    """Whether the object is no more than its attributes and, for a mapping, its items."""
    if isinstance(value, collections.defaultdict | torch.nn.Module | type):
        return False
    return dataclasses.is_dataclass(value) or isinstance(
        value, dict | collections.UserDict | types.SimpleNamespace
    )


def _mapping_type(value: object) -> Any:
    return collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict


def _items(value: Any) -> list[tuple[Any, Any]]:
    return list(_mapping_type(value).items(value)) if isinstance(value, dict) else []


def _attributes(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    slots = {field.name: getattr(value, field.name) for field in fields if hasattr(value, field.name)}
    return slots | getattr(value, "__dict__", {})


def open_container(value: Any) -> Opened:
    """Open what the extension does not know. Any other object stands for itself, and guards look into it."""
    kind = type(value)
    if isinstance(value, _BY_IDENTITY):
        return value, ()
    if is_numpy_scalar(kind):
        return kind, (value.dtype.str, value.tobytes())
    if kind in _BY_TEXT:
        return kind, (hex(value) if kind is int else repr(value),)
    if kind is slice:
        return kind, (value.start, value.stop, value.step)
    if kind is types.MethodType:
        return kind, (value.__func__, value.__self__)
    if isinstance(value, tuple):
        return kind, (*tuple.__iter__(value), getattr(value, "__dict__", None))
    if _is_record(value):
        return kind, (_items(value), _attributes(value))
    return value, ()


def named_parts(value: Any) -> list[tuple[str, Any]]:
    """What a container among the arguments holds, each part with the text that selects it."""
    if isinstance(value, tuple) or type(value) is list:
        return [(f"[{number}]", part) for number, part in enumerate(value)]
    if not _is_record(value):
        return []
    items = [(f"[{key!r}]" if type(key) in (str, int) else "[...]", item) for key, item in _items(value)]
    return items + [(f".{name}", part) for name, part in _attributes(value).items()]


def form_of(result: object, outside: Collection[int]) -> Form:
    """Return a function that builds a like result from its tensors, or raise an Obstacle.

    `outside` has the addresses of the objects that were there before the call.
    """
    return _form(result, set(outside))


def _form(value: Any, shared: set[int]) -> Form:
    kind = type(value)
    if kind is Tensor or kind is torch.nn.Parameter:
        return next
    if isinstance(value, _PLAIN) or is_numpy_scalar(kind):
        return lambda tensors: value
    if not isinstance(value, tuple):
        if id(value) in shared:
            raise Obstacle(f"it returns a {kind.__name__} that something else holds too. Return a copy")
        shared.add(id(value))
    if kind is dict:
        items = _pairs(value.items(), shared)
        return lambda tensors: dict(items(tensors))
    if kind in (list, tuple, torch.Size) or (isinstance(value, tuple) and _is_named_tuple(kind)):
        make = getattr(kind, "_make", kind)
        parts = [_form(part, shared) for part in value]
        return lambda tensors: make([part(tensors) for part in parts])
    if not _is_record(value):
        raise Obstacle(
            f"it returns a {kind.__name__}, which Braze cannot rebuild. Return a dict or a dataclass"
        )
    items, attributes = _pairs(_items(value), shared), _pairs(_attributes(value).items(), shared)
    return lambda tensors: _build_record(kind, items(tensors), attributes(tensors))


def _is_named_tuple(kind: type) -> bool:
    return hasattr(kind, "_make") or hasattr(kind, "n_fields")


def _pairs(pairs: Iterable[tuple[Any, Any]], shared: set[int]) -> Form:
    forms = [(_form(key, shared), _form(value, shared)) for key, value in pairs]
    return lambda tensors: [(key(tensors), value(tensors)) for key, value in forms]


def _build_record(kind: Any, items: list[tuple[Any, Any]], attributes: list[tuple[str, Any]]) -> Any:
    """Leave out the class's own constructor and setters, which would do their work a second time."""
    record = kind.__new__(kind)
    for key, item in items:
        _mapping_type(record).__setitem__(record, key, item)
    for name, attribute in attributes:
        object.__setattr__(record, name, attribute)
    return record
