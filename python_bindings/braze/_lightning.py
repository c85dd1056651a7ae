"""Chooses what to compile of a LightningModule's steps."""

from collections.abc import Callable
from typing import Any

from torch import nn

from ._optimizers import compile_next_step, takes_closure_first
from ._runner import Runners

# Lightning runs training_step, the backward pass and the optimizer inside optimizer_step.
STEPS = ("optimizer_step", "training_step", "validation_step", "test_step", "predict_step")

_STEPS_OF_TRIAL = 24
_MAX_ELEMENTS_OF_SMALL_MODEL = 1 << 19
"""Up to here, the host code costs more than fusing the update with the backward pass gains."""


def lightning_base(cls: type) -> type | None:
    packages = ("lightning.", "pytorch_lightning.")
    return next(
        (c for c in cls.__mro__ if c.__name__ == "LightningModule" and c.__module__.startswith(packages)),
        None,
    )


class Steps:
    """The steps log, count batches and call back, so their host code as a whole always runs.

    For a small model, the modes that skip host code compile `training_step` and the optimizer apart, and
    skip each whose guards allow it. They do not if `training_step` logs, or proves to have other effects.
    """

    def __init__(self, module: nn.Module, runners: Runners) -> None:
        self._module = module
        self._runners = runners
        self._suits_apart: bool | None = None
        self._is_apart = False
        self._steps_apart = 0

    def call(
        self, name: str, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        runners = self._runners
        if self._is_apart and name == "training_step":
            return runners[name].call(method, args, kwargs)
        if name != "optimizer_step" or len(args) < 3 or not self._goes_apart(optimizer := _inner(args[2])):
            return runners.main.call(method, args, kwargs)
        restore = compile_next_step(optimizer, runners["optimizer"])
        self._is_apart = True
        try:
            return method(*args, **kwargs)
        finally:
            self._is_apart = False
            restore()
            self._steps_apart += 1
            if self._steps_apart == _STEPS_OF_TRIAL and not runners["training_step"].function.has_plans():
                self._suits_apart = False

    def _goes_apart(self, optimizer: Any) -> bool:
        if self._suits_apart is None:
            code = getattr(self._module.training_step, "__code__", None)
            options, parameters = self._runners.main.options, list(self._module.parameters())
            self._suits_apart = (
                options.mode != "default"
                and not options.fullgraph
                and not {"log", "log_dict"} & set(getattr(code, "co_names", ()))
                and not any(map(nn.parameter.is_lazy, parameters))
                and sum(parameter.numel() for parameter in parameters) <= _MAX_ELEMENTS_OF_SMALL_MODEL
            )
        return self._suits_apart and takes_closure_first(optimizer)


def _inner(optimizer: Any) -> Any:
    return vars(optimizer).get("_optimizer", optimizer)
