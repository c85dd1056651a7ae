"""Compiles the next step of an optimizer that a framework is about to take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import optim
from torch.optim import optimizer as optimizers

from ._runner import Runner


def takes_closure_first(optimizer: optim.Optimizer) -> bool:
    """Whether its step is the same as calling the closure, and then stepping without one."""
    is_stock = type(optimizer).__module__.startswith("torch.optim.") and not isinstance(
        optimizer, optim.LBFGS
    )
    return is_stock and not optimizer._optimizer_step_pre_hooks and not optimizers._global_optimizer_pre_hooks


def compile_next_step(optimizer: Any, runner: Runner) -> Callable[[], None]:
    """Return what puts the optimizer back as it was, which its step does too."""
    attributes = vars(optimizer)
    own = {name: attributes[name] for name in attributes.keys() & {"step"}}

    def restore() -> None:
        if attributes.get("step") is step:
            del attributes["step"]
            attributes.update(own)

    def step(closure: Callable[[], Any] | None = None, **options: Any) -> Any:
        restore()
        if closure is None:
            return runner.call(optimizer.step, (), options)
        with torch.enable_grad():
            loss = closure()
        runner.call(optimizer.step, (), options)
        return loss

    # A scheduler looks for its mark on the method.
    vars(step).update(getattr(optimizer.step, "__dict__", {}))
    attributes["step"] = step
    return restore
