import re
from pathlib import Path

import pytest
from launch import python, torchrun

ROOT = Path(__file__).parents[2]


def compiled_calls(output):
    return int(re.search(r"(\d+) of them ran compiled code", output)[1])


def test_readme():
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert compiled_calls(python("-c", code)) > 0


def test_lightning_resnet18():
    assert compiled_calls(python(ROOT / "examples/lightning_resnet18.py", "--images=192")) > 0


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_distributed_cnn(dtype):
    output = torchrun(ROOT / "examples/distributed_cnn.py", "--images=6400", f"--dtype={dtype}")
    assert compiled_calls(output) > 0
    assert float(re.search(r"Accuracy ([\d.]+)%", output)[1]) > 50


def test_resnet50_stages():
    output = python(ROOT / "examples/resnet50_stages.py", "--batch=2", "--steps=1")
    assert len(re.findall(r"\dx +[\d.]+x", output)) == 5


@pytest.mark.parametrize("options", [[], ["--lightning=6"]])
def test_benchmark(options):
    assert "default" in python(ROOT / "benchmarks/python/bench.py", "house-mlp", "--rounds=1", *options)
