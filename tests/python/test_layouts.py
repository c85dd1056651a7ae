"""Ops between convolutions, which should keep the channels last, and convolutions with few outputs."""

import random
import re
from math import inf, nan

import pytest
import torch
from support import lockstep, serve
from torch import nn, randn
from torch.nn import functional

import braze


def with_gradients(function, *shapes, dtype=torch.float64):
    def run(*inputs):
        result = function(*inputs)
        return result, torch.autograd.grad(result, inputs, result.detach().cos(), allow_unused=True)

    return lambda: (run, lambda f, call: f(*(randn(s, dtype=dtype, requires_grad=True) for s in shapes)))


def swap_halves(x):
    return torch.cat(x.chunk(2, 1)[::-1], 1)


LINKS = [
    lambda x: torch.cat([x[:, 3:], x[:, :3].tanh()], 1),
    lambda x: torch.cat([x, x * 2], 0),
    lambda x: torch.cat([x.sin(), x[:, :, 1:]], 2),
    lambda x: torch.stack([x, -x], 4).flatten(3),
    lambda x: torch.cat([x, torch.ones(x.shape, dtype=x.dtype)], 1)[:, 8:24],
    swap_halves,
    lambda x: x.roll((1, -2), (1, 3)),
    lambda x: functional.channel_shuffle(x, 4),
    lambda x: functional.pixel_shuffle(x, 2).repeat(1, 4, 1, 1),
    lambda x: functional.group_norm(x, 4),
    lambda x: functional.instance_norm(x),
    lambda x: x.flatten(2).softmax(2).view_as(x),
    lambda x: x.flatten(1).cumsum(1).view_as(x) / 16,
    lambda x: functional.pad(x, (1, 2, 0, 1)),
    lambda x: functional.pad(x, (1, 2, 2, 0), mode="reflect"),
    lambda x: functional.interpolate(x, scale_factor=(2, 1)),
    lambda x: functional.interpolate(x, scale_factor=2, mode="nearest-exact"),
    lambda x: functional.interpolate(x, size=(7, 9), mode="bilinear"),
    lambda x: functional.adaptive_avg_pool2d(x, (5, 3)),
]


@pytest.mark.parametrize("seed", range(30))
def test_ops_between_convolutions(seed):
    rng = random.Random(seed)
    links = [LINKS[seed % len(LINKS)], *rng.sample(LINKS, rng.randrange(3))]
    outputs = rng.choice([2, 3, 16])

    def function(x, first, second):
        x = functional.conv2d(x, first / 8, padding=1)
        for link in links:
            x = link(x)
        return functional.conv2d(x, second / 8, padding=1)

    images = (rng.choice([1, 2, 5]), 8, rng.randint(3, 7), rng.randint(3, 7))
    lockstep(with_gradients(function, images, (16, 8, 3, 3), (outputs, 16, 3, 3)), calls=3)


@pytest.mark.parametrize("link", [LINKS[0], LINKS[9], LINKS[10], LINKS[14], LINKS[16]])
def test_those_ops_with_changing_sizes(link):
    first, second = (nn.Conv2d(16, outputs, 3, padding=1).requires_grad_(False) for outputs in (16, 3))
    calls = [
        (randn(n, 16, h, w),) for n, h, w in [(2, 8, 11), (3, 13, 7), (5, 9, 17), (4, 19, 6), (6, 10, 12)]
    ]
    serve(lambda x: second(link(first(x))), calls, [(randn(7, 16, 5, 23),), (randn(2, 16, 21, 4),)], 2)


@pytest.mark.parametrize("link", [swap_halves, LINKS[9], LINKS[10], LINKS[16]])
def test_nothing_is_transposed_between_convolutions(link, monkeypatch, tmp_path):
    monkeypatch.setenv("BRAZE_DUMP", str(tmp_path))
    monkeypatch.setenv("BRAZE_CACHE_MB", "0")
    layer = nn.Conv2d(32, 32, 1).requires_grad_(False)
    lockstep(lambda: (lambda x: layer(link(layer(x))), lambda f, call: f(randn(4, 32, 10, 10))), calls=3)
    (text,) = (path.read_text() for path in tmp_path.rglob("*-plan-memory.mlir"))
    # Only the result is stored with the pixels of a row side by side.
    assert len(re.findall(r"braze.write .*, 1\] : tensor<4x32x\d+x", text)) == 1


@pytest.mark.parametrize("outputs", [2, 3, 5])
@pytest.mark.parametrize(
    ("images", "channels", "options"),
    [(1, 32, {"padding": 1}), (6, 20, {"padding": 2, "dilation": 2}), (4, 9, {"padding": 1, "stride": 2})],
)
def test_a_convolution_with_few_outputs(outputs, images, channels, options):
    def function(x, weight, back):
        y = functional.conv2d(x, weight / 8, **options)
        return y + functional.conv_transpose2d(x, back / 8, **options).mean()

    shapes = (images, channels, 13, 18), (outputs, channels, 3, 3), (channels, outputs, 3, 3)
    lockstep(with_gradients(function, *shapes), calls=3)


@pytest.mark.parametrize("shape", [(3, 12), (2, 12, 7), (1, 12, 3, 4, 5)])
def test_group_norm_of_any_rank_keeps_the_variance_beside_a_large_mean(shape):
    lockstep(with_gradients(lambda x, w, b: functional.group_norm(x + 1e4, 3, w, b), shape, 12, 12), calls=3)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
@pytest.mark.parametrize("images", [(2, 3, 5, 7), (1, 19, 1, 4)])
def test_grid_sample(align_corners, padding_mode, images):
    def run(x, grid):
        y = functional.grid_sample(x, grid, padding_mode=padding_mode, align_corners=align_corners)
        return y, torch.autograd.grad(y, (x, grid), torch.ones_like(y).cumsum(1))

    fast = braze.compile(run)
    for _ in range(3):
        grid = randn(images[0], 6, 9, 2)
        grid[0, 0, :, 0] = grid[0, 1, :, 1] = torch.tensor([-1, 1, 0, nan, inf, -inf, 1e30, -3, 3])
        if padding_mode == "border":  # LibTorch's own backward pass can crash there on what is not finite.
            grid.nan_to_num_(0.5, 1e9, -1e9)
        inputs = randn(images, requires_grad=True), grid.requires_grad_()
        torch.testing.assert_close(fast(*inputs), run(*inputs), equal_nan=True, atol=1e-4, rtol=1e-5)
    assert braze.stats(fast)["compiled_calls"]
    assert not braze.stats(fast)["fallback_ops"]
