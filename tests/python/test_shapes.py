"""Graphs for exact shapes, and what stays bounded."""

import itertools

import pytest
import torch
from support import (
    assert_same,
    lockstep,
    resident_bytes,
    skipped_calls,
    small_batch,
    small_net,
    state_of,
    training_step,
)

import braze


def test_a_short_last_batch_costs_one_graph(mode):
    def make():
        model = small_net()
        step = training_step(model, torch.optim.SGD(model.parameters(), lr=0.01))
        return step, lambda f, call: (f(*small_batch(3 if call % 5 == 4 else 4)), state_of(model))

    assert braze.stats(lockstep(make, mode, calls=30))["graphs"] == 2


def test_new_shapes_are_not_even_recorded_until_one_comes_again(mode):
    fast = braze.compile(lambda x: x.sin() + 1, mode=mode, dynamic=False)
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
    fast = braze.compile(lambda x: x.repeat(min(next(sizes), limit)).sum(), dynamic=False)
    for call in range(1, 450):
        assert fast(torch.ones(2)).item() == 2 * min(call, limit)
    assert "ran eagerly" in braze.explain(fast)
    assert braze.stats(fast)["graphs"] == 1


def test_records_past_the_limit_make_room_for_new_ones():
    def function(x, count):
        for _ in range(count):
            x = x + x.new_ones(count % 7 + 1).sum()
        return x

    fast = braze.compile(function, dynamic=False)
    # The first ops differ, so that the long runs share no node.
    for size in range(1, 7):
        assert fast(torch.zeros(size), 12600)[0].item() == 12600
    assert "reached their limit" in braze.explain(fast)
    for _ in range(4):
        assert fast(torch.zeros(9), 14)[0].item() == 14
    assert braze.stats(fast)["compiled_calls"] > 0


def test_a_replay_outlives_the_records_around_it():
    def function(x, count):
        for _ in range(count):
            x = x + 1
        return x

    fast = braze.compile(function, mode="reduce-overhead", dynamic=False)
    for size in range(1, 15):
        for _ in range(6):
            assert_same(fast(torch.zeros(50), 3), torch.full((50,), 3.0))
        assert fast(torch.zeros(size), 19000)[0].item() == 19000
    assert "reached their limit" in braze.explain(fast)
    assert braze.stats(fast)["graphs"] == 1
    assert skipped_calls(fast) > 60


def test_the_graphs_that_ran_longest_ago_are_dropped():
    fast = braze.compile(lambda x: x + 1, dynamic=False)

    def is_compiled_by(calls, size):
        for _ in range(calls):
            before, x = braze.stats(fast)["compiled_calls"], torch.randn(size)
            assert_same(fast(x), x + 1)
        return braze.stats(fast)["compiled_calls"] > before

    assert is_compiled_by(4, 1000)
    for size in range(1, 260):
        assert is_compiled_by(4, size)
        assert is_compiled_by(2, 1000)
    assert braze.stats(fast)["graphs"] == 260
    assert "dropped the 4 graphs" in braze.explain(fast)
    assert is_compiled_by(4, 1)
    assert braze.stats(fast)["graphs"] == 261


def test_deterministic_runs_do_not_go_by_the_clock():
    fast = braze.compile(lambda x: x.sin() + 1, dynamic=False)
    torch.use_deterministic_algorithms(True)
    try:
        for size in [*range(1, 21)] * 3:
            x = torch.randn(size)
            assert_same(fast(x), x.sin() + 1)
    finally:
        torch.use_deterministic_algorithms(False)
    assert braze.stats(fast)["graphs"] == 20


def test_graphs_share_their_packed_weights(mode):
    model = torch.nn.Linear(4096, 4096).requires_grad_(False)
    fast = braze.compile(model, mode=mode, dynamic=False)

    def serve(rows, calls):
        for _ in range(calls):
            x = torch.randn(rows, 4096)
            assert_same(fast(x), model(x))

    serve(48, 4)
    before = resident_bytes()
    for rows in (72, 96, 120):
        serve(rows, 4)
    assert resident_bytes() - before < model.weight.nbytes
    assert braze.explain(fast).count("of prepared weights") == 4
    for rows in (48, 96, 72):
        model.weight.data[rows, 1234] += 5
        serve(rows, 1)
        serve(120, 1)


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
