"""The modules and optimizers that a callable uses, for export, compare and profile."""

import array
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ._captures import Captures
from ._exploration import HOOKS, Findings
from ._extension import Numbers
from ._schedules import cycles_momentum, fixed_settings, unfollowed_schedule

Named = list[tuple[str, Tensor]]


class Group(NamedTuple):
    learning_rate: float
    starts_from_zeros: bool
    parameters: list[tuple[Tensor, Named, "array.array[int] | None"]]
    """Each with its state, and its step count if that is an integer."""
    cycles_momentum: bool = False


class Holdings:
    def __init__(self, roots: list[object]) -> None:
        self._captured = [found for found in Captures(roots).found if isinstance(found, nn.Module)]
        self._findings = Findings(before_change=self._remember)
        self._has_explored = False
        self._changed_settings: set[str] = set()
        self._dicts_before: dict[int, tuple[dict[Any, Any], dict[Any, Any]]] = {}
        self._counts: dict[int, tuple[dict[str, Any], array.array[int]]] = {}
        """By the address of a state: a copy of its count, which the extension reads and writes."""
        self._states_before: dict[optim.Optimizer, dict[Any, Any]] = {}

    @contextlib.contextmanager
    def exploring(self) -> Iterator[None]:
        """Only the first call runs with PyTorch's global hooks."""
        is_first, self._has_explored = not self._has_explored, True
        for state, count in self._counts.values():
            state["step"] = count[0]
        before = [fixed_settings(optimizer, group) for optimizer, group in self._groups()]
        with HOOKS.reporting_to(self._findings) if is_first else contextlib.nullcontext():
            yield
        for state, count in self._counts.values():
            count[0] = state["step"]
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
        return [self._describe(optimizer, group) for optimizer, group in self._groups()]

    def make_inputs(self, numbers: Numbers) -> bool:
        """In the order of internal::inputs_of_tape. Return whether there are any."""
        for optimizer, group in self._groups():
            group["lr"] = numbers.input(float(group["lr"]), "the learning rate")
            if cycles_momentum(group):
                _set_momentum(group, numbers.input(_momentum_of(group), "the momentum"))
            for state in (optimizer.state.get(parameter, {}) for parameter in group["params"]):
                if id(state) in self._counts:
                    state["step"] = numbers.input(state["step"], "the step count")
        return bool(self._groups())

    def obstacle(self) -> str:
        if self._findings.steps_scheduler:
            return (
                "the step steps a scheduler, but the learning rate is an input of the library. Move it out."
            )
        for optimizer, group in self._groups():
            if isinstance(optimizer, optim.LBFGS | optim.SparseAdam) or group.get("lr") is None:
                return f"a library cannot hold a {type(optimizer).__name__}. Use another optimizer."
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
            if cycles_momentum(group):
                _set_momentum(group, momentum)

    def restore(self, is_last: bool) -> None:
        for target, contents in self._dicts_before.values():
            target.update(contents)
        for optimizer, state in self._states_before.items() if is_last else ():
            optimizer.state.clear()
            optimizer.state.update(state)

    def _groups(self) -> list[tuple[optim.Optimizer, dict[str, Any]]]:
        return [(o, group) for o in self._findings.optimizers.values() for group in o.param_groups]

    def _describe(self, optimizer: optim.Optimizer, group: dict[str, Any]) -> Group:
        parameters = []
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            if type(state.get("step")) is int and id(state) not in self._counts:
                self._counts[id(state)] = state, array.array("q", [state["step"]])
            tensors = [item for item in state.items() if isinstance(item[1], Tensor)]
            parameters.append((parameter, tensors, self._counts.get(id(state), (None, None))[1]))
        is_known = type(optimizer) in (optim.SGD, optim.Adam, optim.AdamW) and not group.get("dampening")
        return Group(float(group.get("lr") or 0), is_known, parameters, cycles_momentum(group))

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


def _momentum_of(group: dict[str, Any]) -> float:
    return float(group["betas"][0] if "betas" in group else group["momentum"])


def _set_momentum(group: dict[str, Any], momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum
