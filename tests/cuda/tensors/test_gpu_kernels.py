"""Reductions, running sums and scatters at the sizes where their launches change, and with symbolic sizes."""

import pytest
import torch
from gpu_support import (
    IS_EMULATED,
    calls_of,
    counted,
    needs_gpu,
    only_emulated,
    randn,
    training,
    warmed,
    wholly_compiled,
)
from libraries import emulator
from small_steps import WITH_MOMENTUM, step_of
from support import lockstep, serve
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import braze

pytestmark = needs_gpu


@pytest.fixture(params=[False, True] if IS_EMULATED else [False])
def either_order(request):
    if IS_EMULATED:
        emulator.configure(runs_backward=request.param)


@pytest.mark.usefixtures("either_order")
@pytest.mark.parametrize("shape", [(70000, 1), (4099, 3), (3000, 64), (5, 8200), (33, 130)])
def test_reductions_and_running_sums_along_either_dim(shape):
    def function(x):
        x = (x * 2).round()
        return [
            (x.sum(dim), x.max(dim), x.cumsum(dim), (x / 4096 + 1).double().cumprod(dim)) for dim in (0, 1)
        ]

    wholly_compiled(calls_of(function, shape), calls=3)


@pytest.mark.usefixtures("either_order")
@pytest.mark.parametrize(("count", "rows"), [(70, 5), (3000, 2), (3000, 11), (2500, 4000)])
def test_long_scatters(count, rows):
    def function(x, ids):
        x, table = (x * 2).round(), x.new_zeros(rows, 6)
        each = (ids[:, None] + torch.arange(6, device="cuda")) % rows
        embedded = torch.ops.aten.embedding_dense_backward(x, ids, rows, 1, False)
        return table.index_add(0, ids, x), table.scatter_add(0, each, x), embedded

    def drive(compiled, call):
        return compiled(randn(count, 6), torch.randint(rows, (count,)).cuda())

    wholly_compiled(lambda: (function, drive), calls=3)


@only_emulated
@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: x.flatten().cumsum(0),
        lambda x, ids: x.cumsum(0),
        lambda x, ids: torch.zeros_like(x).index_add(0, ids, x),
    ],
)
def test_the_work_of_a_scan_or_scatter_is_in_proportion_and_shared(function):
    def accesses(rows):
        arguments = randn(rows, 4), torch.randint(rows, (rows,)).cuda()
        compiled = warmed(function, *arguments)
        return counted(lambda: compiled(*arguments), "access", "access of the busiest thread")

    (small, _), (large, busiest) = accesses(2000), accesses(32000)
    assert large < 1.25 * 16 * small and large < 16 * 4 * 32000 and busiest < 32000 / 10


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean():
    def function(x):
        return functional.batch_norm(x, None, None, training=True)

    x = randn(64, 8, 6, 6) / 8 + 1000
    assert_close(warmed(function, x)(x), function(x.double()).float(), rtol=0, atol=2e-3)


def test_one_program_serves_unseen_sizes(mode):
    convolve = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU()).cuda().requires_grad_(False)
    attend = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).cuda().eval().requires_grad_(False)

    def function(x):
        return attend(convolve(x).flatten(2).mT).cumsum(1).softmax(2).mean((0, 1))

    seen, unseen = (
        [(randn(batch, 3, height, width),) for batch, height, width in sizes]
        for sizes in (
            [(2, 9, 11), (3, 12, 8), (4, 15, 17), (5, 7, 13), (6, 10, 10), (2, 9, 11)],
            [(7, 8, 19), (2, 21, 6), (9, 11, 11)],
        )
    )
    fast = serve(function, seen, unseen * 6, most_graphs=2, mode=mode)
    assert braze.stats(fast)["fallback_ops"] == {}


def test_training_with_dropout_on_batches_of_any_size(mode):
    def model():
        layers = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(8 * 4 * 4, 5))

    def batch():
        size = int(torch.randint(2, 60, ()))
        return torch.randn(size, 3, 6, 6), torch.randint(5, (size,))

    stats = braze.stats(lockstep(training(model, batch, WITH_MOMENTUM, step_of), mode, calls=14))
    assert stats["graphs"] <= 2 and stats["compiled_calls"] >= 9 and stats["fallback_ops"] == {}
