"""NVIDIA's assembler takes every kernel, and needs no memory for its registers."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import workloads
from launch import command, refusal
from libraries import EMULATOR

import braze

PTXAS = shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")
MODEL = Path(__file__).parents[1] / "fixtures" / "model.pt2"

pytestmark = pytest.mark.skipif(not PTXAS or not EMULATOR.exists(), reason="there is no CUDA toolkit")


def assert_assembles(ptx, architectures):
    runs = [
        subprocess.Popen(
            [PTXAS, "-v", f"-arch={name}", ptx, "-o", ptx.with_suffix(f".{name}")],
            stderr=subprocess.PIPE,
            text=True,
        )
        for name in architectures
    ]
    for run in runs:
        report = run.communicate()[1]
        assert run.returncode == 0, report
        spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", report)
        assert len(spills) >= ptx.read_text().count(".entry") > 0 and set(spills) == {("0", "0")}


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_workloads(name, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_DUMP", str(tmp_path))
    work = workloads.WORKLOADS[name]
    model = work.model().train(work.optimizer is not None)
    optimizer = work.optimizer and work.optimizer(model.parameters())

    def step(x, y):
        optimizer.zero_grad()
        work.loss(model(x), y).backward()
        optimizer.step()

    braze.export(step if optimizer else model, work.batch(), tmp_path / "model.so", target="cuda:sm_80")
    (tmp_path / "model.so").unlink()
    assert_assembles(tmp_path / "graph-0" / "kernels.ptx", ["sm_80", "sm_90"])


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_command_needs_no_gpu(architecture, tmp_path):
    arguments = ["compile", MODEL, "--input", "f32[3,4]", f"--target=cuda:{architecture}", "-o"]
    command(*arguments, tmp_path / "model.ptx", "--emit=ptx")
    assert f".target {architecture}" in (tmp_path / "model.ptx").read_text()
    assert_assembles(tmp_path / "model.ptx", [architecture])
    command(*arguments, tmp_path / "model.so")
    assert "library matmul of addmm" in command("inspect", tmp_path / "model.so")
    assert "cannot tune" in refusal(*arguments, tmp_path / "model.so", "--mode=max-autotune")


def test_without_a_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CUDA_LIBRARY", "libmissing.so")
    command("compile", MODEL, "--input", "f32[3,4]", "--target=cuda:sm_80", "-o", tmp_path / "model.so")
    assert "Install NVIDIA's driver" in refusal("run", tmp_path / "model.so")
