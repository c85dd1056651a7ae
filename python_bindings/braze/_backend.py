"""The back end that `torch.compile(..., backend="braze")` finds through the package's entry point."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from ._runner import Mode, Options, Runner


class CompiledGraph:
    def __init__(self, graph: fx.GraphModule, mode: Mode) -> None:
        self._graph = graph
        # Dynamo has turned all state into arguments and guards the rest, so replay is safe in every mode. A
        # symbolic size arrives as an integer argument, and the records find it again.
        replaying: Mode = "reduce-overhead" if mode == "default" else mode
        self.runner = Runner(Options(replaying, fullgraph=False))

    def __call__(self, *args: Any) -> Any:
        return self.runner.call(self._graph, args, {})


def compile_graph(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    mode: Mode | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    if options:
        raise ValueError(f"braze: the back end takes no options, but got {', '.join(map(repr, options))}.")
    return CompiledGraph(graph, Options.checked(mode, fullgraph=False).mode)
