"""Takes arguments and results apart, and puts results together again around new tensors."""

import collections
import dataclasses
import enum
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._natives import is_native, is_number, is_numpy_scalar, order
from ._trace import Obstacle

Opened = tuple[object, tuple[Any, ...]]
"""A kind, which is compared by identity, and parts."""
Opener = Callable[[Any], Opened]
Form = Callable[[Iterator[Any]], Any]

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


def is_plain_object(value: object) -> bool:
    """Whether it is of a Python class that adds only attributes to `object`, and is no part of a model."""
    kind = type(value)
    if kind is object or issubclass(kind, torch.nn.Module | torch.optim.Optimizer | enum.Enum):
        return False
    return all(base is object or not is_native(base) for base in order(kind))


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


class Result(NamedTuple):
    """How to build a result like that of one call."""

    form: Form
    """It takes the leaves: tensors, numbers, and objects that the call was given."""
    sources: list[int]
    """For each leaf, _TENSOR, _NUMBER, or its place among the call's roots."""


_TENSOR, _NUMBER = -1, -2


def result_like(result: object, outside: Collection[int], roots: list[object]) -> Result:
    """Raises an Obstacle if there is no way. `outside` has the addresses of what is older than the call."""
    builder = _FormBuilder(set(outside), {id(root): n for n, root in reversed(list(enumerate(roots)))})
    return Result(builder.form(result), builder.sources)


class _FormBuilder:
    def __init__(self, shared: set[int], roots: dict[int, int]) -> None:
        self.sources: list[int] = []
        self._shared = shared
        self._roots = roots

    def form(self, value: Any) -> Form:
        kind = type(value)
        if kind is Tensor or kind is torch.nn.Parameter or (kind in (int, float) and is_number(value)):
            self.sources.append(_NUMBER if kind in (int, float) else _TENSOR)
            return next
        if isinstance(value, _PLAIN) or is_numpy_scalar(kind):
            return lambda leaves: value
        if id(value) in self._roots and is_plain_object(value) and not _is_record(value):
            self.sources.append(self._roots[id(value)])
            return next
        if not isinstance(value, tuple):
            if id(value) in self._shared:
                raise Obstacle(f"it returns a {kind.__name__} that something else holds too. Return a copy")
            self._shared.add(id(value))
        if kind is dict:
            items = self._pairs(value.items())
            return lambda leaves: dict(items(leaves))
        if kind in (list, tuple, torch.Size) or (isinstance(value, tuple) and _is_named_tuple(kind)):
            make = getattr(kind, "_make", kind)
            parts = [self.form(part) for part in value]
            return lambda leaves: make([part(leaves) for part in parts])
        if not _is_record(value):
            raise Obstacle(
                f"it returns a {kind.__name__}, which Braze cannot rebuild. Return a dict or a dataclass"
            )
        items, attributes = self._pairs(_items(value)), self._pairs(_attributes(value).items())
        return lambda leaves: _build_record(kind, items(leaves), attributes(leaves))

    def _pairs(self, pairs: Iterable[tuple[Any, Any]]) -> Form:
        forms = [(self.form(key), self.form(value)) for key, value in pairs]
        return lambda leaves: [(key(leaves), value(leaves)) for key, value in forms]


def _is_named_tuple(kind: type) -> bool:
    return hasattr(kind, "_make") or hasattr(kind, "n_fields")


def _build_record(kind: Any, items: list[tuple[Any, Any]], attributes: list[tuple[str, Any]]) -> Any:
    """Leave out the class's own constructor and setters, which would do their work a second time."""
    record = kind.__new__(kind)
    for key, item in items:
        _mapping_type(record).__setitem__(record, key, item)
    for name, attribute in attributes:
        object.__setattr__(record, name, attribute)
    return record
