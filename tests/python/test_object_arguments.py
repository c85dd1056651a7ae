"""reduce-overhead with objects among the arguments, which like ones may replace."""

import pytest
import torch
from support import assert_same, skipped_calls
from torch import randn

import braze
from braze import _watch

KNOWN = []


class Part:
    def __init__(self, scale=2):
        self.total, self.scale, self.flag = randn(3), scale, False


class Other(Part):
    pass


class Holder:
    def __init__(self, *parts):
        self.parts = list(parts or (Part(), Part()))


def accumulate(x, holder):
    for part in holder.parts:
        part.total += x * (part.scale if type(part) is Part else -1)
    first, second = holder.parts[:2]
    factor = (3 if first is second else 1) + (5 if first in KNOWN else 0)
    return {"sum": first.total * factor + second.total, "holder": holder}


def check(fast, function, make):
    """`make` is called twice under one seed."""
    seed, outcomes = torch.randint(1 << 30, ()).item(), []
    for each in (function, fast):
        torch.manual_seed(seed)
        holder = make()
        result = each(randn(3), holder)
        assert result.pop("holder") is holder
        outcomes.append((result, [part.total for part in holder.parts], [part.flag for part in holder.parts]))
    assert_same(outcomes[1], outcomes[0])


def warm(function=accumulate):
    fast = braze.compile(function, mode="reduce-overhead")
    for _ in range(10):
        check(fast, function, Holder)
    return fast


def test_a_new_object_is_replayed_and_returned():
    fast = warm()
    before = skipped_calls(fast)
    for _ in range(5):
        check(fast, accumulate, Holder)
    assert skipped_calls(fast) - before == 5


def twice():
    return Holder(*[Part()] * 2)


def sharing_a_tensor():
    holder = Holder()
    holder.parts[1].total = holder.parts[0].total
    return holder


def known():
    KNOWN[0].total = randn(3)
    return Holder(KNOWN[0], Part())


@pytest.mark.parametrize(
    "make",
    [
        lambda: Holder(Part(), Part(scale=4)),
        lambda: Holder(Part(), Other()),
        lambda: Holder(Part(), Part(), Part()),
        twice,
        sharing_a_tensor,
        known,
    ],
)
def test_an_object_that_differs_is_not_taken_for_the_last(make):
    KNOWN[:] = [Part()]
    fast = warm()
    assert skipped_calls(fast) > 0
    for _ in range(8):
        check(fast, accumulate, make)
        check(fast, accumulate, Holder)


def test_an_object_whose_address_is_read_stays_itself():
    def function(x, holder):
        return x + id(holder) // 16 % 1000

    fast, holders, x = braze.compile(function, mode="reduce-overhead"), [Holder() for _ in range(4)], randn(3)
    for holder in [holders[0]] * 7 + holders:
        assert_same(fast(x, holder), function(x, holder))
    assert skipped_calls(fast) > 0


def test_what_another_shape_reads_of_a_new_object_is_guarded_too():
    def function(x, holder):
        return x * holder.parts[0].scale if len(x) == 3 else x * holder.parts[1].scale

    fast = braze.compile(function, mode="reduce-overhead", dynamic=False)
    for size, scale in [(3, 2)] * 9 + [(4, 2)] * 12 + [(4, 7)]:
        x, holder = randn(size), Holder(Part(), Part(scale))
        assert_same(fast(x, holder), function(x, holder))
    assert skipped_calls(fast) > 6


def test_a_call_that_fills_its_object_runs_and_is_not_traced(monkeypatch):
    def function(x, holder):
        if not holder.parts[0].flag:
            holder.parts[0].flag = True
        return accumulate(x, holder)

    traces = []
    traced = _watch.traced
    monkeypatch.setattr(_watch, "traced", lambda *arguments: traces.append(0) or traced(*arguments))
    fast = warm(function)
    assert not traces and skipped_calls(fast) == 0
    assert "it changes `holder.parts[0].flag`" in braze.explain(fast)


def test_a_part_that_the_call_replaces_by_a_like_one_is_a_change():
    def function(x, holder):
        holder.parts = list(holder.parts)
        return x * holder.parts[0].scale

    fast, holder = braze.compile(function, mode="reduce-overhead"), Holder()
    for _ in range(12):
        before = holder.parts
        fast(randn(3), holder)
        assert holder.parts is not before
    assert braze.stats(fast)["compiled_calls"] > 0
