#!/usr/bin/env python3
"""Checks and times Braze on this machine's GPU, or on the emulated one if it has none, and prints a page."""

import argparse
import collections
import contextlib
import importlib.metadata
import importlib.util
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

SHARDS = 4
MOST_FAULTS_SHOWN = 8
SPARE_SECONDS = 5
RACES = (
    "mnist-cnn resnet18-cifar gpt-small resnet50-cifar-amp resnet50-infer house-mlp events-mlp "
    "resnet50-cifar resnet50-amp vit-amp"
)
SMOKE = """
import braze, sys, torch
model, x = torch.nn.Linear(8, 4).to(sys.argv[1]), torch.randn(5, 8).to(sys.argv[1])
compiled = braze.compile(lambda x: model(x).tanh().sum(1), mode="reduce-overhead")
with torch.no_grad():
    torch.testing.assert_close([compiled(x) for _ in range(6)], [model(x).tanh().sum(1)] * 6)
assert braze.stats(compiled)["compiled_calls"], braze.explain(compiled)
"""
# What a kind of part has got through, in its log.
TALLIES = {"tests": r" PASSED ", "entries": r"^entry \d+:", "libraries": r" ok, error"}


@dataclass(frozen=True)
class Part:
    kind: str
    command: tuple[str, ...]
    patience: float = 240
    """The seconds without output after which it has hung."""
    resumes: bool = False
    """Whether `--first` lets it go on after the entry at which it has died."""


@dataclass
class Run:
    part: Part
    log: Path
    process: subprocess.Popen | None = None
    outcome: str = "not reached"

    def start(self):
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                self.part.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def end(self, outcome):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.outcome = outcome

    def has_ended(self):
        if (code := self.process.poll()) is not None:
            self.end("passed" if code == 0 else "crashed" if code < 0 else "failed")
        elif time.time() - self.log.stat().st_mtime > self.part.patience:
            self.end("hung")
        return self.outcome != "not reached"

    def text(self):
        return self.log.read_text(errors="replace") if self.process else ""

    def rest(self):
        entries = re.findall(r"^entry (\d+):", self.text(), re.M)
        if not self.part.resumes or not entries or "| Database |" in self.text():
            return None
        return replace(self.part, command=(*self.part.command, "--first", str(int(entries[-1]) + SHARDS)))

    @property
    def is_bad(self):
        return self.outcome in ("failed", "crashed", "hung") or bool(self.findings())

    def findings(self):
        """A part that is cut off may have these too."""
        return re.findall(r"^.*(?: FAILED | ERROR |WRONG|^Seed \d+|^\S+, b?float\d+, ).*", self.text(), re.M)


def supervise(parts, logs, deadline, width):
    """Return their runs, in time whatever they do."""

    def prepare(part):
        return Run(part, logs / f"{next(numbers):03}-{part.kind.replace(' ', '-')}.log")

    numbers = itertools.count(len(list(logs.iterdir())))
    waiting, running, ended = collections.deque(map(prepare, parts)), [], []
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < width:
                running.append(waiting.popleft())
                running[-1].start()
            time.sleep(0.1)
            for run in [run for run in running if run.has_ended()]:
                running.remove(run)
                ended.append(run)
                if rest := run.rest():
                    waiting.appendleft(prepare(rest))
    finally:
        for run in running:
            run.end("cut off")
    return [*ended, *running, *waiting]


def checks(python, device, has_gpu):
    """For one device, in turns by kind, so that a short run has some of each."""
    where = "CPU" if device == "cpu" else "GPU" if has_gpu else "emulated"
    pytest = (*python, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider")
    files = (
        [f"tests/python/test_{name}.py" for name in ("check", "functions", "replay", "symbolic")]
        if device == "cpu"
        else sorted(Path("tests/cuda/tensors").glob("test_*.py"))
    )
    run = (*python, "tests/conformance/run.py", "--device", device, "--processes", "1", "--verbose")
    run += ("--samples", "1", "--every", str(SHARDS))
    types = ("float32",) if device == "cpu" or not has_gpu else ("float32", "bfloat16", "float16")
    fuzz = (*python, "tests/conformance/fuzz.py", "--device", device, "--programs", "100")
    kinds = [
        [Part(f"{where} tests", (*pytest, str(file))) for file in files],
        [
            Part(f"{where} conformance", (*run, "--dtypes", name, "--first", str(first)), 120, resumes=True)
            for name in types
            for first in range(1 if device == "cpu" else SHARDS)
        ],
        [
            Part(f"{where} fuzzer", (*fuzz, "--seed", str(100 * number), *["--changing-sizes"][: number % 2]))
            for number in range(30 if where == "GPU" else 2)
        ],
    ]
    exports = (sys.executable, *pytest[len(python) :], "-k", where.lower())
    if device == "cuda" and shutil.which("cc"):
        files = ("test_kernels.py", "test_steps.py")
        kinds.append([Part(f"{where} libraries", (*exports, f"tests/cuda/{file}")) for file in files])
    if where == "GPU":
        kinds.append([Part("GPU libraries", ("libraries/run",))])
    return in_turns(kinds)


def in_turns(lists):
    return [item for turn in itertools.zip_longest(*lists) for item in turn if item]


def races(lock, *inductor):
    names = RACES.split() + (["bert-amp", "gpt2-amp"] if importlib.util.find_spec("transformers") else [])
    command = (sys.executable, "tests/cuda/check_compile.py", "--calls", "10", "--lock", str(lock))
    return [Part("race", (*command, "--workloads", name, "--inductor", *inductor), 400) for name in names]


def page(runs):
    lines = []
    for kind in dict.fromkeys(run.part.kind for run in runs):
        own = [run for run in runs if run.part.kind == kind]
        text = "\n".join(run.text() for run in own)
        tallies = {name: len(re.findall(pattern, text, re.M)) for name, pattern in TALLIES.items()}
        tallies["programs"] = sum(map(int, re.findall(r"^(\d+) programs,", text, re.M)))
        outcomes = collections.Counter(run.outcome for run in own)
        shown = (
            ", ".join(f"{n} {name}" for name, n in counts.items() if n) for counts in (outcomes, tallies)
        )
        lines.append("{:22} {:44} {}".format(kind, *shown).rstrip())
    lines += [
        "",
        *(line for run in runs for line in re.findall(".* us a call.*|.* does not run.*", run.text())),
    ]
    bad = [run for run in runs if run.is_bad]
    for run in bad[:MOST_FAULTS_SHOWN]:
        lines.append(f"{run.log.name}, {run.outcome}:")
        lines += (f"  {line:.160}" for line in (run.findings() or run.text().splitlines())[-3:])
    lines.append(f"{len(bad)} parts have faults." if bad else "No part has found a fault.")
    return "\n".join(lines)


def enter(folder, place):
    """Unpack, and show the children where all is."""
    with tarfile.open(folder / "braze.tar.xz", "r|xz") as archive:
        archive.extractall(place, filter="data")
    os.chdir(place)
    packages = Path(importlib.util.find_spec("torch").origin).parents[1]
    triton = packages / "triton/backends/nvidia"
    for name, paths in {
        "PYTHONPATH": [place / "python", place / "benchmarks/python"],
        "LD_LIBRARY_PATH": [place / "lib", packages / "torch/lib", *packages.glob("nvidia/*/lib")],
    }.items():
        os.environ[name] = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get(name)]))
    # Triton brings the two parts of a CUDA toolkit that the checks need.
    os.environ["PATH"] += os.pathsep + str(triton / "bin")
    (place / "nvvm").mkdir()
    (place / "nvvm/libdevice").symlink_to(triton / "lib")
    os.environ.update(BRAZE_CACHE_MB="0", OMP_NUM_THREADS="2", PYTHONUNBUFFERED="1")
    os.environ.setdefault("BRAZE_TUNE_SECONDS", "10")
    os.environ.setdefault("CUDA_HOME", str(place))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, help="by when it has ended")
    parser.add_argument("--logs", type=Path, help="the folder for each part's output")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds - SPARE_SECONDS
    folder = Path(__file__).resolve().parent
    facts = json.loads((folder / "facts.json").read_text())
    torch = importlib.metadata.version("torch") if importlib.util.find_spec("torch") else "none"
    if not sys.version.startswith(facts["python"] + ".") or torch.partition("+")[0] != facts["torch"]:
        parser.error(
            f"this folder needs Python {facts['python']} with torch {facts['torch']}, "
            f"but {sys.executable} is {sys.version.split()[0]} with torch {torch}"
        )
    logs = (arguments.logs or Path(tempfile.mkdtemp(prefix="braze-logs-"))).resolve()
    logs.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    width = max(2, len(os.sched_getaffinity(0)) * 3 // 4)
    with tempfile.TemporaryDirectory() as place:
        enter(folder, Path(place))
        ask = (sys.executable, "-c", "import torch; print(torch.cuda.get_device_name())")
        [probe] = supervise([Part("probe", ask)], logs, deadline, 1)
        has_gpu = probe.outcome == "passed"
        pythons = {"cuda": (sys.executable, *["tests/cuda/emulated.py"][has_gpu:]), "cpu": (sys.executable,)}
        smoke = [Part("smoke test", (*python, "-c", SMOKE, device)) for device, python in pythons.items()]
        runs = supervise(smoke, logs, deadline, width)
        if all(run.outcome == "passed" for run in runs):
            parts = in_turns(checks(python, device, has_gpu) for device, python in pythons.items())
            # Timing needs the GPU for itself.
            runs += supervise(parts, logs, (deadline + time.monotonic()) / 2 if has_gpu else deadline, width)
            # Inductor compiles for minutes, during which no other process could time.
            for inductor in ((), ("reduce-overhead",)) if has_gpu else ():
                runs += supervise(races(Path(place) / "lock", *inductor), logs, deadline, width // 2)
    gpu = probe.text().splitlines()[-1] if has_gpu else "no GPU, so the emulated one"
    print(f"Braze {facts['commit']}, torch {torch}, Python {facts['python']}, {gpu}\n")
    print(f"{page(runs)} The logs are in {logs}.")
    sys.exit(any(run.is_bad for run in runs) or runs[0].outcome != "passed")


if __name__ == "__main__":
    main()
