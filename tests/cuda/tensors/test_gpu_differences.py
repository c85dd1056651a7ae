"""Where LibTorch's CUDA kernels answer otherwise than its CPU kernels.

The values follow from those kernels' code. A real GPU also holds eager to them.
"""

from math import inf, nan

import pytest
import torch
from gpu_support import IS_EMULATED, needs_gpu
from torch import bfloat16, float16, float32, float64
from torch.nn import functional
from torch.testing import assert_close

import braze

pytestmark = needs_gpu


def gradient_of(function):
    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)[0]

    return gradient


def on_gpu(number):
    return torch.full((), number, device="cuda")


def compiled_on(function, x):
    compiled = braze.compile(function)
    return compiled, [compiled(each) for each in (torch.ones_like(x), x, x)][-1]


@pytest.mark.parametrize(
    ("function", "dtype", "values", "expected"),
    [
        (lambda x: x.int(), float32, [3e9, -inf, nan, -2.7], [2**31 - 1, -(2**31), 0, -2]),
        (lambda x: x.int(), float64, [inf, nan], [2**31 - 1, -(2**31)]),
        (lambda x: x.long(), float16, [inf, nan], [2**63 - 1, -(2**63)]),
        (lambda x: x.short(), float32, [inf, 70000], [-1, 4464]),
        (lambda x: x * on_gpu(65536.0), float16, [0.25], [inf]),
        (lambda x: x / on_gpu(65536.0), float16, [64], [0]),
        (lambda x: torch.tensor(1e5) * x, float16, [0.125], [12500]),
        (lambda x: x - 0.999, bfloat16, [1], [0.001]),
        (lambda x: 1e5 - x, float16, [60000], [40000]),
        (lambda x: torch.zeros_like(x).add_(x, alpha=1e-8), float16, [50000], [5e-4]),
        (lambda x: x.pow(0.5), float16, [-inf], [nan]),
        (lambda x: x.logit(1e-8), float16, [0], [-18.42]),
        (lambda x: functional.threshold(x, 0.1, 5), bfloat16, [0.1], [5]),
        (gradient_of(functional.relu6), float32, [nan, 7], [1, 0]),
        (gradient_of(functional.softshrink), float32, [nan, 0], [1, 0]),
        (gradient_of(functional.elu), float32, [nan], [1]),
        (gradient_of(lambda x: x.logit(0.1)), float32, [nan, 0], [nan, 0]),
    ],
)
def test_values(function, dtype, values, expected):
    x = torch.tensor(values, dtype=dtype).cuda()
    compiled, got = compiled_on(function, x)
    assert (braze.stats(compiled)["compiled_calls"], braze.stats(compiled)["fallback_ops"]) == (2, {})
    for result in [got] if IS_EMULATED else [got, function(x)]:
        assert_close(result.cpu(), torch.tensor(expected, dtype=result.dtype), equal_nan=True)


def test_an_integer_quotient_by_zero_raises_nothing():
    """Its value is undefined, and an H100 does not give zero."""
    compiled, got = compiled_on(lambda x: x // (x - 7), torch.tensor([7, 9, 4], dtype=torch.int32).cuda())
    assert got[1:].tolist() == [4, -2] and braze.stats(compiled)["compiled_calls"] == 2


def upsampled(size):
    return gradient_of(lambda x: functional.interpolate(x[None, None], size))


@pytest.mark.parametrize(
    ("function", "dtype", "fallbacks"),
    [
        (lambda x: (x + 1).div(41, rounding_mode="trunc"), float32, ["aten::div"]),
        (upsampled(4), float32, ["aten::upsample_nearest1d_backward"]),
        (upsampled(56), float32, []),
        (gradient_of(lambda x: functional.mse_loss(x, x.detach() / 2)), float16, ["aten::mse_loss_backward"]),
        (
            lambda x: functional.nll_loss(x + 1, on_gpu(3), ignore_index=3),
            float32,
            ["aten::nll_loss_forward"],
        ),
    ],
)
def test_what_is_left_to_libtorch(function, dtype, fallbacks):
    x = torch.arange(28).to("cuda", dtype)
    compiled, got = compiled_on(function, x)
    assert (braze.stats(compiled)["compiled_calls"], list(braze.stats(compiled)["fallback_ops"])) == (
        2,
        fallbacks,
    )
    assert_close(got, function(x), equal_nan=True)
