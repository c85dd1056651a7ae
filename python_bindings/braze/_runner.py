"""Runs the calls of one compiled function or module."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from torch._C import _len_torch_function_stack
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from ._arguments import Arguments
from ._containers import open_container
from ._extension import Function
from ._streams import watch_streams
from ._watch import Watch

Mode = Literal["default", "reduce-overhead", "max-autotune"]
MODES: tuple[Mode, ...] = get_args(Mode)


class Options(NamedTuple):
    mode: Mode
    fullgraph: bool
    dynamic: bool | None = None

    @staticmethod
    def checked(mode: Mode | None, fullgraph: bool, dynamic: bool | None = None) -> "Options":
        if mode is not None and mode not in MODES:
            raise ValueError(f"braze: {mode!r} is not a mode. Use one of {', '.join(map(repr, MODES))}.")
        if not isinstance(fullgraph, bool):
            raise TypeError(f"braze: fullgraph must be True or False, not {fullgraph!r}.")
        if dynamic is not None and not isinstance(dynamic, bool):
            raise TypeError(f"braze: dynamic must be True, False or None, not {dynamic!r}.")
        return Options(mode or "default", fullgraph, dynamic)


def mode_number(mode: Mode | None) -> int:
    return MODES.index(Options.checked(mode, False).mode)


def _function_modes() -> list[object]:
    """They change what the host code does, as `with torch.device(...)` does."""
    return [
        mode.device if type(mode) is DeviceContext else mode for mode in _get_current_function_mode_stack()
    ]


class Runner:
    def __init__(self, options: Options, *, may_skip: bool = True) -> None:
        """Unless it `may_skip`, the host code runs in every mode."""
        watch_streams()
        self.options = options
        self.function = Function(
            mode_number(options.mode), options.fullgraph, options.dynamic, open_container
        )
        self._watch = Watch(self.function) if may_skip and options.mode != "default" else None

    def call(self, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        watch = self._watch
        if watch is None:
            return self.function.call(body, args, kwargs, None)
        flat = (_function_modes() if _len_torch_function_stack() else None, args, kwargs)
        outcome = self.function.attempt(watch, body, flat)
        if outcome is None:
            return self.function.call(body, args, kwargs, None)
        if outcome[0] is not None:
            return outcome[0](iter(outcome[1]))
        if outcome[1] is None and watch.loosen(body, flat):
            return self.call(body, args, kwargs)
        return watch.run(Arguments(body, args, kwargs), flat, outcome[1])


class Runners:
    """Those of one compiled object: its own, and one for each other part that has been compiled."""

    def __init__(self, main: Runner) -> None:
        self.main = main
        self._others: dict[str, Runner] = {}

    def __getitem__(self, name: str) -> Runner:
        runner = self._others.get(name)
        return runner or self._others.setdefault(name, Runner(self.main.options._replace(fullgraph=False)))

    def wait(self) -> None:
        for runner in (self.main, *self._others.values()):
            runner.function.wait()

    def stats(self) -> dict[str, Any]:
        total = self.main.function.stats()
        for runner in tuple(self._others.values()):
            for key, value in runner.function.stats().items():
                is_table = isinstance(value, dict)
                total[key] = dict(Counter(total[key]) + Counter(value)) if is_table else total[key] + value
        return total

    def explain(self) -> str:
        others = [f"\n{name}:\n{runner.function.explain()}" for name, runner in tuple(self._others.items())]
        if others and not self.main.function.stats()["calls"]:
            return "".join(others).lstrip()
        return "".join([self.main.function.explain(), *others])
