"""Weights are packed once for inference, and again however they change."""

import copy
import ctypes
import threading

import pytest
import torch
from support import assert_same, lockstep, training_step
from torch import nn

import braze


def network():
    layers = [nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, groups=32)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 6 * 6, 20)).eval()


def images():
    return torch.randn(4, 16, 8, 8)


def prepares(compiled):
    return "of prepared weights" in braze.explain(compiled)


def through_pointer(tensor):
    """The memory of the tensor, without anything that tells LibTorch of it."""
    floats = (ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr())
    return torch.frombuffer(floats, dtype=torch.float32)


def run_in_training_mode(model):
    model.train()(images() + 3)
    model.eval()


def clone_lazily_and_write(model):
    clone = torch._lazy_clone(model[0].weight)
    before = clone.clone()
    model[0].weight.neg_()
    assert torch.equal(clone, before)


CHANGES = {
    "in place": lambda m: m[0].weight[5, 3, 1, 1].add_(9),
    "data": lambda m: m[5].weight.data[7, 501].add_(9),
    "new data": lambda m: setattr(m[5].weight, "data", torch.randn(20, 1152) / 30),
    "new parameter": lambda m: setattr(m[3], "weight", nn.Parameter(torch.randn(32, 1, 3, 3))),
    "state dict": lambda m: m.load_state_dict(network().state_dict()),
    "numpy": lambda m: m[5].weight.detach().numpy()[7].__setitem__(501, torch.randn(()).item()),
    "pointer": lambda m: through_pointer(m[5].weight)[8565].add_(9),
    "storage": lambda m: m[0].weight.untyped_storage().copy_(network()[0].weight.untyped_storage()),
    "shared memory": lambda m: m.share_memory()[5].weight[7, 501].add_(9),
    "random": lambda m: m[5].weight[7, 501:504].normal_(),
    "statistics": run_in_training_mode,
    "lazy clone": clone_lazily_and_write,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls(mode, change):
    def make():
        model = network()

        @torch.no_grad()
        def drive(f, call):
            if call in (5, 9, 10):
                CHANGES[change](model)
            return f(images())

        return model, drive

    assert prepares(lockstep(make, mode))


@pytest.mark.parametrize("alias", [lambda t: torch.from_numpy(t.numpy()), torch.from_dlpack, through_pointer])
def test_a_change_through_an_alias_from_before_the_first_call(mode, alias):
    def make():
        model = network()
        large, small = alias(model[5].weight.detach()), alias(model[3].weight.detach())

        @torch.no_grad()
        def drive(f, call):
            if call == 5:
                large.mul_(2)
            if call == 9:
                small.view(-1)[101] = 9
            return f(images())

        return model, drive

    assert prepares(lockstep(make, mode))


def test_an_input_that_is_refilled_through_a_pointer(mode):
    def make():
        weight, x = torch.randn(40, 300), torch.zeros(300, 50)
        pointer = through_pointer(x)

        def drive(f, call):
            pointer[1001 + call] = call // 5
            return f(x)

        return lambda x: (weight @ x, (x[20].exp() + 1).expand(9, -1) * weight[:9, :50]), drive

    lockstep(make, mode)


def test_a_change_by_another_compiled_function(mode):
    model = network()
    train = braze.compile(training_step(model, torch.optim.SGD(model.parameters(), lr=0.01)), mode=mode)
    fast = braze.compile(model, mode=mode)
    for call in range(14):
        if call > 2:
            train(images(), torch.randint(20, (4,)))
        with torch.no_grad():
            x = images()
            assert_same(fast(x), copy.deepcopy(model)(x))
    assert prepares(fast)
    assert not prepares(train)


def test_other_weights_on_the_same_storage(mode):
    def make():
        stack = torch.randn(2, 40, 24)
        return torch.mm, lambda f, call: f(torch.randn(30, 40), stack[call // 5 % 2])

    assert prepares(lockstep(make, mode))


def test_weights_in_training_are_not_kept():
    model = network()
    fast = braze.compile(model)
    for _ in range(3):
        fast(images()).sum().backward()
    assert braze.stats(fast)["graphs"] == 2
    assert not prepares(fast)


def test_the_results_of_an_input_that_repeats_are_not_kept(monkeypatch):
    monkeypatch.setenv("BRAZE_PROFILE", "1")
    fast, x = braze.compile(network()), images()
    with torch.no_grad():
        for _ in range(3):
            fast(x)
    assert "x contraction [4x20x1152] of addmm" in braze.explain(fast)


def test_threads_with_different_weights():
    fast, weights = braze.compile(torch.mm), [torch.randn(64, 48) for _ in range(4)]
    for _ in range(3):
        fast(torch.randn(50, 64), weights[0])
    right = []

    def work(weight):
        for _ in range(150):
            x = torch.randn(50, 64)
            right.append(torch.allclose(fast(x, weight), x @ weight, atol=1e-4))

    threads = [threading.Thread(target=work, args=(weight,)) for weight in weights]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert prepares(fast)
    assert right == [True] * 600
