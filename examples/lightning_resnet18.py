"""Trains ResNet-18 on Fashion-MNIST under Lightning. One call of braze.compile is all that changes."""

import argparse

import fashion_mnist
import lightning
import torch
import torchvision
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import braze


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = torchvision.models.resnet18(num_classes=10)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        loss = cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=9600, help="how many to train on, up to 60000")
    images = parser.parse_args().images
    lightning.seed_everything(0)
    train = DataLoader(fashion_mnist.load(True, images, size=32, channels=3), batch_size=32, shuffle=True)
    validation = DataLoader(fashion_mnist.load(False, images // 4, size=32, channels=3), batch_size=32)

    module = braze.compile(Classifier())
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(module, train, validation)
    print(f"Accuracy {trainer.callback_metrics['accuracy']:.1%}")
    print(braze.explain(module))


if __name__ == "__main__":
    main()
