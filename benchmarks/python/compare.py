"""Runs the whole comparison with empty caches, prints its tables in Markdown, and draws the chart."""

import argparse
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import tempfile
import timeit
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import changing
import decoding
import torch
from bench import Timing, measure
from chart import draw
from programs import PROGRAMS
from ways import BRAZE_WAYS, PEERS, make_step
from workloads import OTHER_WORKLOADS, WORKLOADS

import braze

Timings = dict[str, dict[str, Timing]]
CHARTED = {
    "reduce-overhead": "Braze, reduce-overhead",
    "default": "Braze, default",
    "inductor": "Inductor",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = ["| " + " | ".join(row) + " |" for row in (columns, *rows)]
    print(f"## {title}\n", lines[0], "|---" * len(columns) + "|", *lines[1:], "", sep="\n", flush=True)


def print_speedups(title: str, timings: Timings, ways: Sequence[str]) -> None:
    def row(name: str, of: dict[str, Timing]) -> list[str]:
        speedups = (f"{of[way].speedup_over(of['eager']):.2f}x" if way in of else "" for way in ways)
        return [f"`{name}`", f"{of['eager'].milliseconds:.4g}", *speedups]

    print_table(title, ["Workload", "Eager, ms", *ways], (row(*entry) for entry in timings.items()))


def bandwidth() -> float:
    """In GB/s, read and written, of a copy far larger than any cache."""
    source, target = torch.ones(2, 1 << 27)
    return 2e-9 * int(source.nbytes) / min(timeit.repeat(lambda: target.copy_(source), number=1, repeat=7))


def run_alone(name: str, way: str) -> tuple[int, float]:
    """Return the peak of resident memory in MiB, and the seconds spent compiling."""
    # Models share kernels, so one would otherwise start with another's.
    os.environ["BRAZE_CACHE_DIR"] += f"/{name}"
    workload = WORKLOADS[name]
    step, compiled = make_step(way, workload, workload.model().train(bool(workload.optimizer)), torch.float32)
    with torch.set_grad_enabled(bool(workload.optimizer)):
        for _ in range(10):
            step(*workload.batch())
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) >> 10, braze.stats(compiled)["compile_seconds"] if compiled else 0


def print_footprints(names: Sequence[str]) -> None:
    def row(name: str) -> list[str]:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            eager, cold, warm = (
                pool.apply(run_alone, (name, way)) for way in ("eager", *["reduce-overhead"] * 2)
            )
        return [f"`{name}`", str(eager[0]), str(cold[0]), f"{cold[1]:.2f}", f"{warm[1]:.2f}"]

    columns = ["Workload", "Eager, MiB", "Braze, MiB", "Compile, s", "From the cache, s"]
    print_table("In a process of its own", columns, map(row, names))


def measure_cpp(program: Path, names: Sequence[str], rounds: int) -> dict[str, Any]:
    command = [str(program), "--json", "--rounds", str(rounds), *names]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    rows = {row["name"]: row for row in report["workloads"]}
    cells = (
        [f"`{name}`", f"{r['eager_ms']:.4g}", f"{r['compiled_ms']:.4g}", f"{r['speedup']:.2f}x"]
        for name, r in rows.items()
    )
    print_table("From C++", ["Workload", "Eager, ms", "Braze, ms", "Speedup"], cells)
    return rows


def compare_programs(names: Sequence[str], chart: Path | None) -> None:
    outcomes = {name: changing.measure(name) for name in names}
    rows = (row for name, of in outcomes.items() for row in changing.rows_of(name, of))
    print_table("Whole programs", changing.COLUMNS, rows)
    if chart:
        speedups = {
            name: {
                f"Braze, {mode}, {part}": speedup
                for mode, outcome in of.items()
                for part, speedup in (("whole run", outcome.whole), ("last third", outcome.last_third))
            }
            for name, of in outcomes.items()
        }
        threads = torch.get_num_threads()
        title = f"Whole programs from empty caches, relative to eager ({threads} threads)"
        draw(speedups, title, chart.with_stem(f"{chart.stem}-changing"))


def compare(names: Sequence[str], rounds: int, program: Path, chart: Path | None) -> None:
    main_names = [name for name in names if name in WORKLOADS]
    print_footprints(main_names)
    # From here on, every way compiles from nothing.
    os.environ["BRAZE_CACHE_MB"] = "0"
    cpp = measure_cpp(program, [name for name in main_names if name != "gpt-small"] or ["house-mlp"], rounds)
    peak = max(row["fma_peak_gflops"] for row in cpp.values())
    machine = (
        f"{torch.get_num_threads()} threads, FMA peak {peak:.0f} GFLOP/s, bandwidth {bandwidth():.0f} GB/s"
    )
    print(f"PyTorch {torch.__version__}, {machine}.\n")

    timings = {name: measure(WORKLOADS[name], BRAZE_WAYS + PEERS, rounds) for name in main_names}
    print_speedups("From Python", timings, BRAZE_WAYS + PEERS)
    ways = ("eager", "default", "max-autotune", "inductor")
    warm_ups = (
        [f"`{name}`", *(f"{of[way].warm_up_seconds:.1f}" for way in ways)] for name, of in timings.items()
    )
    print_table("Seconds until the end of the warm-up", ["Workload", *ways], warm_ups)

    if other_names := [name for name in names if name in OTHER_WORKLOADS]:
        modes = ("default", "reduce-overhead")
        others = {name: measure(OTHER_WORKLOADS[name], modes, rounds) for name in other_names}
        print_speedups("Other models", others, modes)
        for mode in modes:
            mean = statistics.geometric_mean(of[mode].speedup_over(of["eager"]) for of in others.values())
            print(f"Their geometric mean in {mode} is {mean:.2f}x.")

    if chart and timings:
        speedups = {
            name: {label: of[way].speedup_over(of["eager"]) for way, label in CHARTED.items() if way in of}
            | ({"C++ eager": of["eager"].milliseconds / cpp[name]["eager_ms"]} if name in cpp else {})
            for name, of in timings.items()
        }
        draw(speedups, f"Speed of a whole step, relative to Python eager ({machine})", chart)


def main() -> None:
    known = [*WORKLOADS, *OTHER_WORKLOADS, *PROGRAMS, *decoding.RACES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--chart",
        type=Path,
        help="where to write it, such as docs/speedups.svg; a second has -changing added",
    )
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[2] / "build/bin/braze-bench")
    parser.add_argument(
        "--llama-bench",
        type=Path,
        default=shutil.which("llama-bench"),
        help="llama.cpp's; by default from PATH",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(known):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("it takes at least one round")
    if not arguments.program.is_file():
        parser.error(f"{arguments.program} is missing; run tools/setup")
    if arguments.llama_bench and not shutil.which(arguments.llama_bench):
        parser.error(f"{arguments.llama_bench} is no program")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"there is no folder {arguments.chart.parent}")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as caches:
        os.environ.update(
            BRAZE_CACHE_DIR=f"{caches}/braze",
            BRAZE_CACHE_MB="1024",
            TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor",
        )
        names = arguments.workloads or known
        if steady := [name for name in names if name in WORKLOADS or name in OTHER_WORKLOADS]:
            compare(steady, arguments.rounds, arguments.program, arguments.chart)
        if programs := [name for name in names if name in PROGRAMS]:
            compare_programs(programs, arguments.chart)
        if races := [name for name in names if name in decoding.RACES]:
            read_rate = arguments.program.with_name("braze-read-rate")
            rows = [decoding.race(name, arguments.rounds, read_rate, arguments.llama_bench) for name in races]
            print_table("Milliseconds a token", decoding.COLUMNS, rows)
            if not arguments.llama_bench:
                print("llama.cpp did not take part: give --llama-bench.")


if __name__ == "__main__":
    main()
