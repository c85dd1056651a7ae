"""Fashion-MNIST, by Zalando Research, as Debian's dataset-fashion-mnist package installs it."""

import gzip
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import TensorDataset
from torchvision import datasets

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def _read(name: str, header_bytes: int) -> torch.Tensor:
    if not (FOLDER / name).exists():
        raise SystemExit(f"{FOLDER / name} is missing. Install dataset-fashion-mnist, or set FASHION_MNIST.")
    return torch.frombuffer(bytearray(gzip.decompress((FOLDER / name).read_bytes())), dtype=torch.uint8)[
        header_bytes:
    ]


class Pictures(datasets.FashionMNIST):  # type: ignore[misc]
    """torchvision's data set, on the first `count` training images of those files."""

    def __init__(self, count: int, transform: Callable[[Any], torch.Tensor]) -> None:
        datasets.VisionDataset.__init__(self, FOLDER, transform=transform)
        self.data = _read("train-images-idx3-ubyte.gz", 16).view(-1, 28, 28)[:count]
        self.targets = _read("train-labels-idx1-ubyte.gz", 8)[:count]


def load(train: bool, count: int | None = None, size: int = 28, channels: int = 1) -> TensorDataset:
    """The first `count` images and labels. Images are padded to `size` and repeated over `channels`."""
    part = "train" if train else "t10k"
    images = _read(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[:count]
    labels = _read(f"{part}-labels-idx1-ubyte.gz", 8)[:count]
    padded = torch.nn.functional.pad(images, [(size - 28) // 2] * 4)
    return TensorDataset(((padded / 255 - 0.286) / 0.353).expand(-1, channels, -1, -1), labels.long())
