"""The state that must stay as it is for a function's host code to be skipped."""

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn, optim

from ._captures import STATEFUL, Captures, Root
from ._containers import Opened, open_container
from ._exploration import HOOKS, Findings

__all__ = ["Root", "Training", "Watch"]

KNOWN_OPTIMIZERS = (optim.SGD, optim.Adam, optim.AdamW)
_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_MODULE_TABLES = ("_parameters", "_buffers", "_modules", *_HOOK_TABLES)
_OPTIMIZER_TABLES = ("param_groups", "state", "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_MAX_NAMED_GROWTH = 4096
_MAX_UNOBSERVED_EXPLORATIONS = 4


class Optimized(NamedTuple):
    parameter: Tensor
    adam: tuple[float, float, float, Tensor] | None
    """The learning rate, the betas and the step count."""


class Training(NamedTuple):
    parameters: list[Tensor]
    optimized: list[Optimized]
    obstacle: str


class Watch:
    def __init__(self, target: object, *, explores: bool = True) -> None:
        self.roots: list[Root] = []
        self.named: dict[int, object] = {}
        """What keys name by address. Keeping it alive keeps other objects from getting that address."""
        self.has_explored = False
        self._target = target
        self._explores = explores
        self._known: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._modules: list[nn.Module] = []
        self._volatile: dict[int, frozenset[str]] = {}
        self._script_roots: dict[int, Root] = {}
        self._named_limit = 0
        self._explorations = 0

    def know(self, holder: object) -> None:
        """From the next update on, guard a module, an optimizer, or such attributes of an object."""
        with contextlib.suppress(TypeError):  # It takes no weak reference.
            self._known[id(holder)] = holder

    def open(self, value: Any) -> Opened | None:
        if isinstance(value, nn.Module | optim.Optimizer):
            self.know(value)
        return (value, ()) if self._known.get(id(value)) is value else open_container(value)

    @contextlib.contextmanager
    def exploring(self) -> Iterator[Findings]:
        findings = Findings(attributes_before={id(m): dict(vars(m)) for m in self._modules})
        with HOOKS.reporting_to(findings) if self._explores else contextlib.nullcontext():
            yield findings

    def update(self, findings: Findings) -> bool:
        """Take in what a call has used. Return whether earlier keys have lost their meaning."""
        self._note_volatile(findings)
        for holder in (*findings.modules.values(), *findings.optimizers.values()):
            self.know(holder)
        captures = Captures([self._target, *self._known.values()])
        trees = (holder.modules() for holder in captures.found if isinstance(holder, nn.Module))
        self._modules = list({id(module): module for tree in trees for module in tree}.values())
        optimizers = {id(found): found for found in captures.found if isinstance(found, optim.Optimizer)}

        roots = [
            *captures.roots,
            *((getattr(nn.modules.module, f"_global{name}"), None) for name in _HOOK_TABLES),
        ]
        for module in self._modules:
            roots += self._module_roots(module)
        for optimizer in optimizers.values():
            roots += _optimizer_roots(optimizer)
        same = [(id(a), names) for a, names in roots] == [(id(a), names) for a, names in self.roots]
        self._explorations += 1
        self.has_explored = same or self._explorations >= _MAX_UNOBSERVED_EXPLORATIONS
        if self.named and not self._named_limit:
            self._named_limit = len(self.named) + _MAX_NAMED_GROWTH
        if same and len(self.named) <= self._named_limit:
            return False
        self.roots, self.named, self._named_limit = roots, {}, 0
        return True

    def training(self, findings: Findings, obstacle: str) -> Training:
        parameters = [p for module in self._modules for p in module.parameters(recurse=False)]
        known = [
            optimizer for optimizer in findings.optimizers.values() if type(optimizer) in KNOWN_OPTIMIZERS
        ]
        optimized = [entry for optimizer in known for entry in _optimized(optimizer)]
        if findings.steps_scheduler:
            obstacle = "it steps a learning-rate scheduler, which is better done outside"
        return Training(list(parameters), optimized, obstacle)

    def _note_volatile(self, findings: Findings) -> None:
        """A plain attribute that the host code itself changes, such as a counter, is no guard."""
        for module in self._modules:
            before = findings.attributes_before.get(id(module), vars(module))
            changed = {
                name
                for name, value in vars(module).items()
                if name != "training"
                and not isinstance(value, STATEFUL)
                and _differs(before.get(name), value)
            }
            if changed:
                self._volatile[id(module)] = self._volatile.get(id(module), frozenset()) | changed

    def _module_roots(self, module: nn.Module) -> list[Root]:
        attributes = vars(module)
        if isinstance(module, torch.jit.ScriptModule):
            root = self._script_roots.get(id(attributes))
            if root is None or root[0].args[0] is not module:
                root = self._script_roots[id(attributes)] = (functools.partial(_script_state, module), None)
            return [root, *((attributes.get(name, {}), None) for name in _HOOK_TABLES if name in attributes)]
        return [
            (attributes, self._volatile.get(id(module))),
            *((attributes[name], None) for name in _MODULE_TABLES),
        ]


def _differs(before: object, after: object) -> bool:
    if type(before) is type(after) and type(after) in (int, float):
        return before != after
    return before is not after


def _script_state(module: nn.Module) -> list[object]:
    """TorchScript keeps a module's state in C++."""
    return [module.training, *module.parameters(recurse=False), *module.buffers(recurse=False)]


def _optimizer_roots(optimizer: optim.Optimizer) -> list[Root]:
    roots: list[Root] = [(vars(optimizer), _OPTIMIZER_TABLES)]
    roots += [(getattr(optimizer, name), None) for name in _OPTIMIZER_TABLES if hasattr(optimizer, name)]
    for group in optimizer.param_groups:
        roots += [(group, None), (group["params"], None)]
        roots += [
            (value, None) for value in group.values() if type(value) is list and value is not group["params"]
        ]
    return roots + [(state, None) for state in optimizer.state.values() if isinstance(state, dict)]


def _optimized(optimizer: optim.Optimizer) -> Iterator[Optimized]:
    for group in optimizer.param_groups:
        beta1, beta2 = group.get("betas", (None, None))
        numbers = (group["lr"], beta1, beta2)
        is_adam = isinstance(optimizer, optim.Adam) and all(isinstance(n, int | float) for n in numbers)
        for parameter in group["params"]:
            count = optimizer.state.get(parameter, {}).get("step")
            yield Optimized(parameter, (*numbers, count) if is_adam and isinstance(count, Tensor) else None)
