"""BRAZE_CHECK. A kernel is made wrong by giving eager another meaning for its op."""

import contextlib
import re
import warnings

import pytest
import torch
from support import lockstep, skipped_calls, small_batch, small_net, state_of, training_step
from torch import nn

import braze


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setenv("BRAZE_CHECK", "1")


@contextlib.contextmanager
def eager_computes(name, function):
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl(name, function, "CPU")
        yield


def alarms(make, mode="default", calls=6, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compiled = lockstep(make, mode, calls, must_compile=False, **options)
    return compiled, [str(each.message) for each in caught if "BRAZE_CHECK" in str(each.message)]


@pytest.mark.parametrize("wrong", [torch.tanh, lambda x: 1.01 * (x - torch.pi / 2).cos(), torch.log])
def test_a_wrong_kernel_is_named_and_the_call_gives_eagers_result(wrong, mode):
    def make():
        weight, total = torch.randn(40, 40) / 6, torch.zeros(())

        def function(x):
            y = ((x.exp() @ weight).sin() @ weight).softmax(1)
            return y, total.add_(y[0, 0])

        return function, lambda compiled, call: compiled(torch.randn(30, 40))

    with eager_computes("sin", wrong):
        compiled, [alarm] = alarms(make, mode)
    kernel = re.search("`(.*)`", alarm)[1]
    assert "sin" in kernel and "softmax" not in kernel and "A result of aten::sin " in alarm
    assert kernel in braze.explain(compiled) and braze.stats(compiled)["compiled_calls"] == 0


def test_a_wrong_integer_is_found():
    def make():
        return lambda x: x.bitwise_not() + 1, lambda compiled, call: compiled(torch.arange(50))

    with eager_computes("bitwise_not", lambda x: (-1 - x).clamp(min=-49)):
        assert "has other values in 1 of 50 places" in alarms(make)[1][0]


def test_symbolic_code_is_checked():
    def make():
        return lambda x: x.sin() * 2, lambda compiled, call: compiled(torch.randn(call + 2, 5))

    with eager_computes("sin", torch.tanh):
        assert alarms(make, dynamic=True)[1]


def test_right_code_stays_compiled_and_each_write_and_draw_counts_once(mode):
    def make():
        model = small_net(dropout=0.3)
        optimizer = torch.optim.Adam(model.parameters(), eps=1e-4)
        step = training_step(model, optimizer)
        return step, lambda compiled, call: (compiled(*small_batch()), state_of(model, optimizer))

    compiled, found = alarms(make, mode, calls=9)
    assert not found and braze.stats(compiled)["compiled_calls"] >= 7
    assert (skipped_calls(compiled) > 0) == (mode != "default")


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_small_fault_shows_where_rounding_alone_drifts_far(is_wrong):
    def block():
        return nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU()

    first, second = (nn.Sequential(*(layer for _ in range(25) for layer in block())) for _ in range(2))
    compiled = braze.compile(lambda x: second(first(x).sin()).square().mean().backward())
    plant = eager_computes("sin", lambda x: 1.02 * (x - torch.pi / 2).cos())
    with plant if is_wrong else contextlib.nullcontext(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(3):
            first.zero_grad(), second.zero_grad()
            compiled(torch.randn(8, 32))
    assert ("aten::sin " in braze.explain(compiled)) == is_wrong, braze.explain(compiled)
    assert braze.stats(compiled)["compiled_calls"] == (0 if is_wrong else 2)


class Residual(nn.Module):
    """Its first bias's gradient is a sum that cancels."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = (
            nn.Sequential(nn.Conv2d(24, 24, 1, bias=False), nn.BatchNorm2d(24)) for _ in range(3)
        )

    def forward(self, x):
        x = self.first(x)
        return self.last(x + self.second(x))


@pytest.mark.parametrize(
    ("make_model", "shape"),
    [(Residual, (16, 24, 4, 4)), (lambda: nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 32)), (5000, 64))],
)
def test_sums_that_cancel_or_are_cut_into_pieces_raise_no_alarm(make_model, shape):
    model = make_model()
    compiled = braze.compile(lambda x: model(x).sin().mean().backward())
    for _ in range(3):
        model.zero_grad()
        compiled(torch.randn(shape))
    assert braze.stats(compiled)["compiled_calls"] == 2, braze.explain(compiled)


def test_an_error_of_the_call_is_eagers():
    compiled = braze.compile(lambda table, ids: table[ids + 1])
    compiled(torch.ones(4), torch.tensor([0]))
    with pytest.raises(IndexError):
        compiled(torch.ones(4), torch.tensor([7]))
    assert compiled(torch.ones(4), torch.tensor([1])) == 1 and braze.stats(compiled)["compiled_calls"] > 0
