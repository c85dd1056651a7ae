import pytest
import torch
from support import lockstep, small_batch, small_net, state_of
from torch import nn
from torch.nn import functional as F

import braze

HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
aten = torch.ops.aten


def run_compiled(function, *args):
    fast = braze.compile(function, fullgraph=True)
    result = [fast(*args) for _ in range(2)][-1]
    assert (braze.stats(fast)["compiled_calls"], braze.stats(fast)["fallback_ops"]) == (1, {})
    return result


def assert_identical(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.signbit() & ~got.isnan(), want.signbit() & ~want.isnan())


@HALVES
def test_conversions_are_exact_for_every_value(dtype):
    values = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).clone()
    assert_identical(run_compiled(lambda x: x.float(), values), values.float())
    # Each value, the ties to its neighbours, and the floats next to those.
    ordered = values.double().sort().values
    ties = ((ordered[1:] + ordered[:-1]) / 2).float()
    wide = torch.cat(
        [
            values.float(),
            ties,
            ties.nextafter(ties * 2),
            ties.nextafter(ties * 0),
            torch.tensor([3.4e38, 65520]),
        ]
    )
    assert_identical(run_compiled(lambda x: x.to(dtype), wide), wide.to(dtype))


@HALVES
def test_scalars_round_where_eager_rounds_them(dtype):
    def function(a, b, scale):
        return [
            *(a + 0.1, 0.1 - a, a * 0.1, a / 0.3, a * 1e-3 * 70000.0, a * scale, scale * a, a / scale),
            *(a.add(b, alpha=0.1), a.addcmul(a, b, value=0.1), a.lerp(b, 0.1), a + (b * 300).long()),
            *(
                a > 0.1,
                a == 0.1,
                a.clamp(-0.1, 0.1),
                F.leaky_relu(a, 0.1),
                (a * b + a) * b,
                a.t().contiguous(),
            ),
            *(aten.threshold_backward(b, a, 0.1), aten.hardtanh_backward(b, a, -0.1, 0.1)),
        ]

    args = torch.randn(48, 64).to(dtype), torch.randn(48, 64).to(dtype), torch.tensor(0.3)
    args[0][0, :2] = torch.tensor([0.1, -0.1])
    for got, want in zip(run_compiled(function, *args), function(*args), strict=True):
        assert_identical(got, want)


@HALVES
def test_sums_accumulate_in_float32(dtype):
    def function(x):
        return x.sum(1), x @ x.t(), F.conv1d(x.view(4, 64, 64), x.view(4, 64, 64))

    for result in run_compiled(function, torch.ones(4, 4096, dtype=dtype)):
        assert result.dtype == dtype
        assert (result == 4096).all()


@HALVES
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_autocast_training(dtype, memory_format, mode):
    def make():
        model = small_net().to(memory_format=memory_format)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

        def step(x, y):
            optimizer.zero_grad()
            with torch.autocast("cpu", dtype):
                scores = model(x)
                loss = F.cross_entropy(scores, y)
            loss.backward()
            optimizer.step()
            return scores.detach(), loss.detach().to(dtype)

        def drive(step, call):
            x, y = small_batch(16)
            results = step(x.to(memory_format=memory_format), y)
            # They are float32, but only as exact as the type that they were computed in.
            return results, [t.detach().to(dtype) for p in model.parameters() for t in (p, p.grad)]

        return step, drive

    assert braze.stats(lockstep(make, mode, calls=7, fullgraph=True))["fallback_ops"] == {}


@pytest.mark.parametrize("whole", [False, True])
def test_grad_scaler_skips_the_step_after_an_overflow(whole, mode):
    def make():
        model = nn.Linear(8, 3)
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
        scaler = torch.amp.GradScaler("cpu", init_scale=256.0, growth_interval=3)

        def step(x, forward=model):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = forward(x).float().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

        def drive(f, call):
            before, overflows = model.weight.detach().clone(), call in (6, 9)
            x = torch.randint(1, 9, (4, 8)) * (5000.0 if overflows else 1.0)
            f(x) if whole else step(x, f)
            assert torch.equal(before, model.weight) == overflows
            return scaler.state_dict(), state_of(model, optimizer)

        return step if whole else model, drive

    assert braze.stats(lockstep(make, mode))["fallback_ops"] == {}
