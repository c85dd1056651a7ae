"""Finds the tensors, modules and optimizers that a callable reaches by name."""

import dis
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch

Root = tuple[Any, tuple[str, ...] | frozenset[str] | None]
"""State that guards read on each call: a dict, a list, a closure's cell, or a function that lists values.

For a dict, a tuple names the only keys to read, and a frozenset those to leave out.
"""

STATEFUL = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer)
_MAX_DEPTH = 4


@functools.lru_cache(maxsize=1024)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    names = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _global_names(constant)
    return tuple(dict.fromkeys(names))


class Captures:
    """The roots through which `targets` reach state, and the state that they reach now."""

    def __init__(self, targets: list[object]) -> None:
        self.roots: list[Root] = []
        self.found: list[object] = []
        self._visited: set[int] = set()
        for target in targets:
            self._visit(target, 0)

    def _visit(self, value: object, depth: int) -> None:
        if isinstance(value, STATEFUL):
            self.found.append(value)
        elif depth <= _MAX_DEPTH and id(value) not in self._visited:
            self._visited.add(id(value))
            for part in self._parts(value, depth):
                self._visit(part, depth + 1)

    def _parts(self, value: object, depth: int) -> Iterator[object]:
        if isinstance(value, types.FunctionType):
            yield from self._cells(value)
            if not (value.__module__ or "").startswith(("torch.", "braze.")):
                yield from self._entries(value.__globals__, _global_names(value.__code__))
        elif isinstance(value, types.MethodType):
            yield value.__func__
            self._visit(value.__self__, 0)
        elif isinstance(value, functools.partial):
            yield from (value.func, *value.args, *value.keywords.values())
        elif depth == 0 and isinstance(attributes := getattr(value, "__dict__", None), dict):
            yield from self._entries(attributes, tuple(attributes))

    def _cells(self, function: types.FunctionType) -> Iterator[object]:
        for cell in function.__closure__ or ():
            try:
                contents = cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
            if isinstance(contents, STATEFUL):
                self.roots.append((cell, None))
            yield contents

    def _entries(self, scope: dict[str, Any], names: tuple[str, ...]) -> Iterator[object]:
        if stateful := tuple(name for name in names if isinstance(scope.get(name), STATEFUL)):
            self.roots.append((scope, stateful))
        yield from (scope.get(name) for name in names)
