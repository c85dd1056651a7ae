"""Names the parts of a call's arguments, for messages."""

import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from ._containers import named_parts
from ._extension import with_own_address

_MAX_DEPTH = 16


def positional_names(target: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(target.forward if isinstance(target, nn.Module) else target).parameters
    except (TypeError, ValueError):  # It is built in.
        parameters = inspect.Signature().parameters
    names = [p.name for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[number] if number < len(names) else f"input_{number}" for number in range(count)]


class Arguments(NamedTuple):
    body: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def with_own_numbers(self) -> "Arguments":
        """A tape knows its inputs by their addresses."""
        kwargs = {name: with_own_address(value) for name, value in self.kwargs.items()}
        return Arguments(self.body, tuple(map(with_own_address, self.args)), kwargs)

    def parts(self) -> Iterator[tuple[str, Any]]:
        """The body, and each argument with all that it holds, by path."""
        is_method = isinstance(self.body, types.MethodType)
        function = self.body.__func__ if is_method else self.body
        yield function.__name__ if isinstance(function, types.FunctionType) else "self", function
        if is_method:
            yield "self", self.body.__self__
        names = positional_names(self.body, len(self.args))
        seen: set[int] = set()
        for name, value in (*zip(names, self.args, strict=True), *self.kwargs.items()):
            yield from _parts(name, value, seen, 0)


def summarize(parts: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """By path, what a replay depends on."""
    return {path: _summary(value) for path, value in parts}


def _parts(path: str, value: Any, seen: set[int], depth: int) -> Iterator[tuple[str, Any]]:
    yield path, value
    if depth < _MAX_DEPTH and id(value) not in seen:
        seen.add(id(value))
        for step, part in named_parts(value):
            yield from _parts(path + step, part, seen, depth + 1)


def _summary(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor" + ("" if value.is_nested else f" of shape {list(value.shape)}")
    if type(value) in (type(None), bool, float, str) or (type(value) is int and value.bit_length() < 256):
        return repr(value)[:40]
    return f"a {type(value).__name__}" + (f" of {len(value)}" if type(value) in (tuple, list, dict) else "")
