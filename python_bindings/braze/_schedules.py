"""What schedulers do to an optimizer besides its learning rate, for an export."""

import gc
import numbers
import types
from typing import Any

from torch import optim
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._pytree import tree_leaves

_NUMBERS = ("momentum", "betas", "dampening", "weight_decay", "eps")


def cycles_momentum(group: dict[str, Any]) -> bool:
    """OneCycleLR and CyclicLR leave the bounds of their momentum in the group."""
    return group.get("base_momentum") != group.get("max_momentum")


def fixed_settings(optimizer: optim.Optimizer, group: dict[str, Any]) -> dict[str, list[Any]]:
    """What the host code turns into constants: all but tensors, the rate and the step counts."""
    states = (optimizer.state.get(parameter, {}) for parameter in group["params"])
    own = {key: value for key, value in vars(optimizer).items() if type(value) in (int, float)}
    settings: dict[str, list[Any]] = {}
    for holder, followed in ((group, ("lr", "params")), (own, ()), *((state, ("step",)) for state in states)):
        for key in holder.keys() - followed:
            leaves = [leaf for leaf in tree_leaves(holder[key]) if isinstance(leaf, numbers.Number | str)]
            settings.setdefault(key, []).extend(leaves)
    return settings


def unfollowed_schedule(optimizer: optim.Optimizer) -> str:
    """Why a library could not follow the optimizer's schedulers, with a remedy."""
    groups = optimizer.param_groups
    for group in filter(cycles_momentum, groups):
        if "betas" not in group and 0 in (group.get("base_momentum"), group.get("max_momentum")):
            return "the scheduler takes the momentum to 0, where SGD steps in another way. Keep it above 0."
    # Every scheduler leaves this key, and the search for them is slow.
    if not any("initial_lr" in group for group in groups):
        return ""
    for scheduler in _schedulers_of(optimizer):
        if names := [name for name in _NUMBERS if _mentions(type(scheduler), name)]:
            return (
                f"{type(scheduler).__name__} seems to change the optimizer's {' and '.join(names)}, which a "
                "library keeps fixed. If it does not, export before you make the scheduler."
            )
    return ""


def _schedulers_of(optimizer: optim.Optimizer) -> list[LRScheduler]:
    """An optimizer has no reference to them."""
    schedulers = (item for item in gc.get_objects() if issubclass(type(item), LRScheduler))
    return [scheduler for scheduler in schedulers if vars(scheduler).get("optimizer") is optimizer]


def _mentions(kind: type, key: str) -> bool:
    """Whether a method that is not PyTorch's has the key among its constants."""
    bases = [base for base in kind.__mro__ if not base.__module__.startswith("torch.")]
    members = [member for base in bases for member in vars(base).values()]
    return any(
        key in member.__code__.co_consts for member in members if isinstance(member, types.FunctionType)
    )
