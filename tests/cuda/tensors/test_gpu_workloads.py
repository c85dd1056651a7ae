"""The benchmarks' workloads at full size."""

import itertools
from dataclasses import replace
from functools import partial

import check_compile
import pytest
import workloads
from assembler import PTXAS, assert_assembles
from gpu_support import counted, launches, needs_gpu, only_emulated, waits
from jobs import JOBS, texts
from libraries import emulator
from packed import peers
from support import skipped_calls

import braze

pytestmark = needs_gpu

# Eager's on an H100.
EAGER_LAUNCHES = {"resnet18-cifar": 307, "resnet50-cifar": 760, "resnet50-cifar-amp": 828, "gpt-small": 208}


def steady_step(job, folder, monkeypatch):
    """Return its launches. The emulated GPU checks them, but computes nothing."""
    monkeypatch.setenv("BRAZE_DUMP", str(folder))
    emulator.configure(architecture=80, dry=True)
    compiled = braze.compile(job.step(job.model()), mode="reduce-overhead")
    batches = itertools.cycle([job.batch() for _ in range(3)])

    def step():
        compiled(*next(batches))

    for _ in range(8):
        step()
    skipped = skipped_calls(compiled)
    assert ([launches(step) for _ in range(3)], waits(step)) == ([(1, 0, 0)] * 3, 0), braze.explain(compiled)
    assert skipped_calls(compiled) >= skipped + 3, braze.explain(compiled)
    [ptx] = folder.glob("graph-*/kernels.ptx")
    if PTXAS:
        assert_assembles(ptx, ["sm_80", "sm_90"])
    return counted(step, "launch")[0]


@only_emulated
@pytest.mark.parametrize("name", [*workloads.WORKLOADS, "resnet50-cifar-amp"])
def test_a_steady_step_is_one_graph_of_few_kernels_that_do_not_spill(name, tmp_path, monkeypatch):
    job = JOBS[name]
    assert steady_step(job, tmp_path, monkeypatch) <= 0.6 * EAGER_LAUNCHES.get(name, float("inf"))


@only_emulated
@pytest.mark.parametrize(
    ("name", "batch"), [("bert-amp", (4, 128, 4, 2)), ("gpt2-amp", (1, 128, 128, 50257))]
)
def test_a_transformer_under_autocast_is_one_graph(name, batch, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    job = JOBS[name]
    work = replace(job.work, model=partial(job.work.model, layers=1), batch=texts(*batch))
    steady_step(replace(job, work=work), tmp_path, monkeypatch)


def test_the_check_of_compile(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(check_compile, "ROUNDS", 1)
    with (tmp_path / "lock").open("w") as lock:
        assert check_compile.check("house-mlp", 1, {"eager": {}}, lock)
    output = capsys.readouterr().out
    assert (output.count(": ok"), output.count("us a call")) == (3, 4)


def test_the_packed_timing_of_eager(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "house-mlp.bin").touch()
    peers.main("1", "eager")
    assert capsys.readouterr().out.startswith("house-mlp, eager")
