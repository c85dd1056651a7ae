import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from launch import program, python, torchrun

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


def test_training_in_c_follows_eager(tmp_path, monkeypatch):
    python(ROOT / "examples/export_cnn.py", tmp_path, "--images=6400")
    shutil.copy(ROOT / "examples/train_in_c.c", tmp_path)
    monkeypatch.chdir(tmp_path)
    program(
        "cc", "-Wall", "-Wextra", "-Werror", "train_in_c.c", "./trainer.so", "./classifier.so", "-o", "train"
    )
    output = program("./train")

    monkeypatch.syspath_prepend(ROOT / "examples")
    import export_cnn
    import fashion_mnist

    model, losses = export_cnn.make_model(), []
    optimizer = torch.optim.Adam(model.parameters())
    for images, labels in torch.utils.data.DataLoader(fashion_mnist.load(True, 6400), 64):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.998
        losses.append(loss.item())
    got = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    # A ReLU that rounds the other way moves later steps a little.
    assert got[:2] == pytest.approx(losses[:20:10], rel=1e-3) and got == pytest.approx(losses[::10], rel=0.02)
    images, labels = fashion_mnist.load(False, 6400).tensors
    right = (model(images).argmax(1) == labels).sum().item()
    assert right > 4800 and int(re.search(r"(\d+) of 6400", output)[1]) == pytest.approx(right, abs=40)


@pytest.mark.pretrained
def test_chat():
    chat = (
        ROOT / "examples/chat.py",
        "--dtype=float32",
        "--tokens=24",
        "What is the capital of France?",
        "Why?",
    )
    output = python(*chat)
    assert "Paris" in output and len(re.findall(r"\[\d+ tokens a second\]", output)) == 2
    assert compiled_calls(output) > 0


@pytest.mark.pretrained
def test_race_with_llama_cpp(tmp_path):
    """A script stands in for llama-bench, and reads the model that it is given."""
    stand_in = tmp_path / "llama-bench"
    stand_in.write_text(
        f"#!{sys.executable}\nimport gguf, sys\n"
        "assert len(gguf.GGUFReader(sys.argv[2]).tensors) == 272\n"
        """print('[{"avg_ts": 40}, {"avg_ts": 50}]')\n"""
    )
    stand_in.chmod(0o755)
    output = python(
        ROOT / "benchmarks/python/compare.py", "decode-bf16", "--rounds=1", "--llama-bench", stand_in
    )
    assert re.search(r"`decode-bf16`( \| [\d.]+){3} \| 20.0 \| [\d.]+ \| \d+% of \d+ GB/s", output)


@pytest.mark.pretrained
@pytest.mark.parametrize("options", [(), ("--lora",)])
def test_trainer(options):
    output = python(ROOT / "examples/trainer_minilm.py", "--steps=10", *options)
    assert float(re.search(r"within ([\d.]+) of eager's", output)[1]) < 1e-4
    assert compiled_calls(output) > 0


def test_resnet50_stages():
    output = python(ROOT / "examples/resnet50_stages.py", "--batch=2", "--steps=1")
    assert len(re.findall(r"\dx +[\d.]+x", output)) == 6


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
