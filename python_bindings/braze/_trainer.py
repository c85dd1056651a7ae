"""A compiled Hugging Face Trainer is an object of a subclass, with the very `__dict__` of the original."""

from collections.abc import Callable
from typing import Any

from ._optimizers import compile_next_step
from ._runner import Options, Runner, Runners


def is_trainer(target: object) -> bool:
    return any(
        (cls.__module__, cls.__name__) == ("transformers.trainer", "Trainer") for cls in type(target).__mro__
    )


class _State:
    def __init__(self, options: Options) -> None:
        self.runners = Runners(Runner(options))
        self.restore_optimizer: Callable[[], None] = lambda: None


class CompiledTrainer:
    """The Trainer reads the loss after the backward pass, so clipping and the optimizer come apart."""

    __slots__ = ()
    _braze: _State
    optimizer: Any

    def train(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._inherited().train(*args, **kwargs)
        finally:
            self._braze.restore_optimizer()

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        state = self._braze
        state.restore_optimizer()
        loss = state.runners.main.call(self._inherited().training_step, args, kwargs)
        if self.optimizer is not None:
            # Accelerate's wrapper decides whether to step, and keeps count.
            optimizer = getattr(self.optimizer, "optimizer", self.optimizer)
            state.restore_optimizer = compile_next_step(optimizer, state.runners["optimizer"])
        return loss

    def _clip_grad_norm(self, *args: Any, **kwargs: Any) -> Any:
        return self._braze.runners["clipping"].call(self._inherited()._clip_grad_norm, args, kwargs)

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._braze.runners["prediction_step"].call(self._inherited().prediction_step, args, kwargs)

    def _inherited(self) -> Any:
        return super()


def compile_trainer(trainer: Any, options: Options) -> Any:
    base = type(trainer).__bases__[1] if isinstance(trainer, CompiledTrainer) else type(trainer)
    namespace = {"__slots__": ("_braze",), "__module__": base.__module__, "__doc__": base.__doc__}
    metaclass: type[type] = type(base)
    compiled: Any = object.__new__(metaclass(base.__name__, (CompiledTrainer, base), namespace))
    compiled.__dict__ = vars(trainer)
    compiled._braze = _State(options)
    return compiled
