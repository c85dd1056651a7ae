"""The modules and optimizers that a callable uses, for export, compare and profile."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ._captures import Captures
from ._exploration import HOOKS, Findings
from ._schedules import cycles_momentum, fixed_settings, unfollowed_schedule

KNOWN_OPTIMIZERS = (optim.SGD, optim.Adam, optim.AdamW)
Named = list[tuple[str, Tensor]]


class Group(NamedTuple):
    learning_rate: float
    weight_decay: float
    dampening: float
    betas: tuple[float, float] | None
    parameters: list[tuple[Tensor, Named]]
    cycles_momentum: bool = False


class Holdings:
    def __init__(self, roots: list[object]) -> None:
        self._captured = [found for found in Captures(roots).found if isinstance(found, nn.Module)]
        self._findings = Findings(before_change=self._remember)
        self._has_explored = False
        self._changed_settings: set[str] = set()
        self._dicts_before: dict[int, tuple[dict[Any, Any], dict[Any, Any]]] = {}
        self._states_before: dict[optim.Optimizer, dict[Any, Any]] = {}

    @contextlib.contextmanager
    def exploring(self) -> Iterator[None]:
        """Only the first call runs with PyTorch's global hooks."""
        is_first, self._has_explored = not self._has_explored, True
        before = [fixed_settings(optimizer, group) for optimizer, group in self._groups()]
        with HOOKS.reporting_to(self._findings) if is_first else contextlib.nullcontext():
            yield
        for old, (optimizer, group) in zip(before, self._groups(), strict=False):
            new = fixed_settings(optimizer, group)
            self._changed_settings |= {key for key in old if old[key] != new.get(key)}

    def tensors(self) -> Named:
        state = (
            (prefix + name, tensor) for prefix, root in self._roots() for name, tensor in _state_of(root)
        )
        return [part for name, tensor in state for part in _plain_parts(name, tensor)]

    def non_persistent(self) -> set[str]:
        return {
            f"{prefix}{path}.{name}" if path else prefix + name
            for prefix, root in self._roots()
            for path, module in root.named_modules(remove_duplicate=False)
            for name in module._non_persistent_buffers_set
        }

    def _roots(self) -> list[tuple[str, nn.Module]]:
        """The outermost modules that have state, each with the prefix of its names."""
        # A compiled module has the very attributes of its original.
        modules = {id(vars(module)): module for module in (*self._captured, *self._findings.modules.values())}
        inner = {id(vars(child)) for module in modules.values() for child in list(module.modules())[1:]}
        roots = [module for key, module in modules.items() if key not in inner and _state_of(module)]
        return [(f"{number}." if len(roots) > 1 else "", root) for number, root in enumerate(roots)]

    def groups(self) -> list[Group]:
        return [_describe(optimizer, group) for optimizer, group in self._groups()]

    def obstacle(self) -> str:
        if self._findings.steps_scheduler:
            return (
                "the step steps a scheduler, but the learning rate is an input of the library. Move it out."
            )
        for optimizer, group in self._groups():
            if type(optimizer) not in KNOWN_OPTIMIZERS:
                return f"a library cannot hold a {type(optimizer).__name__}. Use SGD, Adam or AdamW."
            if isinstance(group["lr"], Tensor):
                return "the learning rate is a tensor. Give the optimizer a float."
        if self._changed_settings:
            names = " and ".join(sorted(self._changed_settings))
            return f"the step changes the optimizer's {names}, which a library cannot. Move that out."
        return next(filter(None, map(unfollowed_schedule, self._findings.optimizers.values())), "")

    def set_learning_rates(self, rates: list[float]) -> None:
        for (_, group), rate in zip(self._groups(), rates, strict=True):
            group["lr"] = rate

    def set_momenta(self, momenta: list[float]) -> None:
        for (_, group), momentum in zip(self._groups(), momenta, strict=True):
            if cycles_momentum(group) and "betas" in group:
                group["betas"] = (momentum, group["betas"][1])
            elif cycles_momentum(group):
                group["momentum"] = momentum

    def restore(self, is_last: bool) -> None:
        for target, contents in self._dicts_before.values():
            target.update(contents)
        for optimizer, state in self._states_before.items() if is_last else ():
            optimizer.state.clear()
            optimizer.state.update(state)

    def _groups(self) -> list[tuple[optim.Optimizer, dict[str, Any]]]:
        return [(o, group) for o in self._findings.optimizers.values() for group in o.param_groups]

    def _remember(self, holder: optim.Optimizer | LRScheduler) -> None:
        optimizer = holder if isinstance(holder, optim.Optimizer) else getattr(holder, "optimizer", None)
        dicts = [] if holder is optimizer else [vars(holder)]
        if isinstance(optimizer, optim.Optimizer) and optimizer not in self._states_before:
            self._states_before[optimizer] = {key: state for key, state in optimizer.state.items() if state}
            dicts += [*optimizer.param_groups, *(s for s in optimizer.state.values() if isinstance(s, dict))]
        for target in dicts:
            self._dicts_before.setdefault(id(target), (target, dict(target)))


def _state_of(module: nn.Module) -> Named:
    return [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]


def _plain_parts(name: str, tensor: Tensor) -> Named:
    """A quantised weight is a subclass that wraps integers and their scales."""
    if not is_traceable_wrapper_subclass(tensor):
        return [(name, tensor)]
    inner = ((f"{name}.{field}", getattr(tensor, field)) for field in tensor.__tensor_flatten__()[0])
    return [part for path, value in inner if isinstance(value, Tensor) for part in _plain_parts(path, value)]


def _describe(optimizer: optim.Optimizer, group: dict[str, Any]) -> Group:
    def state_of(parameter: Tensor) -> Named:
        return [item for item in optimizer.state.get(parameter, {}).items() if isinstance(item[1], Tensor)]

    parameters = [(parameter, state_of(parameter)) for parameter in group["params"]]
    if type(optimizer) not in KNOWN_OPTIMIZERS:
        return Group(0.0, 0.0, 0.0, None, parameters)
    betas = (float(group["betas"][0]), float(group["betas"][1])) if "betas" in group else None
    dampening = group.get("dampening", 0.0)
    return Group(
        float(group["lr"]), group["weight_decay"], dampening, betas, parameters, cycles_momentum(group)
    )
