"""The emulated GPU must notice the faults that it is there for. These tests put them into a kernel's IR."""

import re

import pytest
import torch
from libraries import emulator

import braze

pytestmark = pytest.mark.parametrize("device", ["emulated"])


def edited(exported, folder, function, x, pattern, replacement):
    exported(function, x)
    code = next(folder.glob("graph-*/kernels.ll"))
    text, count = re.subn(pattern, replacement, code.read_text())
    assert count > 0
    code.write_text(text)
    return braze.load(folder / "model.so")


@pytest.mark.parametrize(
    ("complaint", "pattern", "replacement"),
    [
        ("outside its buffers", r"(icmp .*), 100\n", r"\1, 101\n"),
        ("misaligned", r"(store .*), align 4", r"\1, align 8"),
    ],
)
def test_a_bad_access(exported, tmp_path, capfd, complaint, pattern, replacement):
    library = edited(exported, tmp_path, torch.neg, torch.ones(100), pattern, replacement)
    with pytest.raises(RuntimeError, match="cuStreamSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS"):
        library(torch.ones(100))
    assert complaint in capfd.readouterr().err


def test_a_missing_barrier_shows_in_one_order(exported, tmp_path):
    x = torch.ones(2000)
    library = edited(exported, tmp_path, torch.sum, x, r".*call void @llvm.nvvm.barrier.*\n", "")
    assert library(x).isnan()
    emulator.configure(runs_backward=True)
    assert library(x) == 2000
