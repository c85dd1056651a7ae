"""Writes what train_in_c.c needs into a folder: a CNN's classifier and its training step, and the data."""

import argparse
from pathlib import Path

import fashion_mnist
import torch
from torch import Tensor, nn

import braze

BATCH = 64


def make_model() -> nn.Module:
    torch.manual_seed(0)
    features = [nn.Conv2d(1, 10, 5), nn.ReLU(), nn.Conv2d(10, 20, 5), nn.ReLU()]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(20 * 20 * 20, 10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=60000)
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    model = make_model()
    optimizer = torch.optim.Adam(model.parameters())

    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    images, labels = torch.zeros(BATCH, 1, 28, 28), torch.zeros(BATCH, dtype=torch.int64)
    braze.export(step, (images, labels), folder / "trainer.so")
    braze.export(lambda images: model(images).argmax(1), images, folder / "classifier.so")

    # Each batch is its images, and then its labels.
    for name in ("train", "test"):
        data = fashion_mnist.load(name == "train", arguments.images)
        with (folder / f"{name}.bin").open("wb") as file:
            for batch in torch.utils.data.DataLoader(data, BATCH, drop_last=True):
                file.writelines(tensor.numpy().tobytes() for tensor in batch)


if __name__ == "__main__":
    main()
