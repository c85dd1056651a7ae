"""The program that a packed folder runs, on parts that end in every way."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from bundle_runner import SHARDS, Part, page, supervise


def part(kind, code, **options):
    return Part(kind, (sys.executable, "-uc", f"import os, sys, time\n{code}"), **options)


def test_crashes_and_hangs_cost_only_their_entry(tmp_path):
    entries = f"""
for number in range(int(sys.argv[-1]) if sys.argv[1:] else 0, {5 * SHARDS}, {SHARDS}):
    print(f"entry {{number}}: op{{number}}")
    if number == {SHARDS}: os.abort()
    if number == {3 * SHARDS}: time.sleep(600)
print("| Database |")"""
    parts = [part("conformance", entries, patience=3, resumes=True), part("fuzzer", "print('7 programs,')")]
    runs = supervise(parts, tmp_path, time.monotonic() + 300, 1)
    assert [run.outcome for run in runs] == ["crashed", "hung", "passed", "passed"]
    text = page(runs)
    assert all(each in text for each in ("5 entries", "7 programs", f"op{3 * SHARDS}", "2 parts have faults"))


def test_what_a_part_has_found_before_the_deadline_counts(tmp_path):
    parts = [part("tests", "print('test_x FAILED [1%]'); time.sleep(600)"), part("race", "")]
    runs = supervise(parts, tmp_path, time.monotonic() + 3, 1)
    assert [(run.outcome, run.is_bad) for run in runs] == [("cut off", True), ("not reached", False)]
    assert runs[0].process.wait(60) < 0 and "test_x FAILED" in page(runs)


@pytest.mark.parametrize(
    ("torch", "python", "complaint"),
    [("2.11", "3.12", "give the versions"), ("2.11.0", "3.99", "not on PATH")],
)
def test_packing_refuses_what_it_cannot_build(torch, python, complaint, tmp_path):
    tool = Path(__file__).parents[2] / "tools/gpu-check"
    result = subprocess.run(
        [tool, "--pack", tmp_path, "--torch", torch, "--python", python], capture_output=True, text=True
    )
    assert result.returncode == 2 and complaint in result.stderr
