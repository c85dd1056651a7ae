"""Runs a function eagerly and compiled, call by call."""

import os
import re

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import braze

TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def assert_same(got, want):
    """Values within rounding, and the same types, strides, requires_grad and sharing of storage."""
    assert type(got) is type(want)
    got, want = tree_leaves(got), tree_leaves(want)
    assert [type(leaf) for leaf in got] == [type(leaf) for leaf in want]
    for a, b in zip(got, want, strict=True):
        if not torch.is_tensor(b):
            assert a == b
            continue
        tolerance = TOLERANCES.get(b.dtype, 0)
        torch.testing.assert_close(a, b, rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True)
        assert (a.requires_grad, a.is_inference()) == (b.requires_grad, b.is_inference())
    assert _sharing(got) == _sharing(want)


def _sharing(leaves):
    addresses = [
        leaf.untyped_storage().data_ptr() for leaf in leaves if torch.is_tensor(leaf) and leaf.numel()
    ]
    return [addresses.index(address) for address in addresses]


def lockstep(make, mode="default", calls=12, must_compile=True, **options):
    """`make()` gives a function and `drive(function, call)`, which calls it and returns what to compare."""
    torch.manual_seed(0)
    eager, drive_eager = make()
    torch.manual_seed(0)
    function, drive = make()
    compiled = braze.compile(function, mode=mode, **options)
    for call in range(calls):
        torch.manual_seed(call + 1)
        want = drive_eager(eager, call)
        torch.manual_seed(call + 1)
        assert_same(drive(compiled, call), want)
    assert braze.stats(compiled)["compiled_calls"] > 0 or not must_compile, braze.explain(compiled)
    return compiled


def serve(function, calls, unseen, most_graphs, **options):
    """After a warm-up on `calls`, the `unseen` ones run compiled code, and need no further graph."""
    fast = braze.compile(function, **options)
    for arguments in calls:
        assert_same(fast(*arguments), function(*arguments))
        braze.wait(fast)
    before = braze.stats(fast)
    for arguments in unseen:
        assert_same(fast(*arguments), function(*arguments))
    after = braze.stats(fast)
    assert after["compiled_calls"] - before["compiled_calls"] == len(unseen), braze.explain(fast)
    assert after["graphs"] == before["graphs"] <= most_graphs, braze.explain(fast)
    return fast


def skipped_calls(compiled):
    found = re.search(r"(\d+) calls? skipped the host code", braze.explain(compiled))
    return int(found[1]) if found else 0


def head_starts(compiled):
    found = re.search(r"(\d+) runs? of a graph began while", braze.explain(compiled))
    return int(found[1]) if found else 0


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def small_net(dropout=0.0):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Flatten(),
        nn.Linear(8 * 6 * 6, 5),
    )


def small_batch(size=4):
    return torch.randn(size, 3, 6, 6), torch.randint(5, (size,))


def training_step(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def state_of(model, optimizer=None):
    state = [dict(model.state_dict()), [p.grad for p in model.parameters()]]
    return [*state, optimizer.state_dict()] if optimizer else state
