"""A replayed call follows every change of the Python state that its code reads."""

import collections
import contextvars
import dataclasses
import enum
import functools
import math
import os
import sys
import threading
import types
import weakref

import numpy
import pytest
import torch
from support import assert_same, lockstep, skipped_calls, state_of
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim.optimizer import register_optimizer_step_pre_hook

import braze

MODE = "reduce-overhead"
CHANGE = 18  # Between two calls that check for drift.
CASES = {}
setting = None


def case(make):
    """`make()` gives a function of a matrix, and a change that alters its result."""
    CASES[make.__name__] = make
    return make


def layer():
    return nn.Linear(6, 6).requires_grad_(False)


def assign(holder, name, value):
    return functools.partial(setattr, holder, name, value)


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Adapted(nn.Module):
    factor = 1.0

    def __init__(self):
        super().__init__()
        self.base, self.adapters = layer(), nn.ModuleDict({"a": layer()})
        self.scales, self.merged, self.options = {"a": 2.0}, [], Box(outer=types.SimpleNamespace(skip=False))

    def forward(self, x):
        y = self.base(x) * self.factor
        for name, adapter in self.adapters.items():
            if name not in self.merged:
                y = y + adapter(x) * self.scales[name]
        return y + x if self.options.outer.skip else y


@case
def dict_of_a_module():
    return (model := Adapted()), lambda: model.scales.update(a=0.5)


@case
def list_of_a_module():
    return (model := Adapted()), lambda: model.merged.append("a")


@case
def nested_config():
    return (model := Adapted()), assign(model.options.outer, "skip", True)


@case
def attribute_that_hides_the_class_s():
    return (model := Adapted()), assign(model, "factor", 3.0)


@case
def class_attribute():
    base = type("Base", (Adapted,), {})
    return type("Own", (base,), {})(), assign(base, "factor", 3.0)


@case
def patched_method():
    own = type("Own", (nn.Tanh,), {})
    return nn.Sequential(layer(), own()), assign(own, "forward", lambda self, x: x.sin())


@case
def method_behind_super():
    class Base:
        def scale(self):
            return 2

    class Own(Base):
        def scale(self):
            return super().scale() + 1

    own = Own()
    return lambda x: x * own.scale(), assign(Base, "scale", lambda self: 5)


@case
def new_special_method():
    own = type("Own", (), {})()
    return lambda x: x * (2 if own else 3), assign(type(own), "__len__", lambda self: 0)


@case
def other_class():
    own = Box()
    return lambda x: x * (2 if type(own) is Box else 3), assign(own, "__class__", type("Other", (), {}))


@case
def cell():
    scale = 1.0

    def change():
        nonlocal scale
        scale = 0.25

    return lambda x: x * scale, change


@case
def sign_of_zero():
    box = Box(zero=0.0)
    return lambda x: torch.full_like(x, box.zero).signbit() * x, assign(box, "zero", -0.0)


def with_own_globals(function, **values):
    scope = {"torch": torch, **values}
    return types.FunctionType(function.__code__, scope), scope


@case
def global_number():
    function, scope = with_own_globals(lambda x: (x / setting).softmax(1), setting=1.0)
    return function, lambda: scope.update(setting=0.5)


@case
def global_that_becomes_a_tensor():
    function, scope = with_own_globals(lambda x: x + 1 if setting is None else x * setting, setting=None)
    return function, lambda: scope.update(setting=torch.rand(6))


@case
def global_that_hides_a_builtin():
    function, scope = with_own_globals(lambda x: x * len(x))
    return function, lambda: scope.update(len=lambda x: 9)


@case
def globals_as_a_dict():
    function, scope = with_own_globals(lambda x: x * globals().get("scale", 2))
    return function, lambda: scope.update(scale=5)


@case
def model_in_a_dict():
    old, new = layer(), layer()
    models = {"live": old}
    return lambda x: models["live"](x).relu(), lambda: models.update(live=new, spare=old)


@case
def default_argument():
    def function(x, scale=2, *, shift=1):
        return x * scale + shift

    return function, lambda: function.__kwdefaults__.update(shift=4)


@case
def replaced_code():
    def function(x):
        return x * 2

    return function, assign(function, "__code__", (lambda x: x * 3).__code__)


@case
def attribute_of_a_function():
    def function(x):
        return x * function.scale

    function.scale = 2
    return function, assign(function, "scale", 3)


@case
def computed_name():
    box, names = Box(scale_a=2), ["a"]
    return lambda x: x * getattr(box, "scale_" + names[0]), assign(box, "scale_a", 3)


@case
def attribute_that_appears():
    box = Box()
    return lambda x: x * (3 if hasattr(box, "extra") else 2), assign(box, "extra", None)


@case
def all_attributes():
    box = Box(a=1)
    return lambda x: x * sum(vars(box).values()), assign(box, "b", 2)


@case
def slots():
    box = type("Slotted", (), {"__slots__": ("scale",)})()
    box.scale = 2
    return lambda x: x * box.scale, assign(box, "scale", 3)


@case
def own_lookup():
    class Config:
        def __getattribute__(self, name):
            return super().__getattribute__("_" + name)

    config = Config()
    config._scale = 2
    return lambda x: x * config.scale, assign(config, "_scale", 3)


@case
def dict_with_attribute_access():
    config = type("Config", (dict,), {"__getattr__": dict.__getitem__})(scale=2)
    return lambda x: x * config.scale, lambda: config.update(scale=3)


@case
def property_and_descriptor():
    class Doubled:
        def __get__(self, holder, owner):
            return self.base * 2

    doubled = Doubled()
    doubled.base = 1
    box = type("Own", (), {"doubled": doubled, "scale": property(lambda self: self.doubled + 1)})()
    return lambda x: x * box.scale, assign(doubled, "base", 4)


@case
def attribute_of_a_tensor():
    weight = torch.randn(6)
    weight.scale = 2
    return lambda x: x * weight * weight.scale, assign(weight, "scale", 3)


@case
def set_members():
    skipped = {"a"}
    return lambda x: x * (2 if "b" in skipped else 3), lambda: skipped.add("b")


@case
def nested_lists_that_native_code_reads():
    rows = [[1.0] * 6]
    return lambda x: x * torch.tensor(rows), lambda: rows[0].__setitem__(2, 5.0)


@case
def order_of_a_dict():
    steps = collections.OrderedDict(a=torch.sin, b=torch.exp)
    return lambda x: functools.reduce(lambda y, f: f(y), steps.values(), x), lambda: steps.move_to_end("a")


@case
def deque_and_named_tuple():
    pair = collections.namedtuple("Pair", "first second")(collections.deque([2]), 0)
    return lambda x: x * pair.first[-1], lambda: pair.first.append(3)


@case
def keywords_of_a_partial():
    function = functools.partial(nn.functional.leaky_relu, negative_slope=0.1)
    return function, lambda: function.keywords.update(negative_slope=0.5)


@case
def bound_method_of_a_dict():
    values = {"scale": 2}
    lookup = values.get
    return lambda x: x * lookup("scale"), lambda: values.update(scale=3)


@case
def cached_object():
    @functools.lru_cache(maxsize=1)
    def settings():
        return Box(scale=2)

    return lambda x: x * settings().scale, lambda: setattr(settings(), "scale", 3)


@case
def weak_reference():
    box = Box(scale=2)
    reference = weakref.ref(box)

    def function(x):
        return x * reference().scale

    function.keeps_alive = box
    return function, assign(box, "scale", 3)


@case
def context_variable():
    scale = contextvars.ContextVar("scale", default=2)
    return lambda x: x * scale.get(), lambda: scale.set(3)


@case
def thread_local():
    local = threading.local()
    return lambda x: x * getattr(local, "scale", 2), assign(local, "scale", 3)


@case
def small_array():
    weights = numpy.ones(6, numpy.float32)
    return lambda x: x * float(numpy.sqrt(numpy.sum(weights))) / math.e, lambda: weights.fill(2)


@case
def enum_member():
    kinds = enum.Enum("Kind", {"A": 2, "B": 3})
    box = Box(kind=kinds.A)
    return lambda x: x * box.kind.value, assign(box, "kind", kinds.B)


@case
def dataclass_with_a_compiled_method():
    @dataclasses.dataclass
    class Scaler:
        scale: float

        def apply(self, x):
            return x * self.scale

    return (scaler := Scaler(2.0)).apply, assign(scaler, "scale", 3.0)


@case
def generator_and_context_manager():
    box = Box(scale=2)

    def parts(x):
        yield x
        yield x * box.scale

    return torch.no_grad()(lambda x: sum(parts(x))), assign(box, "scale", 3)


@case
def state_behind_an_exception():
    table = {}

    def function(x):
        try:
            return x * table["scale"]
        except KeyError:
            return x * 2

    return function, lambda: table.update(scale=3)


@case
def forward_hook_s_state():
    model, box = layer(), Box(scale=2)
    model.register_forward_hook(lambda module, args, y: y * box.scale)
    return model, assign(box, "scale", 3)


@case
def script_module_attribute():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.scale = layer(), 1.0

        def forward(self, x):
            return self.inner(x) * self.scale

    model = torch.jit.script(Scaled())
    return model, assign(model, "scale", 3.0)


@case
def compiled_function_inside():
    box = Box(scale=2)
    inner = braze.compile(lambda x: x * box.scale, mode=MODE)
    return lambda x: inner(x) + 1, assign(box, "scale", 3)


class Trainer:
    def __init__(self):
        self.model, self.decay = nn.Linear(6, 6), 0.01
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)

    def step(self, x):
        self.optimizer.zero_grad()
        loss = (self.model(x) - x).square().mean() + self.decay * self.model.weight.square().sum()
        loss.backward()
        self.optimizer.step()
        return loss.detach()


@case
def attribute_of_a_trainer():
    return (trainer := Trainer()).step, assign(trainer, "decay", 0.2)


@case
def tensor_hook_that_goes():
    return (trainer := Trainer()).step, trainer.model.weight.register_hook(lambda grad: grad * 0.1).remove


@case
def second_tensor_hook():
    trainer = Trainer()
    trainer.model.weight.register_hook(lambda grad: grad.clamp(-1, 1))
    return trainer.step, lambda: trainer.model.weight.register_hook(lambda grad: grad * 0.1)


@case
def tensor_hook_s_state():
    trainer, box = Trainer(), Box(scale=1.0)

    def damp(weight):
        weight.grad.mul_(box.scale)

    trainer.model.weight.register_post_accumulate_grad_hook(damp)
    return trainer.step, assign(box, "scale", 0.1)


@case
def backward_of_a_function():
    class Reversed(torch.autograd.Function):
        strength = 1.0

        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, grad):
            return grad * Reversed.strength

    trainer = Trainer()
    trainer.model.register_forward_hook(lambda module, args, y: Reversed.apply(y))
    return trainer.step, assign(Reversed, "strength", -0.5)


def results_of(function, calls):
    return [function(torch.randn(4, 6, generator=torch.Generator().manual_seed(call))) for call in calls]


def assert_follows(make):
    before, after = range(CHANGE), range(CHANGE, CHANGE + 10)
    torch.manual_seed(0)
    unchanged = results_of(make()[0], [*before, *after])
    torch.manual_seed(0)
    function, change = make()
    want = results_of(function, before)
    change()
    want += results_of(function, after)
    assert not torch.equal(want[CHANGE + 1], unchanged[CHANGE + 1])

    torch.manual_seed(0)
    function, change = make()
    fast = braze.compile(function, mode=MODE)
    got = results_of(fast, before)
    skipped = skipped_calls(fast)
    change()
    assert_same(got + results_of(fast, after), want)
    assert 0 < skipped < skipped_calls(fast), braze.explain(fast)
    return fast


@pytest.mark.parametrize("name", CASES)
def test_a_change_counts_from_the_next_call(name):
    assert_follows(CASES[name])


def test_explain_names_what_has_changed():
    line = Adapted.forward.__code__.co_firstlineno + 3
    text = braze.explain(assert_follows(list_of_a_module))
    assert f"ran again when `self.merged` ({__file__}:{line}) changed" in text


def test_a_module_that_is_imported_inside(monkeypatch):
    def function(x):
        from run_time_settings import scale

        return x * scale

    def make():
        monkeypatch.setitem(sys.modules, "run_time_settings", module := types.ModuleType("run_time_settings"))
        module.scale = 2
        return function, assign(module, "scale", 3)

    assert_follows(make)


def test_the_environment(monkeypatch):
    def make():
        monkeypatch.delenv("SCALE", raising=False)
        return lambda x: x * int(os.environ.get("SCALE", "2")), lambda: monkeypatch.setenv("SCALE", "3")

    assert_follows(make)


def test_a_hook_for_all_optimizers():
    handles = []

    def make():
        while handles:
            handles.pop().remove()
        trainer = Trainer()

        def damp(optimizer, args, kwargs):
            trainer.model.weight.grad.mul_(0.1)

        return trainer.step, lambda: handles.append(register_optimizer_step_pre_hook(damp))

    try:
        assert_follows(make)
    finally:
        handles.pop().remove()


def test_a_switch_of_pytorch_s():
    def make():
        torch.set_float32_matmul_precision("highest")

        def function(x):
            return x * len(torch.get_float32_matmul_precision())

        return function, lambda: torch.set_float32_matmul_precision("high")

    try:
        assert_follows(make)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_the_attention_backend_around_the_call():
    def drive(f, call):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION if call < CHANGE else SDPBackend.MATH):
            return f(torch.randn(2, 6, 4, 8).transpose(1, 2))

    def attend(x):
        return nn.functional.scaled_dot_product_attention(x, x, x) * 2

    assert skipped_calls(lockstep(lambda: (attend, drive), MODE, CHANGE + 8)) > 12


def test_state_that_only_one_shape_reads():
    def make():
        box = Box(tail=2)

        def drive(f, call):
            box.tail = 2 if call < 40 else 3
            return f(torch.randn(3 if call >= 10 and call % 2 else 4))

        return lambda x: x * (box.tail if len(x) == 3 else 5), drive

    assert skipped_calls(lockstep(make, MODE, 60)) > 20


def test_state_that_comes_back_needs_no_new_trace():
    def make():
        model = nn.Sequential(layer(), nn.Dropout())
        return model, lambda f, call: f.train(call % 2 == 0)(torch.randn(4, 6))

    assert skipped_calls(lockstep(make, MODE, 30)) >= 18


def test_state_that_is_not_read_may_change():
    def make():
        model, log = Adapted(), {"scale": 2}

        def drive(f, call):
            model.steps = log["steps"] = model.options.steps = call
            return f(torch.randn(4, 6))

        return lambda x: model(x) * log["scale"], drive

    assert skipped_calls(lockstep(make, MODE, 14)) == 9


@pytest.mark.parametrize("name", ["query", "save", "_base"])
def test_a_submodule_may_be_named_like_a_native_method(name):
    model = nn.ModuleDict({name: nn.Linear(3, 3)}).requires_grad_(False)
    fast = braze.compile(lambda x: getattr(model, name)(x), mode="reduce-overhead")
    for call in range(16):
        if call == 8:
            assert skipped_calls(fast) > 0, braze.explain(fast)
            model[name] = nn.Linear(3, 3).requires_grad_(False)
        x = torch.randn(2, 3)
        assert_same(fast(x), model[name](x))


def test_any_object_may_be_an_argument():
    def make():
        box = Box(scale=2)

        def drive(f, call):
            box.scale, box.x = 2 + (call >= CHANGE), torch.randn(6)
            return f(box)

        return lambda box: box.x * box.scale, drive

    assert skipped_calls(lockstep(make, MODE, CHANGE + 8)) > 14


def test_attributes_and_hooks_of_an_argument():
    def drive(f, call):
        x = torch.randn(6, requires_grad=True)
        if call >= 10:
            x.scale = 3
        if call >= CHANGE:
            x.register_hook(lambda grad, call=call: grad * call)
        return f(x), x.grad

    def function(x):
        (x * getattr(x, "scale", 2)).sum().backward()

    assert skipped_calls(lockstep(lambda: (function, drive), MODE, CHANGE + 8)) > 6


@pytest.mark.parametrize("through_compiled", [False, True])
def test_a_parametrization_comes_and_goes(mode, through_compiled):
    def make():
        original = layer()

        @torch.no_grad()
        def drive(f, call):
            target = f if through_compiled else original
            if call == 7:
                nn.utils.parametrizations.weight_norm(target)
                target.parametrizations.weight.original0.mul_(2)
            if call == 14:
                nn.utils.parametrize.remove_parametrizations(target, "weight")
            return f(torch.randn(4, 6)), f.weight.clone(), state_of(f), type(original).__name__

        return original, drive

    lockstep(make, mode, 20)


def test_guards_keep_no_model_alive():
    models = {"live": layer()}
    fast, old = braze.compile(lambda x: models["live"](x), mode=MODE), weakref.ref(models["live"])
    for _ in range(6):
        fast(torch.randn(4, 6))
    assert skipped_calls(fast) > 0
    models["live"] = layer()
    assert old() is None
    x = torch.randn(4, 6)
    assert_same(fast(x), models["live"](x))
