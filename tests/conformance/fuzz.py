"""Compares compiled with eager on seeded random programs, and shrinks those that differ."""

import argparse
import dataclasses
import functools
import os
import re
import sys

import torch
from harness import Verdict, difference, fresh, gradients, observe, run_jobs
from libraries import TARGETS, check_library
from programs import generate

import braze

PROGRAMS_PER_JOB = 25
CALLS_WITH_CHANGING_SIZES = 10


def _with_gradients(program, dtype=None):
    # The answer in float64 must not pass through float32 on its way.
    wide = tuple(
        line.replace(".to(torch.float32)", ".to(torch.float64, copy=True)") for line in program.lines
    )
    body = (program if dtype is None else dataclasses.replace(program, lines=wide)).function()
    return lambda *arguments: (results := body(*arguments), gradients(results, arguments))


def _would_end_the_gpu(program, call):
    """Sizes that shrink leave indices out of range, which there is an assertion."""
    if program.device == "cpu" or not program.changes_sizes:
        return False
    on_cpu = dataclasses.replace(program, device="cpu")
    outcome = observe(_with_gradients(on_cpu), on_cpu.arguments(call))
    wordings = "out of (range|bounds|DATA bounds)|indexing axis dim should be positive"
    return isinstance(outcome, Exception) and bool(re.search(wordings, str(outcome)))


def check(program):
    """Return what differs, and the compiled function. One program in four goes on until it is replayed."""
    function, wide_function = _with_gradients(program), _with_gradients(program, torch.float64)
    replays = program.seed % 4 == 0
    dynamic = True if program.changes_sizes and program.seed % 5 == 0 else None
    compiled = braze.compile(function, mode="reduce-overhead" if replays else "default", dynamic=dynamic)
    for call in range(CALLS_WITH_CHANGING_SIZES if program.changes_sizes else 6 if replays else 3):
        if _would_end_the_gpu(program, call):
            continue
        braze.wait(compiled)
        want = observe(function, program.arguments(call))
        wide = functools.cache(
            lambda call=call: observe(wide_function, fresh(program.arguments(call), torch.float64))
        )
        if fault := difference(observe(compiled, program.arguments(call)), want, wide):
            return f"call {call}: {fault}", compiled
    return "", compiled


def _smaller(program):
    for name in program.results:
        yield dataclasses.replace(program, results=tuple(other for other in program.results if other != name))
    for line in reversed(program.lines):
        name, _, code = line.partition(" = ")
        # Its users get one of its operands instead.
        for operand in dict.fromkeys(re.findall(r"\b[xv]\d+", code)):
            rename = functools.partial(re.sub, rf"\b{name}\b", operand)
            lines = tuple(rename(other) for other in program.lines if other != line)
            yield dataclasses.replace(program, lines=lines, results=tuple(map(rename, program.results)))


def shrink(program, fails):
    while (smaller := next(filter(fails, _smaller(program)), None)) is not None:
        program = smaller
    return program


def work(device, changes_sizes, seeds):
    verdict = Verdict()
    for seed in seeds:
        program = dataclasses.replace(generate(seed), device=device, changes_sizes=changes_sizes)
        fault, compiled = check(program)
        verdict.add_stats(compiled)
        if fault:
            small = shrink(program, lambda candidate: bool(check(candidate)[0]))
            verdict.faults.append(f"Seed {seed}, {check(small)[0]}\nInputs {small.inputs}\n{small.text()}")
    return verdict


def work_as_libraries(device, seeds):
    verdict = Verdict()
    for program in map(generate, seeds):
        label, calls = (
            f"Seed {program.seed}\n{program.text()}",
            [program.arguments(call) for call in range(2)],
        )
        check_library(verdict, label, functools.partial(_with_gradients, program), calls, device)
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=10000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--threads", type=int, default=max(2, len(os.sched_getaffinity(0))))
    parser.add_argument("--library", choices=TARGETS, help="export each program, and run it there")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where the tensors lie")
    parser.add_argument("--changing-sizes", action="store_true", help="give each call other sizes")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.programs)
    jobs = [seeds[first : first + PROGRAMS_PER_JOB] for first in range(0, len(seeds), PROGRAMS_PER_JOB)]
    faults = compiled = symbolic = 0
    task = (
        functools.partial(work_as_libraries, arguments.library)
        if arguments.library
        else functools.partial(work, arguments.device, arguments.changing_sizes)
    )
    for job, verdict in run_jobs(task, jobs, arguments.device, arguments.processes, arguments.threads):
        for fault in verdict.faults:
            print(fault if verdict.cases else f"Seeds {job.start} to {job.stop - 1}: {fault}", flush=True)
        faults += len(verdict.faults)
        compiled += verdict.compiled
        symbolic += verdict.symbolic
    print(
        f"{len(seeds)} programs, {compiled} ran compiled code ({symbolic} symbolic), "
        f"{faults} differ from eager"
    )
    sys.exit(faults > 0 or (symbolic if arguments.changing_sizes else compiled) < len(seeds) / 2)


if __name__ == "__main__":
    main()
