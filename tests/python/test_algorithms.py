"""What only large tensors reach: Winograd's algorithm, bands, staged rows and split sums."""

import json
import os
import random
import re
from math import inf, nan

import pytest
import torch
from support import lockstep
from torch import nn
from torch.nn import functional

import braze


@pytest.fixture(autouse=True)
def profile(monkeypatch, two_threads):
    """The profile tells which algorithms ran. Bands depend on the number of threads."""
    monkeypatch.setenv("BRAZE_PROFILE", "1")


def uses_winograd(compiled):
    return sum(map(int, re.findall(r"(\d+) x conditional contraction", braze.explain(compiled))))


def has_band(compiled, op=""):
    return any("x band" in line and op in line for line in braze.explain(compiled).splitlines())


def with_gradients(function, *shapes, dtype=torch.float32):
    def run(*inputs):
        result = function(*inputs)
        return result, torch.autograd.grad(result, inputs, result.detach().cos() / 8)

    return lambda: (
        run,
        lambda f, call: f(*(torch.randn(s, dtype=dtype, requires_grad=True) for s in shapes)),
    )


@pytest.mark.parametrize(
    ("images", "channels", "outputs", "height", "width", "padding"),
    [(1, 64, 64, 28, 28, 1), (2, 50, 80, 19, 33, (0, 2)), (1, 128, 96, 14, 13, 1), (5, 64, 64, 15, 9, 3)],
)
def test_winograd_in_inference_rounds_little(images, channels, outputs, height, width, padding):
    layer = nn.Conv2d(channels, outputs, 3, padding=padding).requires_grad_(False)
    fast = braze.compile(layer)
    for _ in range(3):
        x = torch.randn(images, channels, height, width)
        exact = functional.conv2d(x.double(), layer.weight.double(), layer.bias.double(), padding=padding)
        assert (fast(x) - exact).norm() < 3e-6 * exact.norm()
    assert uses_winograd(fast)


@pytest.mark.parametrize("padding", [0, 1, 2])
def test_winograd_in_training_is_exact_on_whole_numbers(padding):
    def function(x, weight):
        y = functional.conv2d(x[:, :, 1:], weight, padding=padding)
        return y, *torch.autograd.grad(y, (x, weight), y.detach().clamp(-2, 2))

    fast = braze.compile(function)
    for _ in range(3):
        x, weight = (
            torch.randint(-2, 3, s).float().requires_grad_() for s in [(3, 128, 16, 13), (96, 128, 3, 3)]
        )
        assert all(map(torch.equal, fast(x, weight), function(x, weight)))
    assert uses_winograd(fast) == 3


def convolve_with_gradients(x, weight, gradient, padding):
    y = (functional.conv1d if x.dim() == 3 else functional.conv2d)(x, weight, padding=padding)
    return y, *torch.autograd.grad(y, (x, weight), gradient.expand_as(y))


@pytest.mark.parametrize(
    ("images", "channels", "outputs", "pixels", "taps", "padding"),
    [
        (64, 10, 20, (24, 24), (5, 5), 0),
        (32, 20, 30, (17, 15), (3, 5), (1, 3)),
        (32, 64, 64, (8, 8), (3, 3), 1),
        (3, 50, 80, (19, 33), (3, 3), (0, 2)),
        (2, 64, 96, (21, 18), (5, 3), (4, 0)),
        (6, 128, 128, (22, 9), (5, 1), (2, 0)),
        (8, 96, 64, (301,), (5,), 2),
    ],
)
def test_winograd_in_training_rounds_little(images, channels, outputs, pixels, taps, padding):
    fast = braze.compile(convolve_with_gradients)
    for call in range(3):
        x = torch.randn(images, channels, *pixels, requires_grad=True)
        weight = torch.randn(outputs, channels, *taps, requires_grad=True)
        gradient = torch.randn_like(convolve_with_gradients(x, weight, torch.ones(()), padding)[0])
        exact = convolve_with_gradients(x.double(), weight.double(), gradient.double(), padding)
        for got, want in zip(fast(x, weight, gradient, padding), exact, strict=True):
            # The first call is eager, which rounds worse.
            assert call == 0 or (got - want).norm() < 2e-6 * want.norm()
    assert uses_winograd(fast) >= 2


def test_winograd_takes_gradients_that_are_slices_or_broadcast():
    def function(x, weight, gradient):
        parts = gradient[:, :64, :15, 1:16], gradient[:, 64:, 2:, 2:], gradient[:, :64, :1, :1]
        return [convolve_with_gradients(x, weight, part, 1) for part in parts]

    fast = braze.compile(function)
    for _ in range(3):
        shapes = (8, 64, 15, 15), (64, 64, 3, 3), (8, 128, 17, 17)
        inputs = [torch.randint(-2, 3, shape).float().requires_grad_() for shape in shapes]
        torch.testing.assert_close(fast(*inputs), function(*inputs), rtol=0, atol=0)
    assert uses_winograd(fast)


@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize(("channels", "outputs", "taps"), [(64, 64, 3), (12, 20, 5)])
def test_winograd_in_training_does_not_spread_what_is_not_finite(value, channels, outputs, taps):
    def drive(f, call):
        x, gradient = torch.rand(32, channels, 16, 16) + 1, torch.rand(32, outputs, 16, 16) + 1
        if call in (2, 3):
            (x, gradient)[call % 2][5, 7, 8, 9] = value
        weight = torch.rand(outputs, channels, taps, taps).add(1).requires_grad_()
        return f(x.requires_grad_(), weight, gradient, taps // 2)

    assert uses_winograd(lockstep(lambda: (convolve_with_gradients, drive), calls=5)) == 3


@pytest.mark.parametrize(("channels", "outputs", "taps"), [(64, 64, 3), (12, 20, 5)])
def test_windows_of_zeros_give_zeros_in_training(channels, outputs, taps):
    fast = braze.compile(convolve_with_gradients)
    for _ in range(3):
        x = (torch.randn(32, channels, 20, 20) * (torch.rand(32, 1, 20, 20) < 0.05)).requires_grad_()
        weight = torch.randn(outputs, channels, taps, taps, requires_grad=True)
        inputs = x, weight, torch.randn(32, outputs, 21 - taps, 21 - taps), 0
        want = functional.avg_pool2d(x.abs().sum(1, keepdim=True), taps, 1) == 0
        assert torch.equal((fast(*inputs)[0] == 0).all(1, keepdim=True), want)
    assert uses_winograd(fast) == 3


def test_pooling_sends_gradients_to_the_first_of_equal_windows():
    def function(x, weight):
        y = functional.max_pool2d(functional.conv2d(x, weight), 2)
        return torch.autograd.grad(y, (x, weight), torch.ones_like(y) / 64)

    def drive(f, call):
        x = torch.randn(8, 64, 1, 1).repeat(1, 1, 18, 18)
        return f(x.requires_grad_(), torch.randn(64, 64, 3, 3, requires_grad=True))

    lockstep(lambda: (function, drive), calls=3)


def test_equal_windows_stay_tied_in_training():
    layer = nn.Conv2d(128, 96, 3)
    fast = braze.compile(layer)
    for _ in range(3):
        y = fast(torch.randn(3, 128, 1, 1).repeat(1, 1, 16, 14))
        assert (y == y[:, :, :1, :1]).all()
    assert braze.stats(fast)["compiled_calls"] == 2


@pytest.mark.parametrize("value", [nan, inf, -inf, 3e38])
@pytest.mark.parametrize("padding", [0, 1])
def test_winograd_does_not_spread_what_is_not_finite(value, padding):
    def make():
        layer = nn.Conv2d(64, 64, 3, padding=padding).requires_grad_(False)

        def drive(f, call):
            x = torch.randn(1, 64, 26, 26)
            if call >= 2 and call != 4:
                x[0, 7, call % 2 * 25, 5 * call] = value
            return f(x)

        return layer, drive

    assert uses_winograd(lockstep(make, calls=6))


def test_narrow_layers_run_block_by_block():
    def perceptron(x, *weights):
        for weight in weights:
            x = (x @ weight / 8).tanh()
        return x

    shapes = (6000, 24), (24, 64), (64, 50), (50, 3)
    assert has_band(lockstep(with_gradients(perceptron, *shapes, dtype=torch.float64), calls=3), "mm")


STEPS = [
    lambda x, w: x.softmax(-1),
    lambda x, w: x.softmax(1),
    lambda x, w: functional.layer_norm(x, x.shape[-1:]),
    lambda x, w: x @ w / 8,
    lambda x, w: x @ x.mT @ x / 500,
    lambda x, w: x - x.mean(0),
    lambda x, w: x.mT.contiguous(),
    lambda x, w: x + x.roll(1, 0),
    lambda x, w: x * x.flip(1).sum(-1, keepdim=True).cos(),
    lambda x, w: x.clone().add_(x.amax((1, 2), keepdim=True)).tril(),
    lambda x, w: torch.cat([x[1:].sin(), x[:1]]),
]


def test_random_chains():
    banded = 0
    for seed in range(12):
        steps = random.Random(seed).choices(STEPS, k=5)

        def chain(x, w, steps=steps):
            for step in steps:
                x = step(x, w)
            return x * w

        banded += has_band(
            lockstep(with_gradients(chain, (36, 64, 64), (64, 64), dtype=torch.float64), calls=3)
        )
    assert banded >= 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("rows", "columns", "terms"), [(257, 300, 700), (130, 70, 4000), (40, 33, 2503)])
def test_weight_gradients_are_exact_on_whole_numbers(dtype, rows, columns, terms):
    fast = braze.compile(lambda a, b: a.t() @ b)
    for _ in range(3):
        a, b = (torch.randint(-2, 3, (terms, size)).to(dtype) for size in (rows, columns))
        assert torch.equal(fast(a, b), a.t() @ b)
    assert braze.stats(fast)["compiled_calls"] == 2


def test_steps_that_overlap_give_the_same_bits_whichever_thread_lags(monkeypatch, tmp_path):
    monkeypatch.delenv("BRAZE_PROFILE")
    # More threads than cores fall behind each other by whole steps.
    torch.set_num_threads(2 * os.cpu_count() + 3)
    blocks = [nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(3)]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(16 * 16 * 16, 64))

    def gradients(x):
        return torch.autograd.grad(model(x).square().mean(), list(model.parameters()))

    fast, x = braze.compile(gradients), torch.randn(8, 16, 16, 16)
    results = [fast(x) for _ in range(40)]
    assert braze.stats(fast)["compiled_calls"] >= 37
    torch.testing.assert_close(results[3], gradients(x), atol=1e-4, rtol=1e-3)
    for result in results[4:]:
        torch.testing.assert_close(result, results[3], atol=0, rtol=0)
    braze.profile(gradients, (x,), calls=1).save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any(
        event["args"]["free_steps"] and event["args"]["tasks"] > 1 for event in events if "args" in event
    )


def test_a_softmax_over_the_channels_does_not_count_as_pooling():
    def function(x, weight):
        return functional.conv2d(x, weight / 24, padding=1).log_softmax(1)

    def uses(function):
        return uses_winograd(lockstep(with_gradients(function, (8, 64, 16, 16), (64, 64, 3, 3)), calls=3))

    assert uses(function) == uses(lambda x, weight: functional.max_pool2d(function(x, weight), 2)) + 1
