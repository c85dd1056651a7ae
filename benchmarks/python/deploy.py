"""Sets libraries from `braze compile` beside Braze's JIT and AOTInductor's packages, on pretrained models."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torch._inductor
import transformers
from timing import latencies, seconds_of
from torch import Tensor, nn

import braze

COMMAND = Path(braze.__file__).parents[2] / "bin" / "braze"

# Each is a process that ends after its first result.
START_BRAZE = r"""
#include <stdlib.h>
#include "model.h"
int main(void) {
  braze_tensor tensors[MODEL_INPUT_COUNT + MODEL_OUTPUT_COUNT];
  for (int i = 0; i < MODEL_INPUT_COUNT + MODEL_OUTPUT_COUNT; ++i) {
    tensors[i] = i < MODEL_INPUT_COUNT ? model_inputs(NULL)[i] : model_outputs(NULL)[i - MODEL_INPUT_COUNT];
    tensors[i].data = calloc(braze_bytes(&tensors[i]), 1);
  }
  braze_model* model = model_create(MODEL_FORMAT, 0);
  return model_run(model, tensors, MODEL_INPUT_COUNT, tensors + MODEL_INPUT_COUNT, MODEL_OUTPUT_COUNT);
}
"""
START_INDUCTOR = r"""
#include <ATen/ops/zeros.h>
#include <torch/csrc/inductor/aoti_runner/model_container_runner_cpu.h>
int main() {
  torch::inductor::AOTIModelContainerRunnerCpu runner("%s", 1);
  runner.run({%s});
}
"""


def image_model(name: str) -> tuple[nn.Module, tuple[Tensor, ...]]:
    return timm.create_model(name, pretrained=True).eval(), (torch.randn(1, 3, 224, 224),)


def distilbert() -> tuple[nn.Module, tuple[Tensor, ...]]:
    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased", return_dict=False)
    return model, (torch.randint(999, (1, 128)), torch.ones(1, 128, dtype=torch.int64))


MODELS: dict[str, Callable[[], tuple[nn.Module, tuple[Tensor, ...]]]] = {
    "resnet50": lambda: image_model("resnet50.a1_in1k"),
    "distilbert": distilbert,
    "resnet18-traced": lambda: image_model("resnet18.a1_in1k"),
}


def run(folder: Path, *command: object) -> None:
    subprocess.run([str(word) for word in command], cwd=folder, check=True)


def start_seconds(folder: Path, program: str) -> float:
    return statistics.median(seconds_of(lambda: run(folder, program)) for _ in range(7))


def build_braze(folder: Path, model: nn.Module, inputs: tuple[Tensor, ...], traced: bool) -> list[Any]:
    if traced:
        torch.jit.trace(model, inputs).save(folder / "model.pt2")
    else:
        torch.export.save(torch.export.export(model, inputs), folder / "model.pt2")
    shapes = [f"--input=f32{list(tensor.shape)}" for tensor in inputs if traced]
    seconds = seconds_of(lambda: run(folder, COMMAND, "compile", "model.pt2", "-o", "model.so", *shapes))
    (folder / "start.c").write_text(START_BRAZE)
    run(folder, "cc", "start.c", "./model.so", "-o", "start-braze")
    size = (folder / "model.so").stat().st_size
    return [braze.load(folder / "model.so"), size, seconds, start_seconds(folder, "./start-braze")]


def build_inductor(folder: Path, model: nn.Module, inputs: tuple[Tensor, ...]) -> list[Any]:
    """With freezing, and started from its unpacked library, which are its best settings."""
    program, package = torch.export.export(model, inputs), str(folder / "inductor.pt2")
    settings = {"freezing": True, "force_disable_caches": True}
    seconds = seconds_of(
        lambda: torch._inductor.aoti_compile_and_package(
            program, package_path=package, inductor_configs=settings
        )
    )
    run(folder, sys.executable, "-m", "zipfile", "--extract", package, "unpacked")
    library = next((folder / "unpacked").rglob("*.so"))
    types = {torch.float32: "at::kFloat", torch.int64: "at::kLong"}
    tensors = ", ".join(f"at::zeros({{{', '.join(map(str, x.shape))}}}, {types[x.dtype]})" for x in inputs)
    (folder / "start.cpp").write_text(START_INDUCTOR % (library, tensors))
    root = Path(torch.__file__).parent
    flags = [
        "-std=c++20",
        f"-I{root}/include",
        f"-L{root}/lib",
        f"-Wl,-rpath,{root}/lib",
        "-ltorch_cpu",
        "-lc10",
    ]
    # The model asks for libtorch.so. That of a CUDA build would load CUDA too, so it gets an empty one.
    run(folder, "cc", "-shared", "-xc", "/dev/null", "-Wl,-soname,libtorch.so", "-o", "libtorch.so")
    flags += ["-Wl,--no-as-needed", "./libtorch.so"]
    run(folder, "c++", "start.cpp", f"-Wl,-rpath,{folder}", *flags, "-o", "start-inductor")
    start = start_seconds(folder, "./start-inductor")
    return [torch._inductor.aoti_load_package(package), library.stat().st_size, seconds, start]


def first_tensor(result: Any) -> Tensor:
    return result if isinstance(result, Tensor) else first_tensor(result[0])


@torch.no_grad()
def measure(name: str, folder: Path, rounds: int) -> None:
    model, inputs = MODELS[name]()
    builds = {
        "Braze": build_braze(folder, model, inputs, name.endswith("-traced")),
        "AOTInductor": build_inductor(folder, model, inputs),
    }
    jit = braze.compile(model, mode="reduce-overhead")
    ways = [model, jit, *(build[0] for build in builds.values())]
    table = latencies([partial(way, *inputs) for way in ways], rounds)
    assert braze.stats(jit)["compiled_calls"] > 0
    expected = first_tensor(model(*inputs))
    for column, (maker, (way, size, seconds, start)) in enumerate(builds.items(), 2):
        error = (first_tensor(way(*inputs)) - expected).norm() / expected.norm()
        latency = statistics.median(row[column] for row in table)
        over_eager, over_jit = (
            statistics.median(row[base] / row[column] for row in table) for base in (0, 1)
        )
        cells = [f"`{name}`", maker, f"{size / 2**20:.1f}", f"{seconds:.1f}", f"{start * 1e3:.0f}"]
        cells += [f"{latency * 1e3:.1f}", f"{over_eager:.2f}x", f"{over_jit:.2f}x", f"{error:.0e}"]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    print(
        "| Model | Library | MiB | Compile, s | Start, ms | Latency, ms | Over eager | Over the JIT | Error |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
