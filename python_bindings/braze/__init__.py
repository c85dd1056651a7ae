"""Braze compiles PyTorch models and whole training steps, and keeps eager's effects."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

import torch
from torch.utils.data import DataLoader

from ._build import VERSION
from ._function import CompiledFunction
from ._library import Library, export, load
from ._loader import compile_loader, explain_loader, stats_of_loader
from ._measure import compare, profile
from ._module import CompiledModule, compile_module
from ._runner import Mode, Options, Runners
from ._trainer import CompiledTrainer, compile_trainer, is_trainer

__all__ = ["Library", "compare", "compile", "explain", "export", "load", "profile", "stats", "wait"]
__version__ = VERSION

_Target = TypeVar("_Target")


@overload
def compile(
    target: _Target, mode: Mode | None = "default", fullgraph: bool = False, dynamic: bool | None = None
) -> _Target: ...
@overload
def compile(
    *, mode: Mode | None = "default", fullgraph: bool = False, dynamic: bool | None = None
) -> Callable[[_Target], _Target]: ...
def compile(
    target: Any = ..., mode: Mode | None = "default", fullgraph: bool = False, dynamic: bool | None = None
) -> Any:
    """Compile a module, a function, a method, a DataLoader or a Hugging Face Trainer. Also a decorator.

    The result is called like `target`. With steady shapes, compiled code runs by the fourth call. A compiled
    module is an instance of its own class, and shares all its state with `target`, which stays eager.

    Args:
        mode: "default" runs the Python code on every call. "reduce-overhead" skips it while all that it reads
            is unchanged, if it has no effect but its tensor work. "max-autotune" does the same, and
            chooses tiles and algorithms by timing them.
        fullgraph: Raise at the first graph break, and name its line.
        dynamic: With None, sizes become symbolic once they have changed. True makes those of the arguments
            symbolic from the start, and False compiles each set of shapes on its own.
    """
    options = Options.checked(mode, fullgraph, dynamic)
    if target is ...:
        return functools.partial(compile, mode=mode, fullgraph=fullgraph, dynamic=dynamic)
    if isinstance(target, torch.nn.Module):
        return compile_module(target, options)
    if isinstance(target, DataLoader):
        return compile_loader(target)
    if is_trainer(target):
        return compile_trainer(target, options)
    if isinstance(target, type) or not callable(target):
        raise TypeError(
            "braze.compile takes a module, a function or a method, or a DataLoader or a Trainer, "
            f"not {target!r}."
        )
    return CompiledFunction(target, options)


def wait(compiled: object) -> None:
    """Wait for the graphs that are being compiled in the background, as at the end of a warm-up."""
    if not isinstance(compiled, DataLoader):
        _runners_of(compiled, "wait").wait()


def stats(compiled: object) -> dict[str, Any]:
    """Count what a result of `compile` has done.

    The keys are calls, compiled_calls, graphs, graph_breaks, kernels, fallback_ops (a count for each op's
    name), compile_seconds and cache_hits. A loader has the first two, which count batches.
    """
    if isinstance(compiled, DataLoader):
        return stats_of_loader(compiled)
    return _runners_of(compiled, "stats").stats()


def explain(compiled: object) -> str:
    """Say what was compiled, what was not, and why."""
    if isinstance(compiled, DataLoader):
        return explain_loader(compiled)
    return _runners_of(compiled, "explain").explain()


def _runners_of(compiled: object, caller: str) -> Runners:
    inner = getattr(compiled, "__func__", compiled)
    if isinstance(inner, CompiledModule | CompiledTrainer):
        return inner._braze.runners
    if isinstance(inner, CompiledFunction):
        return Runners(inner._runner)
    raise TypeError(f"braze.{caller} takes a result of braze.compile, not a {type(compiled).__name__}.")
