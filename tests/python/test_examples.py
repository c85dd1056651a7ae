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


def test_peers_take_part():
    output = python(
        ROOT / "benchmarks/python/bench.py",
        "mobilenet-infer",
        "--rounds=1",
        "--ways",
        "onnxruntime",
        "openvino",
    )
    assert re.search(r"onnxruntime [\d.]+x +openvino [\d.]+x", output)


def test_comparison_draws_its_chart(tmp_path):
    output = python(
        ROOT / "benchmarks/python/compare.py", "house-mlp", "--rounds=1", f"--chart={tmp_path}/chart.svg"
    )
    assert re.search(r"FMA peak \d+ GFLOP/s, bandwidth \d+ GB/s", output)
    chart = (tmp_path / "chart.svg").read_text()
    assert all(label in chart for label in ("house-mlp", "Braze, default", "Inductor", "C++ eager"))
