"""The tools must notice a difference, or their silence means nothing."""

import dataclasses
import os

import pytest
import torch
from fuzz import shrink
from harness import Verdict, difference, run_isolated
from programs import generate

X = torch.arange(6.0).view(2, 3)


@pytest.mark.parametrize(
    ("got", "want"),
    [
        ([X + 1e-3], [X]),
        ([X / X], [X.sign()]),
        ([X.long() + 1], [X.long()]),
        ([X.double()], [X]),
        ([X.t().contiguous().t()], [X]),
        ([X, X], [X, X.clone()]),
        ([X], IndexError()),
        (RuntimeError(), IndexError()),
        ([1], [2]),
    ],
)
def test_differences_are_found(got, want):
    assert difference(got, want)
    assert not difference(want, want)


def test_a_crash_is_a_fault_of_its_job():
    verdicts = dict(run_isolated(lambda job: os._exit(3) if job == 1 else Verdict(cases=1), range(4), 2))
    assert [bool(verdicts[job].faults) for job in range(4)] == [False, True, False, False]


def test_programs_are_seeded_and_shrink_to_the_culprit():
    def fails(program):
        return any(".cumsum(" in line for line in program.lines)

    program = next(p for p in map(generate, range(1000)) if fails(p) and len(p.lines) > 8)
    assert dataclasses.astuple(generate(program.seed)) == dataclasses.astuple(program)
    assert len(shrink(program, fails).lines) == 1
