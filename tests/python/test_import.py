import os
import subprocess
import sys

import pytest


def run(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=300,
    )


def test_another_torch_is_a_clear_error():
    result = run("import torch; torch.__version__ = '2.13.0+cpu'; import braze")
    assert result.returncode == 1
    assert "ImportError: Braze was built for torch" in result.stderr
    assert "torch 2.13.0+cpu is installed" in result.stderr


def test_torch_compile_finds_the_backend(tmp_path):
    code = """
import sys, torch
assert "braze" not in sys.modules
fast = torch.compile(lambda x: x.sin() + 1, backend="braze")
for _ in range(4):
    x = torch.randn(9)
    torch.testing.assert_close(fast(x), x.sin() + 1)
"""
    result = run(code, BRAZE_DUMP=str(tmp_path))
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.rglob("*.s"))


@pytest.mark.parametrize("order", [("triton", "braze"), ("braze", "triton")])
def test_triton_s_llvm_does_not_clash(order):
    pytest.importorskip("triton")
    code = f"""
import {order[0]}, {order[1]}, torch
from triton._C.libtriton import ir, llvm
fast = braze.compile(lambda x: x.exp() * 2)
for _ in range(4):
    llvm.init_targets()
    ir.load_dialects(ir.context())
    x = torch.randn(9)
    torch.testing.assert_close(fast(x), x.exp() * 2)
assert braze.stats(fast)["compiled_calls"]
"""
    result = run(code)
    assert result.returncode == 0, result.stderr
