"""Runs whole programs from start to end and with empty caches, against eager.

Each way has a process. They take turns, and one is suspended outside its turn, so that it pays for what it
compiles in the background.
"""

import multiprocessing
import os
import random
import resource
import signal
import tempfile
import time
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from programs import PROGRAMS

import braze

MODES = ("default", "reduce-overhead")
TURNS = 12
TOLERANCES = {"chat-bf16": 4e-2}
TOLERANCE = 1e-2


class Outcome(NamedTuple):
    """The first four are ratios to eager."""

    whole: float
    last_third: float
    worst_request: float
    memory: float
    graphs: int
    eager_seconds: float


def _serve(name: str, way: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    compiled: list[Any] = []

    def compile(target: Any) -> Any:
        compiled.append(target if way == "eager" else braze.compile(target, mode=way))  # type: ignore[call-overload]
        return compiled[-1]

    torch.manual_seed(0)
    request, count = PROGRAMS[name](compile)
    pipe.send(None)
    for turn in range(TURNS):
        pipe.recv()
        records = []
        for number in range(turn * count // TURNS, (turn + 1) * count // TURNS):
            random.seed(number)
            torch.manual_seed(number)
            start = time.perf_counter()
            result = request()
            records.append((time.perf_counter() - start, result.flatten().tolist()))
        graphs = 0 if way == "eager" else braze.stats(compiled[0])["graphs"]
        pipe.send((records, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, graphs))
    pipe.recv()


def _take_turns(name: str, caches: str) -> dict[str, list[Any]]:
    """For each way, what each of its turns has reported."""
    context = multiprocessing.get_context("spawn")
    servers: dict[str, tuple[Any, Connection]] = {}
    reports: dict[str, list[Any]] = {way: [] for way in ("eager", *MODES)}
    try:
        for way in reports:
            os.environ["BRAZE_CACHE_DIR"] = f"{caches}/{way}"
            pipe, other_end = context.Pipe()
            servers[way] = context.Process(target=_serve, args=(name, way, other_end)), pipe
            servers[way][0].start()
            other_end.close()
            pipe.recv()
        for _ in range(TURNS):
            for way, (process, pipe) in servers.items():
                os.kill(process.pid, signal.SIGCONT)
                pipe.send(None)
                reports[way].append(pipe.recv())
                os.kill(process.pid, signal.SIGSTOP)
    finally:
        for process, _ in servers.values():
            process.kill()
    return reports


def measure(name: str) -> dict[str, Outcome]:
    with tempfile.TemporaryDirectory() as caches:
        reports = _take_turns(name, caches)
    records = {way: [record for turn in turns for record in turn[0]] for way, turns in reports.items()}
    base = torch.tensor([seconds for seconds, _ in records["eager"]])
    late, outcomes = 2 * len(base) // 3, {}
    tolerance = TOLERANCES.get(name, TOLERANCE)
    for mode in MODES:
        for (_, got), (_, want) in zip(records[mode], records["eager"], strict=True):
            if not torch.dist(torch.tensor(got), torch.tensor(want)) <= tolerance * torch.tensor(want).norm():
                raise SystemExit(f"A result of '{name}' in {mode} differs from eager's.")
        times = torch.tensor([seconds for seconds, _ in records[mode]])
        _, peak, graphs = reports[mode][-1]
        if not graphs:
            raise SystemExit(f"Nothing of '{name}' was compiled in {mode}.")
        ratios = (base.sum() / times.sum(), base[late:].sum() / times[late:].sum(), (times / base)[1:].max())
        whole, last_third, worst = map(float, ratios)
        memory = peak / reports["eager"][-1][1]
        outcomes[mode] = Outcome(whole, last_third, worst, memory, graphs, float(base.sum()))
    return outcomes


COLUMNS = ("Program", "Eager, s", "Mode", "Whole run", "Last third", "Worst request", "Memory", "Graphs")


def rows_of(name: str, outcomes: dict[str, Outcome]) -> list[Sequence[str]]:
    return [
        (
            f"`{name}`", f"{of.eager_seconds:.1f}", f"`{mode}`", f"{of.whole:.2f}x", f"{of.last_third:.2f}x",
            f"{of.worst_request:.1f}", f"{of.memory:.2f}", str(of.graphs),
        )
        for mode, of in outcomes.items()
    ]  # fmt: skip
