"""max-autotune. Which choices win depends on timing, so nothing here asserts that."""

import pytest
import torch
from launch import python
from support import lockstep, state_of, training_step
from torch import nn

import braze


def make_step():
    layers = [nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.Tanh(), nn.Dropout(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(32 * 12 * 12, 40))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.5)

    def drive(f, call):
        return f(torch.randn(16, 16, 12, 12), torch.randint(40, (16,))), state_of(model, optimizer)

    return training_step(model, optimizer), drive


def test_trial_runs_leave_no_trace(monkeypatch, capfd):
    monkeypatch.setenv("BRAZE_TUNE_SECONDS", "3")
    assert "  Tuning " in braze.explain(lockstep(make_step, "max-autotune", calls=6))
    progress = capfd.readouterr().err
    assert "round 1 of" in progress
    assert "Braze: tuned" in progress


def test_other_modes_and_a_budget_of_zero_do_not_tune(monkeypatch, capfd):
    lockstep(make_step, "reduce-overhead", calls=4)
    monkeypatch.setenv("BRAZE_TUNE_SECONDS", "0")
    lockstep(make_step, "max-autotune", calls=4)
    assert "Braze" not in capfd.readouterr().err


def test_a_bad_budget(monkeypatch):
    monkeypatch.setenv("BRAZE_TUNE_SECONDS", "soon")
    with pytest.raises(RuntimeError, match="whole number of seconds"):
        braze.compile(torch.mm, mode="max-autotune")


def test_an_error_in_the_call_that_tunes_is_still_raised():
    fast = braze.compile(lambda x: nn.functional.binary_cross_entropy(x @ x, x), mode="max-autotune")
    fast(torch.rand(64, 64) / 64)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        fast(torch.rand(64, 64))
    assert "It is not tuned" in braze.explain(fast)


PROGRAM = """
import torch, braze
fast = braze.compile(torch.mm, mode="max-autotune")
for _ in range(3):
    a, b = torch.randn(300, 200), torch.randn(200, 150)
    torch.testing.assert_close(fast(a, b), a @ b, rtol=1e-4, atol=1e-4)
print(braze.explain(fast), braze.stats(fast)["cache_hits"] > 0)
"""


def test_a_second_process_takes_the_choices_from_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("BRAZE_CACHE_MB")
    monkeypatch.setenv("BRAZE_TUNE_SECONDS", "2")
    assert "  Tuning " in python("-c", PROGRAM)
    second = python("-c", PROGRAM)
    assert "Its tuning came from the cache" in second
    assert second.endswith("True\n")
