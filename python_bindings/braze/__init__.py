"""Braze compiles PyTorch models and whole training steps, and keeps eager's effects."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

import torch

from ._build import VERSION
from ._function import CompiledFunction
from ._library import Library, export, load
from ._measure import compare, profile
from ._module import CompiledModule, compile_module
from ._runner import Mode, Options, Runner

__all__ = ["Library", "compare", "compile", "explain", "export", "load", "profile", "stats", "wait"]
__version__ = VERSION

_Target = TypeVar("_Target", bound=Callable[..., Any])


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
    """Compile a module, a function or a method. Also a decorator, with or without arguments.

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
    if isinstance(target, type) or not callable(target):
        raise TypeError(f"braze.compile takes a module, a function or a method, not {target!r}.")
    return CompiledFunction(target, options)


def wait(compiled: Callable[..., Any]) -> None:
    """Wait for the graphs that are being compiled in the background, as at the end of a warm-up."""
    _runner_of(compiled, "wait").function.wait()


def stats(compiled: Callable[..., Any]) -> dict[str, Any]:
    """Count what a result of `compile` has done.

    The keys are calls, compiled_calls, graphs, graph_breaks, kernels, fallback_ops (a count for each op's
    name), compile_seconds and cache_hits.
    """
    return _runner_of(compiled, "stats").function.stats()


def explain(compiled: Callable[..., Any]) -> str:
    """Say what was compiled, what was not, and why."""
    return _runner_of(compiled, "explain").function.explain()


def _runner_of(compiled: object, caller: str) -> Runner:
    inner = getattr(compiled, "__func__", compiled)
    if isinstance(inner, CompiledModule):
        return inner._braze.runner
    if isinstance(inner, CompiledFunction):
        return inner._runner
    raise TypeError(f"braze.{caller} takes a result of braze.compile, not a {type(compiled).__name__}.")
