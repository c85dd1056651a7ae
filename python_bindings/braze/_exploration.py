"""Notes the modules, optimizers and schedulers that one call uses."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from torch import nn, optim
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook


@dataclass
class Findings:
    # Weak, so that a module which the call made for itself is gone afterwards.
    modules: weakref.WeakValueDictionary[int, nn.Module] = field(default_factory=weakref.WeakValueDictionary)
    optimizers: dict[int, optim.Optimizer] = field(default_factory=dict)
    steps_scheduler: bool = False
    before_change: Callable[[optim.Optimizer | LRScheduler], None] = lambda _: None


class _Hooks:
    """PyTorch's global hooks, which are in place only while some thread explores."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_thread: dict[int, list[Findings]] = {}
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def reporting_to(self, findings: Findings) -> Iterator[None]:
        thread = threading.get_ident()
        with self._lock:
            if not self._by_thread:
                self._install()
            self._by_thread.setdefault(thread, []).append(findings)
        try:
            yield
        finally:
            with self._lock:
                self._by_thread[thread].pop()
                if not self._by_thread[thread]:
                    del self._by_thread[thread]
                if not self._by_thread:
                    self._undo.close()

    def _listeners(self) -> list[Findings]:
        return self._by_thread.get(threading.get_ident(), [])

    def _install(self) -> None:
        def on_module(module: nn.Module, args: object) -> None:
            for findings in self._listeners():
                findings.modules[id(module)] = module

        def on_optimizer(optimizer: optim.Optimizer, args: object, kwargs: object) -> None:
            for findings in self._listeners():
                findings.optimizers[id(optimizer)] = optimizer
                findings.before_change(optimizer)

        def on_scheduler(scheduler: LRScheduler, name: str, value: object) -> None:
            for findings in self._listeners():
                findings.steps_scheduler = True
                findings.before_change(scheduler)
            object.__setattr__(scheduler, name, value)

        self._undo.enter_context(nn.modules.module.register_module_forward_pre_hook(on_module))
        self._undo.enter_context(register_optimizer_step_pre_hook(on_optimizer))
        # Schedulers have no hook, and most steps leave the rate as it is. But each one counts itself.
        setattr(LRScheduler, "__setattr__", on_scheduler)  # noqa: B010
        self._undo.callback(delattr, LRScheduler, "__setattr__")


HOOKS = _Hooks()
