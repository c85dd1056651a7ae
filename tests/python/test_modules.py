import copy
import inspect
import io
import pickle

import pytest
import torch
from support import assert_same, lockstep, skipped_calls, small_batch, small_net, state_of, training_step
from torch import nn

import braze


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = small_net()
        self.temperature = 1.0

    def forward(self, x, *, shift=0.0):
        return self.body(x) / self.temperature + shift


def infer(model, calls=6):
    x = small_batch()[0].to(next(model.parameters()).dtype)
    with torch.no_grad():
        return x, [model(x) for _ in range(calls)][-1]


def test_is_an_instance_that_shares_all_state():
    model = Net()
    fast = braze.compile(model)
    assert isinstance(fast, Net)
    assert repr(fast) == repr(model)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert all(a is b for a, b in zip(fast.parameters(), model.parameters(), strict=True))
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    assert fast.eval() is fast
    assert not model.training
    model.temperature = 3.0
    fast.extra = nn.Parameter(torch.ones(1))
    assert (fast.temperature, model.extra is fast.extra) == (3.0, True)
    assert type(type(fast)()) is Net


def test_the_original_stays_eager():
    model = Net()
    fast = braze.compile(model)
    swapped = fast.forward
    fast.forward = lambda x: x
    fast.forward = swapped
    infer(model)
    assert braze.stats(fast)["calls"] == 0
    infer(fast.forward.__self__)
    fast.forward(small_batch()[0])
    assert braze.stats(fast)["calls"] == 7


def test_changes_between_calls_are_seen(mode):
    def make():
        model = Net().eval().double()
        changes = {
            6: lambda m: setattr(m, "temperature", 2.0),
            12: lambda m: m.train(),
            18: lambda m: m.eval().to(torch.float32),
            24: lambda m: m.load_state_dict(Net().state_dict()),
            30: lambda m: setattr(m.body[1], "running_var", torch.rand(8) + 1),
            36: lambda m: m.body.__setitem__(2, nn.Tanh()),
            46: lambda m: m.body[0].register_forward_hook(lambda module, args, output: output * 2),
            52: lambda m: m.to(memory_format=torch.channels_last),
            58: lambda m: m.body[0].weight.data.mul_(2),
        }

        def drive(m, call):
            changes.get(call, id)(m)
            return infer(m, 1), state_of(model)

        return model, drive

    fast = lockstep(make, mode, calls=62)
    assert (skipped_calls(fast) > 15) == (mode != "default"), braze.explain(fast)


def test_hooks_fire_as_in_eager(mode):
    def make():
        model, events = Net(), []
        model.register_forward_pre_hook(lambda m, args: (args[0] + 1,))
        model.register_forward_hook(lambda m, args, output: events.append("forward"))
        model.body[5].register_full_backward_hook(lambda m, into, out: events.append(out[0].clone()))
        for name, parameter in model.named_parameters():
            parameter.register_post_accumulate_grad_hook(lambda p, name=name: events.append(name))

        def drive(m, call):
            events.clear()
            m(small_batch()[0], shift=call).square().mean().backward()
            return list(events), state_of(model)

        return model, drive

    stats = braze.stats(lockstep(make, mode, calls=6))
    assert stats["graphs"] >= 2


def save_and_load(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), save_and_load])
def test_copies_are_compiled_and_independent(clone, mode):
    model = Net().eval()
    fast = braze.compile(model, mode=mode)
    infer(fast)
    holder = clone(nn.ModuleDict({"fast": fast, "model": model}))
    copied = holder["fast"]
    assert isinstance(copied, Net)
    assert vars(copied) is vars(holder["model"])
    x, y = infer(copied)
    with torch.no_grad():
        assert_same(y, model(x))
    assert braze.stats(copied)["compiled_calls"] > 0
    assert (skipped_calls(copied) > 0) == (mode != "default")
    assert copied.body[0].weight is not model.body[0].weight


def test_class_registries_do_not_see_the_subclass():
    registry = []

    class Registered(nn.Linear):
        def __init_subclass__(cls):
            registry.append(cls)

    assert isinstance(braze.compile(Registered(2, 2)), Registered)
    assert not registry


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: nn.LazyConv2d(4, 3),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)),
        lambda: torch.fx.symbolic_trace(small_net().eval()),
        lambda: torch.jit.trace(small_net().eval(), small_batch()[0]),
        lambda: torch.jit.script(small_net()),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_unusual_classes(make_model, mode):
    fast = lockstep(
        lambda: (make_model(), lambda m, call: infer(m, 1) if call else m(small_batch()[0])), mode
    )
    assert (skipped_calls(fast) > 0) == (mode != "default"), braze.explain(fast)
    infer(copy.deepcopy(fast))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_channels_last_training(traced, whole, mode):
    def make():
        model = small_net().to(memory_format=torch.channels_last)
        if traced:
            model = torch.jit.trace(model, small_batch()[0].to(memory_format=torch.channels_last))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

        def drive(f, call):
            x, y = small_batch()
            step = f if whole else training_step(f, optimizer)
            return step(x.to(memory_format=torch.channels_last), y), state_of(model, optimizer)

        return training_step(model, optimizer) if whole else model, drive

    fast = lockstep(make, mode, fullgraph=True)
    assert (skipped_calls(fast) > 0) == (mode != "default"), braze.explain(fast)
