"""Graphs that begin while their host code is still running, outside decoding."""

import os
import time

import pytest
import torch
from support import assert_same, head_starts, lockstep, state_of
from torch import nn, randn

import braze

pytestmark = [
    pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="no core is idle"),
    pytest.mark.usefixtures("two_threads"),
]


def network():
    return nn.Sequential(nn.Linear(512, 512), nn.BatchNorm1d(512), nn.Tanh(), nn.Linear(512, 512))


def pause():
    """A head start has done all that it may by its end."""
    time.sleep(0.03)


def test_training_updates_weights_and_statistics_once():
    def make():
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

        def step(x, skips):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            pause()
            if not skips:
                optimizer.step()
            return loss

        return step, lambda f, call: (f(randn(600, 512), call in (7, 10, 11)), state_of(model, optimizer))

    assert head_starts(lockstep(make, calls=14)) >= 6


@pytest.mark.parametrize("change", ["in place", "through numpy", "new storage"])
def test_it_is_dropped_if_prepared_weights_are_out_of_date(change):
    def make():
        model = network().eval().requires_grad_(False)

        def drive(f, call):
            if call in (5, 6, 9):
                weight = model[0].weight
                if change == "in place":
                    weight.mul_(1.5)
                elif change == "through numpy":
                    weight.numpy()[:] *= 1.5
                else:
                    weight.data = weight * 1.5
            return f(randn(600, 512))

        return lambda x: (model(x), pause())[0], drive

    fast = lockstep(make)
    assert head_starts(fast) >= 3 and "prepared weights" in braze.explain(fast)


def test_a_failed_check_leaves_what_eager_leaves():
    def make():
        model = network()

        def step(x, labels):
            loss = nn.functional.cross_entropy(model(x), labels + 1)
            pause()
            return loss

        def drive(f, call):
            try:
                outcome = f(randn(600, 512), torch.full((600,), 511 if call == 5 else 3))
            except IndexError:
                outcome = "failed"
            return outcome, state_of(model)

        return step, drive

    assert head_starts(lockstep(make, calls=8)) >= 4


def test_sizes_may_change():
    model = network().eval().requires_grad_(False)
    fast = braze.compile(lambda x: (model(x), pause())[0], dynamic=True)
    for rows in range(600, 700, 9):
        x = randn(rows, 512)
        assert_same(fast(x), model(x))
        braze.wait(fast)
    assert head_starts(fast) >= 4


def test_a_child_that_is_forked_meanwhile_finishes_the_call():
    model, children = network().eval().requires_grad_(False), []

    def function(x, forks):
        result = model(x)
        pause()
        if forks:
            children.append(os.fork())
        return result

    fast, x = braze.compile(function), randn(600, 512)
    for _ in range(5):
        want = fast(x, False).numpy()
    assert head_starts(fast)
    is_same = False
    try:
        is_same = (fast(x, True).numpy() == want).all()
    finally:
        if children == [0]:
            os._exit(not is_same)
    assert is_same and os.waitpid(children[0], 0)[1] == 0
