"""A model that is compiled alone is replayed in training, as one autograd node."""

import copy

import pytest
import torch
from support import assert_same, lockstep, skipped_calls, small_batch, small_net, state_of, training_step
from torch import nn

import braze


def pair(model, *inputs):
    """The model, and a compiled copy that is being replayed."""
    fast = braze.compile(copy.deepcopy(model), mode="reduce-overhead")
    for each in (model, fast):
        torch.manual_seed(0)
        for call in range(14):
            each(*(x.detach().clone().requires_grad_(x.requires_grad) for x in inputs)).sum().backward()
            if call > 6:
                each.zero_grad()
    assert skipped_calls(fast) > 0, braze.explain(fast)
    return model, fast


def agree(models, use, *, is_replayed=True):
    outcomes, skips = [], skipped_calls(models[1])
    for model in models:
        torch.manual_seed(1)
        outcomes.append([use(model), state_of(model), torch.rand(1)])
    assert_same(outcomes[1], outcomes[0])
    assert (skipped_calls(models[1]) > skips) == is_replayed


def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4), nn.Sigmoid()).double()


X = torch.linspace(-1, 1, 12, dtype=torch.float64).view(3, 4)


def test_training():
    def make():
        model = small_net(dropout=0.2).double()
        optimizer = torch.optim.Adam(model.parameters())

        def drive(forward, call):
            x, y = small_batch()
            return training_step(forward, optimizer)(x.double(), y), state_of(model, optimizer)

        return model, drive

    fast = lockstep(make, "reduce-overhead", calls=20)
    assert skipped_calls(fast) >= 12, braze.explain(fast)
    fast.zero_grad()
    assert fast(small_batch()[0].double()).grad_fn.name() == "BrazeReplayBackward"


def test_calls_in_a_chain_share_their_parameters():
    def use(model):
        x = start = X.clone().requires_grad_()
        for _ in range(5):
            x = model(x * 2)
        x.square().sum().backward()
        return x, start.grad

    models = pair(mlp(), X.clone().requires_grad_())
    for _ in range(3):
        agree(models, use)
    assert use(models[1])[0].grad_fn.name() == "BrazeReplayBackward"


def test_retained_graphs_and_gradients_of_other_layouts():
    def use(model):
        y = model(X)
        y.backward(torch.randn(4, 3).double().t(), retain_graph=True)
        (bias,) = torch.autograd.grad(y.sum(), model[0].bias, retain_graph=True)
        y[1].sum().backward()
        with pytest.raises(RuntimeError, match="a second time"):
            y.sum().backward()
        return bias

    agree(pair(mlp(), X), use)


def test_a_second_derivative_that_comes_late():
    def use(model):
        x = X.clone().requires_grad_()
        y = model(x)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        (slope.square().sum() + y.sum()).backward()
        return x.grad

    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.3), mlp()).double()
    models = pair(model, X.clone().requires_grad_())
    for call in range(6):
        agree(models, use, is_replayed=call == 0)
    assert "second derivative" in braze.explain(models[1])


def test_a_second_derivative_of_a_model_that_has_changed_is_refused():
    fast = pair(nn.Sequential(nn.Dropout(), mlp()), X)[1]
    y = fast(X)
    fast.eval()
    with pytest.raises(RuntimeError, match="default mode"):
        torch.autograd.grad(y.sum(), list(fast.parameters()), create_graph=True)


@pytest.mark.parametrize("target", ["weight", "input", "result"])
def test_a_change_of_what_was_saved_raises(target):
    for model in pair(mlp(), X):
        x = X.clone()
        y = model(x)
        assert (y.grad_fn.name() == "BrazeReplayBackward") == (type(model) is not nn.Sequential)
        with torch.no_grad():
            {"weight": model[2].weight, "input": x, "result": y}[target].add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_hooks_that_come_late():
    def use(model):
        seen = []
        model[0].weight.register_hook(lambda gradient: gradient * 2)
        model[1].register_full_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0]))
        for _ in range(6):
            model(X).sum().backward()
        return seen

    agree(pair(mlp(), X), use, is_replayed=False)


def test_inside_another_compiled_function():
    def use(model):
        finish = braze.compile(lambda y: y.sin().sum().backward(), mode="reduce-overhead")
        for _ in range(8):
            finish(model(X))

    agree(pair(mlp(), X), use)


class Doubling(torch.autograd.Function):
    factor = 2

    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * Doubling.factor


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (Doubling.apply, "autograd Function"),
        (lambda y: (y, y * 2), "several of"),
        (lambda y: (m := y > 0.5, y * m), "another of its results"),
    ],
)
def test_what_keeps_its_own_history(function, reason):
    model = mlp()
    fast = braze.compile(lambda x: function(model(x)), mode="reduce-overhead")
    for _ in range(8):
        fast(X)[-1].sum().backward()
    assert skipped_calls(fast) == 0 and reason in braze.explain(fast)
