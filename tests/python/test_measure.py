"""braze.compare, braze.profile and torch.profiler. No test depends on how long anything takes."""

import copy
import json

import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close

import braze


@pytest.fixture
def training():
    model = nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.Dropout(0.2), nn.Linear(64, 16))
    optimizer = optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    before = copy.deepcopy(model.state_dict())
    yield step, optimizer
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not optimizer.state and optimizer.param_groups[0]["lr"] == 1e-3


def test_each_mode_starts_from_the_same_state(training, monkeypatch):
    monkeypatch.setenv("BRAZE_TUNE_SECONDS", "0")
    report = braze.compare(training[0], torch.randn(48, 32), rounds=2)
    assert list(report["modes"]) == ["default", "reduce-overhead", "max-autotune"]
    assert 0.1 < report["largest_result"] < 10
    for name, mode in report["modes"].items():
        assert mode["compiled_calls"] > 0 and mode["compile_seconds"] > 0
        assert mode["largest_difference"] < 1e-6
        assert mode["speedup"]["lowest"] <= mode["speedup"]["median"] <= mode["speedup"]["highest"]
        assert (mode["break_even_calls"] is None) == (mode["speedup"]["median"] <= 1)
        assert name in str(report)


def test_a_scheduler_is_put_back(training):
    step, optimizer = training
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    braze.compare(lambda x: (step(x), scheduler.step()), torch.randn(48, 32), modes="default", rounds=1)
    assert scheduler.last_epoch == 0


def test_a_difference_shows():
    calls = []

    def drifting(x):
        calls.append(None)
        return x * 2 + float(len(calls) > 3), x.log()

    report = braze.compare(drifting, torch.tensor([-1.0, 0.0, 3.0]), modes=["default"], rounds=1)
    assert (report["modes"]["default"]["largest_difference"], report["largest_result"]) == (1, 6)


def test_profile_of_a_step(training, mode, tmp_path):
    profile = braze.profile(training[0], torch.randn(48, 32), mode=mode, calls=3)
    parts = {part: profile[f"{part}_seconds"] for part in ("forward", "backward", "optimizer", "host")}
    assert min(parts.values()) > 0 and sum(parts.values()) == pytest.approx(profile["seconds"])
    matmuls = [kernel for kernel in profile["kernels"] if "contraction" in kernel["name"]]
    assert sorted(kernel["part"] for kernel in matmuls) == ["backward"] * 3 + ["forward"] * 2
    first = next(kernel for kernel in matmuls if kernel["name"] == "contraction [48x64x32]")
    assert (first["ops"], first["calls"]) == (["aten::addmm"], 1)
    assert first["flops"] == 2 * 48 * 64 * 32 + 48 * 64
    assert first["bytes"] == 4 * (48 * 32 + 32 * 64 + 64 + 48 * 64)
    assert "GFLOP/s" in str(profile)

    profile.save_trace(tmp_path / "trace é.json")
    events = json.loads((tmp_path / "trace é.json").read_text())["traceEvents"]
    calls = [event for event in events if event["cat"] == "host"]
    assert len(calls) == 3 and len(events) == 3 + 3 * sum(kernel["calls"] for kernel in profile["kernels"])
    for event in events:
        assert any(c["ts"] <= event["ts"] and event["ts"] + event["dur"] <= c["ts"] + c["dur"] for c in calls)


def test_a_fallback_is_a_row():
    profile = braze.profile(lambda x: (x * 2).sort()[0], torch.randn(50), calls=1)
    assert {k["name"]: k["ops"] for k in profile["kernels"]} == {
        "elementwise [50]": ["aten::mul"],
        "call": ["aten::sort"],
    }


def test_kernels_appear_in_torch_profiler(mode):
    fast, x = braze.compile(nn.Sequential(nn.Linear(32, 64), nn.ReLU()), mode), torch.randn(48, 32)
    with torch.no_grad():
        for _ in range(5):
            fast(x)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            fast(x)
            fast(x)
    counts = {event.key: event.count for event in profiler.key_averages() if event.key.startswith("braze::")}
    assert counts == {"braze::contraction [48x64x32] of addmm, relu": 2}


def test_bad_arguments():
    with pytest.raises(ValueError, match="not a mode"):
        braze.compare(torch.neg, torch.ones(2), modes=["fast"])
    with pytest.raises(ValueError, match="at least one call"):
        braze.profile(torch.neg, torch.ones(2), calls=0)
    with pytest.raises(RuntimeError, match="inside a compiled function"):
        braze.compile(lambda x: braze.profile(torch.neg, x))(torch.ones(2))
