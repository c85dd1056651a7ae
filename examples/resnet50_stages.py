"""Speeds up ResNet-50 training on Fashion-MNIST stage by stage, and prints what each stage gains.

A stage that loses time is left out of the next ones, as mixed precision does without bfloat16 hardware.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import fashion_mnist
import torch
import torchvision
from torch import Tensor

import braze


@dataclass(frozen=True)
class Setup:
    memory_format: torch.memory_format = torch.contiguous_format
    mixed_precision: bool = False
    compiled: Literal["nothing", "model", "step"] = "nothing"
    mode: Literal["default", "reduce-overhead"] = "default"


STAGES: dict[str, Callable[[Setup], Setup]] = {
    "channels-last": lambda setup: replace(setup, memory_format=torch.channels_last),
    "mixed precision": lambda setup: replace(setup, mixed_precision=True),
    "compiled model": lambda setup: replace(setup, compiled="model"),
    "compiled step": lambda setup: replace(setup, compiled="step"),
    "reduce-overhead": lambda setup: replace(setup, compiled="step", mode="reduce-overhead"),
}


def seconds_per_step(setup: Setup, batches: list[tuple[Tensor, Tensor]]) -> float:
    torch.manual_seed(0)
    model = torchvision.models.resnet50(num_classes=10).to(memory_format=setup.memory_format)
    optimizer = torch.optim.Adam(model.parameters())
    forward = braze.compile(model) if setup.compiled == "model" else model

    def step(x: Tensor, y: Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=setup.mixed_precision):
            loss = torch.nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()

    run = braze.compile(step, mode=setup.mode) if setup.compiled == "step" else step
    warm_up = 1 if setup.compiled == "nothing" else 4
    times = []
    for x, y in batches[4 - warm_up :]:
        start = time.perf_counter()
        run(x.contiguous(memory_format=setup.memory_format), y)
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=5, help="how many to time in each stage")
    arguments = parser.parse_args()
    if arguments.batch < 2 or arguments.steps < 1:
        parser.error("it takes a batch of at least 2, and at least 1 step")
    images, labels = fashion_mnist.load(
        True, arguments.batch * (4 + arguments.steps), size=32, channels=3
    ).tensors
    batches = list(zip(images.split(arguments.batch), labels.split(arguments.batch), strict=True))

    best = Setup()
    eager = best_seconds = seconds_per_step(best, batches)
    print(
        f"{'Stage':16} {'ms a step':>10} {'Gain':>7} {'In all':>7}\n{'eager':16} {1e3 * eager:10.1f}",
        flush=True,
    )
    for name, change in STAGES.items():
        seconds = seconds_per_step(change(best), batches)
        gain = best_seconds / seconds
        verdict = "" if gain > 1 else "  left out"
        print(f"{name:16} {1e3 * seconds:10.1f} {gain:6.2f}x {eager / seconds:6.2f}x{verdict}", flush=True)
        if gain > 1:
            best, best_seconds = change(best), seconds


if __name__ == "__main__":
    main()
