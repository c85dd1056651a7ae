"""reduce-overhead: what is skipped, what is guarded, and what is refused."""

import copy

import numpy
import pytest
import torch
from support import assert_same, lockstep, skipped_calls, small_batch, small_net, state_of, training_step
from torch import nn

import braze

MODE = "reduce-overhead"


def replayed(make, calls=14):
    compiled = lockstep(make, MODE, calls)
    assert skipped_calls(compiled) > 0, braze.explain(compiled)
    return compiled


def refused(make, reason):
    compiled = lockstep(make, MODE)
    assert skipped_calls(compiled) == 0
    assert f"not skipped, because {reason}" in braze.explain(compiled)
    return braze.explain(compiled)


def on_noise(function):
    return function, lambda f, call: f(torch.randn(6))


def training(change=lambda model, optimizer, call: None, optimizer_type=torch.optim.Adam):
    def make():
        model = small_net().double()
        optimizer = optimizer_type(model.parameters(), lr=0.01)

        def drive(step, call):
            change(model, optimizer, call)
            x, y = small_batch(3 if call % 7 == 6 else 4)
            return step(x.double(), y), state_of(model, optimizer)

        return training_step(model, optimizer), drive

    return make


def test_host_code_runs_on_a_thinning_schedule():
    fast, ran = braze.compile(lambda x: x * 2, mode=MODE), []
    for call in range(1, 1100):
        fast(torch.randn(3))
        if skipped_calls(fast) < call - len(ran):
            ran.append(call)
    assert ran == [1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 768, 1024]
    assert braze.stats(fast)["calls"] == 1099


@pytest.mark.parametrize("new_value", [3.0, torch.full((3,), 3.0)])
def test_a_change_is_no_drift(new_value, recwarn):
    hidden = [2.0 if isinstance(new_value, float) else torch.full((3,), 2.0)]
    fast = braze.compile(lambda x: x * hidden[0], mode=MODE)
    for _ in range(15):
        fast(torch.randn(3))
    hidden.insert(0, new_value)
    skipped = skipped_calls(fast)
    for _ in range(6):
        assert fast(torch.ones(3)).tolist() == [3] * 3
    assert skipped_calls(fast) > skipped > 0
    assert not recwarn


@pytest.mark.parametrize("optimizer_type", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_training_with_changes(optimizer_type):
    saved = {}

    def change(model, optimizer, call):
        if call == 9:
            saved[id(model)] = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
        elif call == 12:
            optimizer.param_groups[0]["lr"] = 0.002
        elif call == 19:
            model[1].eval()
        elif call == 26:
            model[0].weight.requires_grad_(False)
        elif call == 36:
            model.load_state_dict(saved[id(model)][0])
            optimizer.load_state_dict(saved[id(model)][1])
        elif call == 46:
            training_step(model, optimizer)(small_batch()[0].double(), torch.zeros(4, dtype=torch.long))
        elif call == 50:
            optimizer.zero_grad()
            for state in optimizer.state.values():
                state.get("step", torch.zeros(())).zero_()

    assert skipped_calls(replayed(training(change, optimizer_type), calls=56)) > 15


def test_rate_that_changes_on_every_call():
    def change(model, optimizer, call):
        optimizer.param_groups[0]["lr"] = 0.01 / (1 + call)

    replayed(training(change))


@pytest.mark.parametrize("set_to_none", [False, True])
def test_gradients_accumulate(set_to_none):
    def make():
        model = nn.Linear(6, 2)

        def drive(f, call):
            if call % 3 == 0:
                model.zero_grad(set_to_none)
            before = model.weight.grad
            f(torch.randn(4, 6))
            return before is model.weight.grad, state_of(model)

        return lambda x: model(x).square().sum().backward(), drive

    replayed(make, calls=24)


def test_gradient_of_an_argument():
    def drive(f, call):
        x = torch.randn(5, requires_grad=True)
        return f(x), x.grad

    replayed(lambda: (lambda x: x.sin().sum().backward(), drive))


def test_results_are_the_caller_s():
    fast = braze.compile(lambda x: (x + 1, torch.zeros(2), torch.tensor([5.0])), mode=MODE)
    results = []
    for call in range(10):
        results.append(fast(torch.full((70000,), float(call))))
        assert [part[0].item() for part in results[-1][1:]] == [0, 5]
        results[-1][1].add_(1), results[-1][2].add_(1)
    assert [result[0][-1].item() for result in results] == list(range(1, 11))
    assert skipped_calls(fast) > 0


def test_views_captures_and_empty_results():
    def make():
        kept = torch.randn(4)

        def drive(f, call):
            x = torch.randn(8)[call % 3 :][:4]
            results = f(x)
            assert (results[0] is x, results[1] is kept) == (True, True)
            return results

        return lambda x: (x, kept, x[1:], kept[:2], (y := x * kept), y[1:], y[:0] * 2, x.new_empty(0)), drive

    replayed(make)


def test_random_numbers_and_factories():
    replayed(lambda: on_noise(lambda x: x * torch.rand(6) + torch.arange(6) + x[torch.randint(6, (6,))]))


def test_modes_are_guarded():
    def make():
        model = nn.Linear(6, 6).requires_grad_(False)
        modes = [
            torch.no_grad,
            torch.inference_mode,
            lambda: torch.autocast("cpu"),
            lambda: torch.autocast("cpu", torch.half),
        ]

        def drive(f, call):
            with modes[call % 4]():
                return f(torch.randn(3, 6))

        return model, drive

    assert skipped_calls(replayed(make, calls=40)) > 12


def test_default_device_around_the_call():
    compiled = braze.compile(lambda x: (x.sin(), torch.ones(2)), mode="reduce-overhead")
    x = torch.randn(3)
    with torch.device("cpu"):
        for _ in range(6):
            compiled(x)
    assert skipped_calls(compiled) > 0
    with torch.device("meta"):
        assert compiled(x)[1].is_meta


def test_autocast_around_the_call():
    def drive(f, call):
        with torch.no_grad(), torch.autocast("cpu"):
            return f(torch.randn(3, 6))

    replayed(lambda: (nn.Linear(6, 6), drive))


def test_overlap_is_guarded():
    def make():
        hidden = [torch.randn(6)]

        def drive(f, call):
            both = torch.randn(12)
            array = both.clone().numpy()
            pairs = {
                9: (both[:6], both[:6]),
                10: (both[:6], both[3:9]),
                11: (hidden[0], both[:6]),
                12: (torch.from_numpy(array[:6]), torch.from_numpy(array[3:9])),
            }
            a, b = pairs.get(call, (torch.randn(6), torch.randn(6)))
            return f(a, b), a, b

        return lambda a, b: a.neg_() * b + hidden[0], drive

    replayed(make)


def test_argument_that_is_also_captured():
    def make():
        hidden = [torch.randn(6)]
        return lambda x: x * 2 + hidden[0], lambda f, call: f(hidden[0] if call < 6 else torch.randn(6))

    replayed(make)


def test_rebound_captures_are_seen():
    def make():
        named, hidden, old = torch.randn(6), [torch.randn(6)], []

        def drive(f, call):
            nonlocal named
            if call == 9:
                old.append(named)
                named = torch.randn(6)
            if call == 12:
                hidden[0] = torch.randn(6)
            if call == 19:
                hidden[0].data = torch.randn(1)
            if call == 24:
                hidden[0].add_(1)
            return f(torch.randn(6))

        return lambda x: x * named + hidden[0], drive

    assert skipped_calls(replayed(make, calls=28)) > 10


def test_arguments_from_numpy_and_shared_memory():
    def drive(f, call):
        return f(torch.from_numpy(numpy.full(6, call, numpy.float32)), torch.randn(6).share_memory_())

    replayed(lambda: (lambda a, b: a * b + a, drive))


def test_bad_label_raises_and_changes_no_weight():
    def make():
        model = small_net()
        optimizer = torch.optim.Adam(model.parameters())

        def drive(step, call):
            x, y = small_batch()
            if call == 10:
                with pytest.raises(IndexError, match="Target 7 is out of bounds"):
                    step(x, y.fill_(7))
                return state_of(model, optimizer)
            return step(x, y), state_of(model, optimizer)

        return training_step(model, optimizer), drive

    replayed(make)


def test_autograd_sees_writes_and_spent_history():
    model = nn.Linear(6, 5)
    step = braze.compile(training_step(model, torch.optim.SGD(model.parameters())), mode=MODE)
    for _ in range(6):
        outside = model.weight.square().sum()
        loss = step(torch.randn(4, 6), torch.randint(5, (4,)))
    assert skipped_calls(step) > 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        outside.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_modules_that_are_hidden_or_made_inside():
    def make():
        hidden = [small_net()]

        def drive(f, call):
            hidden[0].train(call < 10)
            return f(small_batch()[0])

        return torch.no_grad()(lambda x: nn.Tanh()(hidden[0](x))), drive

    replayed(make)


def test_refuses_a_graph_break():
    refused(lambda: on_noise(lambda x: x * (x * 2).tolist()[0]), "it has a graph break")


@pytest.mark.parametrize(
    ("read", "reason"),
    [(lambda t: t[0].item(), None), (lambda t: t.tolist()[0], "it reads or writes")],
)
@pytest.mark.parametrize("captured", [False, True])
def test_reading_a_value(read, reason, captured):
    def make():
        hidden = [torch.ones(2)]

        def drive(f, call):
            hidden[0].fill_(1 + (call > 9))
            return f(torch.randn(6), torch.zeros(2) + hidden[0])

        return lambda x, flag: x * read(hidden[0] if captured else flag), drive

    refused(make, reason) if reason else replayed(make)


def test_refuses_tensors_from_elsewhere():
    def make():
        batches = iter([torch.ones(6) * (call > 9) for call in range(12)])
        kept = []
        return on_noise(lambda x: x + (kept.append(next(batches)) or kept[-1]))

    refused(make, "it uses `batches`")


def test_refuses_keeping_a_tensor():
    def make():
        kept = []
        return lambda x: kept.append(x * 2), lambda f, call: (f(torch.randn(6)), list(kept))

    refused(make, "it changes `kept`")


def test_refuses_recurrent_state():
    def make():
        state = [torch.zeros(6)]

        def function(x):
            state[0] = state[0] * x
            return state[0]

        return on_noise(function)

    refused(make, "it changes `state[0]`")


@pytest.mark.parametrize("hide", [False, True])
def test_parameters_of_no_module(hide):
    def make():
        weight = torch.randn(6, requires_grad=True)
        hidden = [weight]
        function = (
            (lambda x: (x * hidden[0]).sum().backward()) if hide else lambda x: (x * weight).sum().backward()
        )
        return function, lambda f, call: (f(torch.randn(6)), weight.grad)

    replayed(make)


def test_adam_with_the_check_for_gpus_that_lightning_chooses(monkeypatch):
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    replayed(training(optimizer_type=torch.optim.Adam))


def test_an_optimizer_whose_numbers_stay_the_same():
    replayed(training(optimizer_type=torch.optim.RMSprop))


def test_refuses_results_whose_backward_pass_never_comes():
    refused(lambda: on_noise(nn.Linear(6, 2)), "a result requires grad")


def test_refuses_history_from_outside():
    def make():
        weight = torch.randn(6, requires_grad=True)
        return lambda y: y.sin().sum().backward(), lambda f, call: (f(weight * call), weight.grad)

    refused(make, "it extends or runs the history")


def test_refuses_changing_an_argument():
    def drive(f, call):
        items = [torch.randn(6)]
        return f(items), items

    refused(lambda: (lambda items: items.append(items[0] * 2), drive), "it changes its argument `items`")


def test_objects_are_taken_but_not_built():
    class Box:
        def __init__(self, value):
            self.value = value

    boxes = [Box(torch.randn(6)) for _ in range(12)]
    replayed(lambda: (lambda box: box.value * 2, lambda f, call: f(boxes[call])), calls=12)
    refused(lambda: (lambda x: Box(x * 2), lambda f, call: f(torch.randn(6)).value), "it returns a Box")


def test_plain_arguments_are_guarded_by_type_and_value():
    fast = braze.compile(lambda x, value: x * (len(value) if isinstance(value, str) else value), mode=MODE)
    for value in (1, True, 1.0, 2, 2.5, "ab", "abc", 0.0, -0.0):
        for _ in range(7):
            x = torch.arange(1, 4) > 0
            got, want = fast(x, value), fast.__wrapped__(x, value)
            assert_same([got, got.signbit()], [want, want.signbit()])
    assert skipped_calls(fast) > 9


@pytest.mark.parametrize("draws", [False, True])
def test_refuses_seeding(draws):
    def function(x):
        torch.manual_seed(77)
        return x * (torch.rand(6) if draws else 2)

    refused(lambda: (function, lambda f, call: (f(torch.randn(6)), torch.rand(2))), "it ")
