"""The host's time, the launches and the bytes of a steady step, on the emulated GPU with computing off."""

import argparse
import itertools
import statistics
import time

import torch
from jobs import JOBS
from libraries import emulator

import braze

WARM_UP_CALLS = 12
COUNTS = ("launch", "bytes", "cuGraphLaunch", "wait")


def measure(step, batches, calls):
    seconds, before = [], list(map(emulator.count, COUNTS))
    for batch in itertools.islice(batches, calls):
        start = time.perf_counter()
        step(*batch)
        seconds.append(time.perf_counter() - start)
        torch.cuda.synchronize()
    counts = [(emulator.count(name) - count) / calls for name, count in zip(COUNTS, before, strict=True)]
    return statistics.median(seconds), *counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--modes", nargs="+", default=["default", "reduce-overhead"])
    parser.add_argument("--calls", type=int, default=100)
    arguments = parser.parse_args()
    emulator.configure(dry=True)
    for name, mode in itertools.product(arguments.jobs, arguments.modes):
        job = JOBS[name]
        step = braze.compile(job.step(job.model()), mode=mode)
        batches = itertools.cycle([job.batch() for _ in range(4)])
        measure(step, batches, WARM_UP_CALLS)
        seconds, launches, moved, graphs, waits = measure(step, batches, arguments.calls)
        print(
            f"{name:20}{mode:16}{1e6 * seconds:9.0f} us {launches:6.0f} launches {moved / 1e6:8.0f} MB "
            f"{graphs:4.1f} graphs {waits - 1:4.1f} waits",
            flush=True,
        )


if __name__ == "__main__":
    main()
