"""A callable with example arguments, as the extension's export, compare and profile take it."""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn, optim
from torch.utils import _pytree as pytree

from ._arguments import positional_names
from ._dynamic import DynamicDim, DynamicSize, prove
from ._extension import Function, Numbers
from ._function import CompiledFunction
from ._holdings import Holdings, Named
from ._module import CompiledModule
from ._number_uses import use_by
from ._runner import MODES
from ._trace import traced

Examples = Tensor | tuple[Any, ...] | list[Any]

_PLAIN = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device, nn.Module, optim.Optimizer)


class Contender(NamedTuple):
    call: Callable[[], Named]
    repeat: Callable[[int], None]
    function: Function | None


class Subject:
    def __init__(
        self, target: Any, args: Examples, kwargs: dict[str, Any] | None, *, is_strict: bool
    ) -> None:
        """If it `is_strict`, an argument or a result that could hide tensors is an error."""
        if isinstance(target, type) or not callable(target):
            raise TypeError(f"braze: expected a module, a function or a method, not {target!r}.")
        if not isinstance(args, Tensor | tuple | list):
            raise TypeError(f"braze: the examples are a {type(args).__name__}. Pass a tensor or a tuple.")
        self._target = _uncompiled(target)
        self._args = (args,) if isinstance(args, Tensor) else tuple(args)
        self._kwargs = dict(kwargs or {})
        self._is_strict = is_strict
        self._leaves, self._tree = pytree.tree_flatten((self._args, self._kwargs))
        names = positional_names(self._target, len(self._args))
        self.inputs = self._named([*zip(names, self._args, strict=True), *self._kwargs.items()], "takes")
        self.holdings = Holdings([self._target, *(leaf for leaf in self._leaves if isinstance(leaf, _PLAIN))])
        self.sizes: list[DynamicSize] = []
        self.dims: list[DynamicDim] = []
        self._numbers: Numbers | None = None

    def free_sizes(self, dynamic_shapes: Any) -> None:
        """From now on, calls run the target's torch.export program."""
        if not isinstance(self._target, nn.Module):
            raise TypeError(
                "braze: dynamic_shapes needs a module, as torch.export does. Wrap the function in one."
            )
        self._target, self.sizes, self.dims = prove(self._target, self._args, self._kwargs, dynamic_shapes)
        self.holdings = Holdings([self._target])

    def call(self, tensors: list[Tensor]) -> Named:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        with self.holdings.exploring():
            return self._results(self._run(functools.partial(self._target, *args, **kwargs)))

    def follow_next_call(self) -> Numbers:
        self._numbers = Numbers(use_by)
        return self._numbers

    def _run(self, call: Callable[[], object]) -> object:
        numbers, self._numbers = self._numbers, None
        if numbers is None or not self.holdings.make_inputs(numbers):
            return call()
        result, trace = traced(call, numbers=numbers)
        if not trace.instructions:
            raise RuntimeError(
                "braze: the optimizer's arithmetic cannot be traced here. Export on Python 3.10 to 3.14 "
                "with the GIL, and let the step set no trace function."
            )
        numbers.pin(result)
        return result

    def contender(self, mode: int | None) -> Contender:
        from . import _runners_of, compile

        target = self._target if mode is None else compile(self._target, MODES[mode])
        args, kwargs = self._args, self._kwargs

        def repeat(times: int) -> None:
            for _ in range(times):
                target(*args, **kwargs)

        function = None if mode is None else _runners_of(target, "compare").main.function
        return Contender(lambda: self._results(target(*args, **kwargs)), repeat, function)

    def _results(self, result: object) -> Named:
        if isinstance(result, dict):
            return self._named([(str(key), value) for key, value in result.items()], "returns")
        tensors = self._named([("", result)], "returns")
        return [(f"output_{number}", tensor) for number, (_, tensor) in enumerate(tensors)]

    def _named(self, values: list[tuple[str, Any]], verb: str) -> Named:
        named = []
        for name, value in values:
            for path, leaf in pytree.tree_flatten_with_path(value)[0]:
                if isinstance(leaf, Tensor):
                    named.append(("_".join([name, *(str(key).strip(".[]'") for key in path)]), leaf))
                elif self._is_strict and not isinstance(leaf, _PLAIN):
                    raise TypeError(
                        f"braze: the function {verb} a {type(leaf).__name__}, which a library cannot. "
                        "Use tensors, in tuples, lists and dicts."
                    )
        return named


def _uncompiled(target: Any) -> Any:
    if isinstance(target, CompiledModule):
        return target._braze.original
    return target._function if isinstance(target, CompiledFunction) else target
