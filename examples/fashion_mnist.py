"""Fashion-MNIST, by Zalando Research, as Debian's dataset-fashion-mnist package installs it."""

import gzip
import os
from pathlib import Path

import torch
from torch.utils.data import TensorDataset

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def _read(name: str, header_bytes: int) -> torch.Tensor:
    if not (FOLDER / name).exists():
        raise SystemExit(f"{FOLDER / name} is missing. Install dataset-fashion-mnist, or set FASHION_MNIST.")
    return torch.frombuffer(bytearray(gzip.decompress((FOLDER / name).read_bytes())), dtype=torch.uint8)[
        header_bytes:
    ]


def load(train: bool, count: int | None = None, size: int = 28, channels: int = 1) -> TensorDataset:
    """The first `count` images and labels. Images are padded to `size` and repeated over `channels`."""
    part = "train" if train else "t10k"
    images = _read(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[:count]
    labels = _read(f"{part}-labels-idx1-ubyte.gz", 8)[:count]
    padded = torch.nn.functional.pad(images, [(size - 28) // 2] * 4)
    return TensorDataset(((padded / 255 - 0.286) / 0.353).expand(-1, channels, -1, -1), labels.long())
