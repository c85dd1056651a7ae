"""Estimates a step's time on many cores from its task graph, on a machine with few.

Braze compiles for that many threads, and OpenMP then grants it one. So each step's time is all its work, and
its tasks tell how many threads could share that. Memory bandwidth and the host's code are left out.
"""

import argparse
import collections
import itertools
import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

os.environ["OMP_THREAD_LIMIT"] = "1"

import torch
from ways import whole_step
from workloads import OTHER_WORKLOADS, WORKLOADS, Workload

import braze

CALLS = 3
WAIT_MICROSECONDS = 2


class Step(NamedTuple):
    name: str
    microseconds: float
    tasks: int
    free_steps: int
    """So many of the steps before it may still be running when it starts."""


def steps_of(workload: Workload, threads: int) -> list[Step]:
    torch.set_num_threads(threads)
    model = workload.model().train(workload.optimizer is not None)
    with torch.set_grad_enabled(workload.optimizer is not None), tempfile.TemporaryDirectory() as folder:
        step = whole_step(workload, model, model, torch.float32)
        trace = Path(folder) / "trace.json"
        braze.profile(step, workload.batch(), calls=CALLS).save_trace(trace)
        events = [event for event in json.loads(trace.read_text())["traceEvents"] if "args" in event]
    count = len(events) // CALLS
    return [
        Step(event["name"], min(run["dur"] for run in events[number::count]), **event["args"])
        for number, event in enumerate(events[:count])
    ]


def schedule(steps: list[Step], threads: int) -> list[float]:
    """For each step, the time by which it and all before it are done. The first thread runs serial steps."""
    free_at = [0.0] * threads
    done = [0.0]
    last_shared = -1
    for number, step in enumerate(steps):
        needed = number - step.free_steps
        crosses_threads = step.tasks > 1 or last_shared >= needed - 1
        ready = done[needed] + (WAIT_MICROSECONDS if crosses_threads else 0)
        end = 0.0
        for _ in range(step.tasks):
            thread = free_at.index(min(free_at)) if step.tasks > 1 else 0
            free_at[thread] = max(free_at[thread], ready) + step.microseconds / step.tasks
            end = max(end, free_at[thread])
        done.append(max(done[-1], end))
        last_shared = number if step.tasks > 1 else last_shared
    return done[1:]


def report(name: str, threads: int, shown: int) -> None:
    steps = steps_of((WORKLOADS | OTHER_WORKLOADS)[name], threads)
    work = sum(step.microseconds for step in steps)
    done = schedule(steps, threads)
    in_lockstep = schedule([step._replace(free_steps=0) for step in steps], threads)[-1]
    losses: dict[str, float] = collections.defaultdict(float)
    for step, (start, end) in zip(steps, itertools.pairwise([0, *done]), strict=True):
        losses[f"{step.name:.90}, {step.tasks} tasks"] += end - start - step.microseconds / threads
    print(
        f"{name:18} {threads:3} threads: work {work / 1e3:8.2f} ms, path {done[-1] / 1e3:7.3f} ms, "
        f"{work / done[-1]:4.1f}x; with a barrier after each step {in_lockstep / 1e3:7.3f} ms",
        flush=True,
    )
    for kernel in sorted(losses, key=losses.__getitem__, reverse=True)[:shown]:
        print(f"    {losses[kernel] / done[-1]:4.0%} idle in {kernel}")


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
