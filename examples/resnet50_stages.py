"""Speeds up ResNet-50 training on Fashion-MNIST stage by stage, and prints what each stage gains.

A stage that loses time is left out of the next ones, as mixed precision does without bfloat16 hardware.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import fashion_mnist
import torch
import torchvision
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms

import braze

WARM_UP = 4


@dataclass(frozen=True)
class Setup:
    memory_format: torch.memory_format = torch.contiguous_format
    mixed_precision: bool = False
    compiled: Literal["nothing", "model", "step"] = "nothing"
    mode: Literal["default", "reduce-overhead"] = "default"
    compiled_loader: bool = False


STAGES: dict[str, Callable[[Setup], Setup]] = {
    "channels-last": lambda setup: replace(setup, memory_format=torch.channels_last),
    "mixed precision": lambda setup: replace(setup, mixed_precision=True),
    "compiled model": lambda setup: replace(setup, compiled="model"),
    "compiled step": lambda setup: replace(setup, compiled="step"),
    "reduce-overhead": lambda setup: replace(setup, compiled="step", mode="reduce-overhead"),
    "compiled loader": lambda setup: replace(setup, compiled_loader=True),
}


def seconds_per_step(setup: Setup, loader: DataLoader[Any]) -> float:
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
    moments = []
    for x, y in braze.compile(loader) if setup.compiled_loader else loader:
        run(x.expand(-1, 3, -1, -1).contiguous(memory_format=setup.memory_format), y)
        moments.append(time.perf_counter())
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(moments[WARM_UP - 1 :]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=5, help="how many to time in each stage")
    arguments = parser.parse_args()
    if arguments.batch < 2 or arguments.steps < 1:
        parser.error("it takes a batch of at least 2, and at least 1 step")
    augment = transforms.Compose(
        [
            transforms.RandomCrop(32, padding=4),
            transforms.RandomHorizontalFlip(),
            transforms.GaussianBlur(3),
            transforms.ToTensor(),
            transforms.Normalize(0.286, 0.353),
        ]
    )
    pictures = fashion_mnist.Pictures(arguments.batch * (WARM_UP + arguments.steps), augment)
    loader: DataLoader[Any] = DataLoader(pictures, arguments.batch, shuffle=True)

    best = Setup()
    eager = best_seconds = seconds_per_step(best, loader)
    print(
        f"{'Stage':16} {'ms a step':>10} {'Gain':>7} {'In all':>7}\n{'eager':16} {1e3 * eager:10.1f}",
        flush=True,
    )
    for name, change in STAGES.items():
        seconds = seconds_per_step(change(best), loader)
        gain = best_seconds / seconds
        verdict = "" if gain > 1 else "  left out"
        print(f"{name:16} {1e3 * seconds:10.1f} {gain:6.2f}x {eager / seconds:6.2f}x{verdict}", flush=True)
        if gain > 1:
            best, best_seconds = change(best), seconds


if __name__ == "__main__":
    main()
