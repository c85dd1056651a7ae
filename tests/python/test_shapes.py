"""Shapes that change, and what stays bounded."""

import itertools
import os

import pytest
import torch
from support import assert_same, lockstep, small_batch, small_net, state_of, training_step

import braze


def test_a_short_last_batch_costs_one_graph(mode):
    def make():
        model = small_net()
        step = training_step(model, torch.optim.SGD(model.parameters(), lr=0.01))
        return step, lambda f, call: (f(*small_batch(3 if call % 5 == 4 else 4)), state_of(model))

    assert braze.stats(lockstep(make, mode, calls=30))["graphs"] == 2


def test_new_shapes_are_not_even_recorded_until_one_comes_again(mode):
    fast = braze.compile(lambda x: x.sin() + 1, mode=mode)
    for size in range(1, 60):
        x = torch.randn(size)
        assert_same(fast(x), x.sin() + 1)
    assert braze.stats(fast)["graphs"] == 0
    assert "53 calls ran eagerly, because shapes or constants kept changing" in braze.explain(fast)
    for _ in range(3):
        x = torch.randn(100)
        assert_same(fast(x), x.sin() + 1)
    assert braze.stats(fast)["compiled_calls"] == 1


def test_shapes_that_change_inside_are_recorded_ever_less_often():
    sizes, limit = itertools.count(1), 300
    fast = braze.compile(lambda x: x.repeat(min(next(sizes), limit)).sum())
    for call in range(1, 450):
        assert fast(torch.ones(2)).item() == 2 * min(call, limit)
    assert "ran eagerly" in braze.explain(fast)
    assert braze.stats(fast)["graphs"] == 1


def test_calls_past_the_limit_on_records_run_eagerly():
    def function(x, count):
        for _ in range(count):
            x = x + x.new_ones(count % 7 + 1).sum()
        return x

    fast = braze.compile(function)
    # The first ops differ, so that the long runs share no node.
    for size in range(1, 7):
        assert fast(torch.zeros(size), 12600)[0].item() == 12600
    assert "reached their limit" in braze.explain(fast)


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_memory_is_flat(mode):
    model = torch.nn.Linear(6, 5)
    step = braze.compile(training_step(model, torch.optim.Adam(model.parameters())), mode=mode)
    marks = []
    for _ in range(2):
        for _ in range(5000):
            step(torch.randn(4, 6), torch.randint(5, (4,)))
        marks.append(resident_bytes())
    assert marks[1] - marks[0] < 200_000
    assert braze.stats(step)["compiled_calls"] > 9990


@pytest.mark.parametrize(
    "function", [lambda x: x[:, -70:] + 1, lambda x: x[:, -70:].sum(0), lambda x: x[x[0, :3].long() - 2, -9:]]
)
def test_offsets_past_two_billion(function):
    # Only the pages that are touched take memory.
    x = torch.empty(3, 2**30 + 100, dtype=torch.uint8)
    x[:, -70:] = torch.randint(9, (3, 70))
    x[0, :3] = torch.tensor([4, 2, 3])
    assert braze.stats(lockstep(lambda: (function, lambda f, call: f(x)), calls=3))["fallback_ops"] == {}
