"""Takes arguments and results apart, and puts results together again around new tensors."""

import collections
import dataclasses
import enum
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

Opened = tuple[object, tuple[Any, ...]]
"""A kind, which is compared by identity, and parts."""
Opener = Callable[[Any], Opened | None]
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
    if isinstance(value, collections.defaultdict):
        return False
    return dataclasses.is_dataclass(value) or isinstance(
        value, dict | collections.UserDict | types.SimpleNamespace
    )


def _attributes(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    slots = {field.name: getattr(value, field.name) for field in fields if hasattr(value, field.name)}
    return slots | getattr(value, "__dict__", {})


def open_container(value: Any) -> Opened | None:
    """Open what the extension does not know. None means that the object may hide anything."""
    kind = type(value)
    if isinstance(value, _BY_IDENTITY):
        return value, ()
    if kind in _BY_TEXT:
        return kind, (hex(value) if kind is int else repr(value),)
    if kind is slice:
        return kind, (value.start, value.stop, value.step)
    if isinstance(value, tuple):
        return kind, tuple(value)
    if _is_record(value):
        return kind, (list(value.items()) if isinstance(value, dict) else [], _attributes(value))
    return None


class _Unbuildable(Exception):
    pass


def form_of(result: object) -> tuple[Form, str]:
    """Return a function that builds a like result from its tensors, and why it could not, if so."""
    try:
        return _form(result), ""
    except _Unbuildable as error:
        return next, f"it returns a {error}, which Braze cannot rebuild"
    except RecursionError:
        return next, "its result holds itself"


def _form(value: Any) -> Form:
    kind = type(value)
    if kind is Tensor or kind is torch.nn.Parameter:
        return next
    if isinstance(value, _PLAIN):
        return lambda tensors: value
    if kind is list or kind is dict or isinstance(value, tuple):
        make = getattr(kind, "_make", kind)
        if not (
            kind in (list, dict, tuple, torch.Size) or hasattr(kind, "_make") or hasattr(kind, "n_fields")
        ):
            raise _Unbuildable(kind.__name__)
        parts = [_form(part) for part in (value.items() if kind is dict else value)]
        return lambda tensors: make([part(tensors) for part in parts])
    if not _is_record(value):
        raise _Unbuildable(kind.__name__)
    items = _form(list(value.items()) if isinstance(value, dict) else [])
    attributes = _form(_attributes(value))
    return lambda tensors: _build_record(kind, items(tensors), attributes(tensors))


def _build_record(kind: Any, items: list[tuple[Any, Any]], attributes: dict[str, Any]) -> Any:
    """Leave out the class's own constructor and setters, which would do their work a second time."""
    record = kind.__new__(kind)
    mapping = collections.OrderedDict if isinstance(record, collections.OrderedDict) else dict
    for key, item in items:
        mapping.__setitem__(record, key, item)
    for name, attribute in attributes.items():
        object.__setattr__(record, name, attribute)
    return record
