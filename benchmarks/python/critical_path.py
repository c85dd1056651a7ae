"""Estimates a step's time on many cores from its task graph, on a machine with few.

Braze compiles for that many threads, and OpenMP then grants it one. So each step's time is all its work, and
its tasks tell how many threads could share that. Memory bandwidth and the host's code are left out.
"""

import argparse
import collections
import itertools
import json
import math
import os
import tempfile
from pathlib import Path

os.environ["OMP_THREAD_LIMIT"] = "1"

import torch
from ways import whole_step
from workloads import OTHER_WORKLOADS, WORKLOADS, Workload

import braze

CALLS = 3
BARRIER_MICROSECONDS = 2


def steps_of(workload: Workload, threads: int) -> list[tuple[str, float, int]]:
    """Each step's name, its least microseconds and its tasks."""
    torch.set_num_threads(threads)
    model = workload.model().train(workload.optimizer is not None)
    with torch.set_grad_enabled(workload.optimizer is not None), tempfile.TemporaryDirectory() as folder:
        step = whole_step(workload, model, model, torch.float32)
        trace = Path(folder) / "trace.json"
        braze.profile(step, workload.batch(), calls=CALLS).save_trace(trace)
        events = [event for event in json.loads(trace.read_text())["traceEvents"] if "args" in event]
    count = len(events) // CALLS
    return [
        (event["name"], min(run["dur"] for run in events[number::count]), event["args"]["tasks"])
        for number, event in enumerate(events[:count])
    ]


def report(name: str, threads: int, shown: int) -> None:
    steps = steps_of((WORKLOADS | OTHER_WORKLOADS)[name], threads)
    work = sum(time for _, time, _ in steps)
    losses: dict[str, float] = collections.defaultdict(float)
    for kernel, time, tasks in steps:
        losses[f"{kernel:.90}, {tasks} tasks"] += time * (math.ceil(tasks / threads) / tasks - 1 / threads)
    waits = sum(before[2] > 1 or after[2] > 1 for before, after in itertools.pairwise(steps))
    path = work / threads + sum(losses.values()) + waits * BARRIER_MICROSECONDS
    print(
        f"{name:18} {threads:3} threads: work {work / 1e3:8.2f} ms, path {path / 1e3:7.3f} ms, "
        f"{work / path:4.1f}x, {waits} barriers",
        flush=True,
    )
    for kernel in sorted(losses, key=losses.__getitem__, reverse=True)[:shown]:
        print(f"    {losses[kernel] / path:4.0%} idle in {kernel}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--threads", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--worst", type=int, default=3, help="how many of the least parallel kernels to list")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS | OTHER_WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    # oneDNN would wait for the threads that never come.
    torch.backends.mkldnn.set_flags(False)
    for name in arguments.workloads:
        for threads in arguments.threads:
            report(name, threads, arguments.worst)


if __name__ == "__main__":
    main()
