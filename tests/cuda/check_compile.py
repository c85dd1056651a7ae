"""Checks compile() on whole steps on a GPU, and times it beside eager, a captured graph and Inductor."""

import argparse
import fcntl
import inspect
import itertools
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from unittest import mock

import torch
from jobs import JOBS
from packed.peers import microseconds
from workloads import WORKLOADS

import braze

MODES = ("default", "reduce-overhead", "max-autotune")
TRAINED = [name for name, work in WORKLOADS.items() if work.optimizer]
WARM_UP_CALLS = 8
ROUNDS = 5
TOLERANCE = 1e-3


@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def pairs_beside_eager(job, mode):
    """Losses and sizes of gradients. Eager gets the weights of each call, so that errors do not grow."""
    model = job.model()
    compiled, pairs = braze.compile(job.step(model), mode=mode), []
    for _ in range(WARM_UP_CALLS):
        x, y = job.batch()
        loss = job.work.loss(model(x), y)
        size = torch.nn.utils.get_total_norm(torch.autograd.grad(loss, list(model.parameters())))
        pairs.append((compiled(x, y).item(), loss.item()))
        pairs.append(
            (torch.nn.utils.get_total_norm([p.grad for p in model.parameters()]).item(), size.item())
        )
    return pairs


def in_a_graph(step, example):
    """As an expert captures a step by hand."""
    inputs, graph, stream = (
        [tensor.clone() for tensor in example],
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALLS):
            step(*inputs)
    with torch.cuda.graph(graph, stream=stream):
        step(*inputs)
    return lambda *batch, _owner=step: (torch._foreach_copy_(inputs, batch), graph.replay())


def peer(job, inductor=None, captures=False):
    accepted = inspect.signature(job.work.optimizer).parameters if job.work.optimizer else ()
    settings = {
        name: value for name, value in (("fused", True), ("capturable", captures)) if name in accepted
    }
    options = {**torch._inductor.list_mode_options(inductor), "freezing": not settings} if inductor else None
    step = job.step(job.model(), partial(torch.compile, options=options, disable=not inductor), **settings)
    return in_a_graph(step, job.batch()) if captures else step


def checked(job, mode, batches):
    """Deep networks drift too far from eager for a tolerance, so BRAZE_CHECK judges each kernel."""
    with mock.patch.dict(os.environ, BRAZE_CHECK="1"):
        step = braze.compile(job.step(job.model()), mode=mode)
        for _ in range(WARM_UP_CALLS):
            step(*next(batches))
    faults = [line for line in braze.explain(step).splitlines() if "BRAZE_CHECK" in line]
    if not braze.stats(step)["compiled_calls"]:
        faults.append("no compiled code ran")
    if job.work.optimizer and not job.autocasts:
        pairs = pairs_beside_eager(job, mode)
        faults += [pair for pair in pairs if not abs(pair[0] - pair[1]) <= TOLERANCE * abs(pair[1])]
    return step, faults


def race(name, steps, batches, calls):
    times = {label: [] for label in steps}
    for _, (label, step) in itertools.product(range(ROUNDS), steps.items()):
        times[label].append(microseconds(lambda step=step: step(*next(batches)), calls))
    for label, rounds in times.items():
        ratio = statistics.median(eager / own for eager, own in zip(times["eager"], rounds, strict=True))
        print(f"{f'{name}, {label}':54} {statistics.median(rounds):9.1f} us a call {ratio:6.2f}x", flush=True)


def take(lock, kind):
    """The dots tell a supervisor that this process has not hung."""
    while True:
        try:
            return fcntl.flock(lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            print(".", file=sys.stderr, flush=True)
            time.sleep(0.5)


def check(name, calls, peers, lock):
    job, steps, is_right = JOBS[name], {}, True
    take(lock, fcntl.LOCK_SH)
    batches = itertools.cycle([job.batch() for _ in range(4)])
    for mode in MODES:
        steps[mode], faults = checked(job, mode, batches)
        is_right &= not faults
        print(
            f"{name}, {mode}: {f'WRONG {faults}' if faults else 'ok'}, {braze.stats(steps[mode])}", flush=True
        )
    for label, settings in peers.items():
        try:
            step = peer(job, **settings)
            microseconds(lambda step=step: step(*next(batches)), WARM_UP_CALLS)
            steps[label] = step
        except Exception as error:
            print(f"{name}, {label} does not run: {error!r:.300}", flush=True)
    take(lock, fcntl.LOCK_EX)
    race(name, steps, batches, calls)
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=JOBS, default=TRAINED)
    parser.add_argument("--calls", type=int, default=50, help="in each round")
    parser.add_argument("--inductor", nargs="*", default=["reduce-overhead"], help="its modes to time")
    parser.add_argument("--lock", help="processes that share this file warm up together, and time in turn")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    os.environ["BRAZE_STRICT"] = "1"
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    peers = {"eager": {}, "graph": {"captures": True}}
    peers |= {f"Inductor {mode}": {"inductor": mode} for mode in arguments.inductor}
    if arguments.inductor:
        peers["Inductor in a graph"] = {"inductor": "default", "captures": True}
    with open(arguments.lock, "a") if arguments.lock else tempfile.TemporaryFile() as lock:
        sys.exit(sum(not check(name, arguments.calls, peers, lock) for name in arguments.workloads))


if __name__ == "__main__":
    main()
