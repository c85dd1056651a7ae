"""Finds the tensors, modules and optimizers that a callable reaches by name."""

import dis
import functools
import types
from collections.abc import Iterator

import torch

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
    """The state that `targets` reach."""

    def __init__(self, targets: list[object]) -> None:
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
                yield from map(value.__globals__.get, _global_names(value.__code__))
        elif isinstance(value, types.MethodType):
            yield value.__func__
            self._visit(value.__self__, 0)
        elif isinstance(value, functools.partial):
            yield from (value.func, *value.args, *value.keywords.values())
        elif depth == 0 and isinstance(attributes := getattr(value, "__dict__", None), dict):
            yield from tuple(attributes.values())

    def _cells(self, function: types.FunctionType) -> Iterator[object]:
        for cell in function.__closure__ or ():
            try:
                contents = cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
            yield contents
