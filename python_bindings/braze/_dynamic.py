"""Dynamic sizes, over whose ranges torch.export proves that a model's ops are the same."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind, TensorArgument
from torch.utils import _pytree as pytree

_FIRST_UNSPECIALISED = 2


class DynamicSize(NamedTuple):
    name: str
    lowest: int
    highest: int | None


class DynamicDim(NamedTuple):
    """A dim of an input that is `scale` times a size, plus `offset`."""

    input: int
    dim: int
    size: int
    scale: int
    offset: int


class Proved(NamedTuple):
    module: nn.Module
    sizes: list[DynamicSize]
    dims: list[DynamicDim]


def prove(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any) -> Proved:
    program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes or None)
    sizes, dims = _ranges_of(program)
    given = [
        leaf for leaf in pytree.tree_leaves(dynamic_shapes) if leaf is not None and type(leaf) is not int
    ]
    if all(isinstance(leaf, Dim) for leaf in given):
        return Proved(program.module(), _with_given_names(sizes, given), dims)
    # Dim.AUTO and its like let the export assume more than a range, which a library could not check.
    named = [Dim(size.name, min=size.lowest, max=size.highest) for size in sizes]
    tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    shapes = ShapesCollection()
    for number, tensor in enumerate(tensors):
        shapes[tensor] = {dim.dim: _derived(named[dim.size], dim) for dim in dims if dim.input == number}
    program = torch.export.export(model, args, kwargs, dynamic_shapes=shapes)
    return Proved(program.module(), *_ranges_of(program))


def _derived(size: Any, dim: DynamicDim) -> Any:
    scaled = size if dim.scale == 1 else dim.scale * size
    return scaled + dim.offset if dim.offset else scaled


def _with_given_names(sizes: list[DynamicSize], given: list[Any]) -> list[DynamicSize]:
    """The program has symbols of its own. A range tells which Dim one stands for, if no other has it too."""
    names: dict[tuple[int, Any], set[str]] = {}
    for dim in given:
        root = getattr(dim, "root", dim)
        names.setdefault((max(1, root.min), _bound(root.max)), set()).add(root.__name__)
    matches = [names.get((size.lowest, size.highest), set()) for size in sizes]
    return [
        size._replace(name=min(found)) if len(found) == 1 else size
        for size, found in zip(sizes, matches, strict=True)
    ]


def _bound(end: Any) -> int | None:
    return int(end) if end < torch.iinfo(torch.int64).max else None


def _ranges_of(program: ExportedProgram) -> tuple[list[DynamicSize], list[DynamicDim]]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    arguments = [
        spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT
    ]
    if any(isinstance(values[argument.name], torch.SymInt) for argument in arguments):
        raise ValueError("braze: only the dims of tensors can be dynamic. Pass the integer as a tensor.")
    symbols: list[Any] = []
    dims = []
    for number, argument in enumerate(a for a in arguments if isinstance(a, TensorArgument)):
        for dim, size in enumerate(values[argument.name].shape):
            expression = size.node.expr if isinstance(size, torch.SymInt) else None
            if expression is None or not expression.free_symbols:
                continue
            symbol, *others = expression.free_symbols
            scale, offset = expression.coeff(symbol), expression.subs(symbol, 0)
            if others or not scale.is_Integer or scale < 1 or expression != scale * symbol + offset:
                raise ValueError(
                    f"braze: dim {dim} of '{argument.name}' is {expression}, which a library cannot take. "
                    "Make it a multiple of one Dim, plus a constant."
                )
            if symbol not in symbols:
                symbols.append(symbol)
            dims.append(DynamicDim(number, dim, symbols.index(symbol), int(scale), int(offset)))
    return [_size_of(symbol, program) for symbol in symbols], dims


def _size_of(symbol: Any, program: ExportedProgram) -> DynamicSize:
    bounds = program.range_constraints[symbol]
    lowest, highest = max(1, int(bounds.lower)), _bound(bounds.upper)
    # That is what an export says of a size without any stated range.
    return DynamicSize(
        str(symbol), 1 if (lowest, highest) == (_FIRST_UNSPECIALISED, None) else lowest, highest
    )
