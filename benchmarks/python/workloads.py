"""The models of the Python benchmark. The C++ benchmark has those of WORKLOADS, but for the transformer."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn, randint, randn
from torch.nn import functional
from torch.optim import SGD, Adam, AdamW, Optimizer


@dataclass(frozen=True)
class Workload:
    model: Callable[[], nn.Module]
    batch: Callable[[], tuple[Tensor, ...]]
    optimizer: Callable[..., Optimizer] | None = None
    """None for inference."""
    loss: Callable[[Tensor, Tensor], Tensor] = functional.cross_entropy


def perceptron(widths: list[int], ends_in_sigmoid: bool = False) -> nn.Module:
    model = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        model.extend([nn.Linear(inputs, outputs), nn.ReLU()])
    model.pop(-1)
    return model.append(nn.Sigmoid()) if ends_in_sigmoid else model


def small_cnn() -> nn.Module:
    features = [nn.Conv2d(1, 10, 5), nn.ReLU(), nn.Conv2d(10, 20, 5), nn.ReLU()]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(20 * 20 * 20, 10))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.combine = nn.Linear(width, width)
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU())
        self.shrink = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.project(x).chunk(3, 2)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.combine(attended.transpose(1, 2).flatten(2))
        return torch.add(x, self.shrink(self.expand(x)))


class Decoder(nn.Module):
    def __init__(self, tokens: int, length: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.positions = nn.Parameter(randn(length, width) / 50)
        self.layers = nn.Sequential(*(DecoderLayer(width, heads=4) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, tokens), nn.Flatten(0, 1))

    def forward(self, ids: Tensor) -> Tensor:
        scores: Tensor = self.head(self.layers(self.embedding(ids) + self.positions))
        return scores


def images(count: int, channels: int, size: int, classes: int) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (randn(count, channels, size, size), randint(classes, (count,)))


WORKLOADS = {
    "house-mlp": Workload(
        partial(perceptron, [331, 512, 1]),
        lambda: (randn(1, 331), randn(1, 1)),
        partial(SGD, lr=1e-3),
        functional.mse_loss,
    ),
    "events-mlp": Workload(
        partial(perceptron, [8, 128, 64, 64, 64, 32, 1], ends_in_sigmoid=True),
        lambda: (randn(5000, 8), torch.rand(5000, 1).round()),
        Adam,
        functional.binary_cross_entropy,
    ),
    "mnist-cnn": Workload(small_cnn, images(64, 1, 28, 10), partial(SGD, lr=0.01, momentum=0.5)),
    "resnet18-cifar": Workload(
        partial(torchvision.models.resnet18, num_classes=10), images(32, 3, 32, 10), Adam
    ),
    "resnet50-cifar": Workload(
        partial(torchvision.models.resnet50, num_classes=100),
        images(128, 3, 32, 100),
        partial(Adam, weight_decay=5e-4),
    ),
    "gpt-small": Workload(
        partial(Decoder, tokens=1024, length=128, width=256, layers=4),
        lambda: (randint(1024, (8, 128)), randint(1024, (8 * 128,))),
        partial(AdamW, lr=3e-4),
    ),
    "resnet50-infer": Workload(torchvision.models.resnet50, lambda: (randn(1, 3, 224, 224),)),
    "resnet152-infer": Workload(torchvision.models.resnet152, lambda: (randn(1, 3, 224, 224),)),
}


class Classifier(nn.Module):
    """Gives the scores of a Hugging Face model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        scores: Tensor = self.model(ids).logits
        return scores


def bert() -> nn.Module:
    """The published shape of BERT-Mini."""
    from transformers import BertConfig, BertForSequenceClassification

    sizes: Any = {
        "hidden_size": 256,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
    }
    return Classifier(BertForSequenceClassification(BertConfig(**sizes)))


def vit() -> nn.Module:
    """The published shape of ViT-Tiny."""
    model: nn.Module = torchvision.models.VisionTransformer(224, 16, 12, 3, 192, 768)
    # It would start at zero, and so hide any error.
    model.heads = nn.Linear(192, 1000)
    return model


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(2000, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True)
        self.head = nn.Linear(256, 10)

    def forward(self, ids: Tensor) -> Tensor:
        scores: Tensor = self.head(self.lstm(self.embedding(ids))[0][:, -1])
        return scores


def tokens(count: int, length: int, classes: int) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (randint(2000, (count, length)), randint(classes, (count,)))


def _without_targets(batch: Callable[[], tuple[Tensor, ...]]) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: batch()[:1]


# Each family's model, its batch in training, and its batch in inference.
_FAMILIES: dict[str, tuple[Any, ...]] = {
    "mobilenet": (torchvision.models.mobilenet_v3_small, images(16, 3, 128, 1000), images(1, 3, 224, 1000)),
    "efficientnet": (torchvision.models.efficientnet_b0, images(8, 3, 128, 1000), images(1, 3, 224, 1000)),
    "vit": (
        vit,
        images(4, 3, 224, 1000),
        images(1, 3, 224, 1000),
    ),
    "bert": (bert, tokens(8, 128, 2), tokens(1, 128, 2)),
    "lstm": (Recurrent, tokens(32, 35, 10), tokens(1, 35, 10)),
}
OTHER_WORKLOADS = {
    f"{name}-{use}": workload
    for name, (model, training, inference) in _FAMILIES.items()
    for use, workload in (
        ("train", Workload(model, training, AdamW)),
        ("infer", Workload(model, _without_targets(inference))),
    )
}
