"""Work on parts of tensors: rows that nobody sees, gradients of slices, and columns that take turns."""

import random

import pytest
import torch
from support import lockstep, serve
from torch import nn, randn

import braze


def flops_of(function, x):
    return sum(kernel["flops"] for kernel in braze.profile(function, (x,), calls=1)["kernels"])


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(32, 96)
        self.rest = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 32))
        self.requires_grad_(False)

    def forward(self, x, causal=False):
        heads = self.project(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=causal)
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.rest(x)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(("token", "causal"), [(0, False), (-1, True), (17, True)])
def test_only_the_token_that_is_used_goes_through_the_last_layer(batch, token, causal):
    layer = Layer()

    def one(x):
        return layer(x, causal)[:, token] * 2

    lockstep(lambda: (one, lambda f, call: f(randn(batch, 50, 32))), calls=3)
    x = randn(batch, 50, 32)
    assert flops_of(one, x) < flops_of(layer, x) / 3


def test_the_last_token_of_any_length():
    layer = Layer()
    calls = [(randn(batch, length, 32),) for batch, length in [(2, 20), (3, 31), (5, 45), (4, 57), (6, 23)]]
    serve(lambda x: layer(x, True)[:, -1] * 2, calls, [(randn(2, 2, 32),), (randn(7, 130, 32),)], 2)


STEPS = [
    lambda x, w: x.softmax(-1),
    lambda x, w: x.softmax(1),
    lambda x, w: x @ w,
    lambda x, w: x + x.sum(0),
    lambda x, w: x.mT.contiguous(),
    lambda x, w: (x.flatten(0, 1) @ w).view_as(x),
    lambda x, w: x.flip(1).tril(),
    lambda x, w: nn.functional.conv1d(x, w.unsqueeze(2).repeat(1, 1, 3), padding=1),
    lambda x, w: x.clone().add_(w[0]).tanh(),
]


def random_index(pick):
    def of(size):
        first = pick.randrange(size)
        return pick.choice([slice(None), first, slice(first, first + 3), slice(first % 3, None, 3)])

    return of(6), of(12), of(12)


@pytest.mark.parametrize("trains", [False, True])
def test_random_slices_of_random_chains(trains):
    for seed in range(25):
        pick = random.Random(seed)
        steps, indices = pick.choices(STEPS, k=3), [random_index(pick) for _ in range(pick.randint(1, 3))]

        def chain(x, w, steps=steps, indices=indices):
            y = x
            for step in steps:
                y = step(y, w)
            parts = [y[index].sin() for index in indices]
            return parts, trains and torch.autograd.grad(sum(part.sum() for part in parts), x)

        def drive(f, call):
            return f(randn(6, 12, 12, dtype=torch.float64, requires_grad=trains), randn(12, 12).double())

        lockstep(lambda chain=chain: (chain, drive), calls=3)


def test_a_step_of_a_recurrent_layer_takes_few_kernels():
    def make():
        layer = nn.LSTM(8, 32)

        def step(x):
            y = layer(x)[0]
            return y, torch.autograd.grad(y.square().sum(), list(layer.parameters()))

        return step, lambda f, call: f(randn(40, 16, 8))

    assert braze.stats(lockstep(make, calls=3))["kernels"] < 4 * 40


@pytest.mark.parametrize(("first", "last"), [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)])
def test_a_number_is_put_where_a_mask_of_some_dims_says(first, last):
    def function(x, mask):
        y = x.sin()
        y[(slice(None),) * first + (mask,)] = -torch.inf
        return y, torch.autograd.grad(y.exp().sum(), x)

    def arguments(*shape):
        return randn(shape, requires_grad=True), randn(shape[first:last]) > 0

    seen = [arguments(6, 6, 6)] * 3 + [arguments(3 + n, 20 - n, 30 + 2 * n) for n in range(6)]
    fast = serve(function, seen, [arguments(7, 12, 33), arguments(11, 5, 9)], most_graphs=3)
    assert not braze.stats(fast)["fallback_ops"]
    with pytest.raises(IndexError):
        fast(randn(7, 12, 33, requires_grad=True), arguments(8, 13, 34)[1])
