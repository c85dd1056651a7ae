"""Training steps that are small enough for the emulated GPU."""

from functools import partial

import torch
import torchvision
import workloads
from torch import nn, optim
from torch.nn import functional


def small_resnet():
    down = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), nn.BatchNorm2d(16))
    blocks = [
        torchvision.models.resnet.BasicBlock(8, 8),
        torchvision.models.resnet.BasicBlock(8, 16, 2, down),
    ]
    stem = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))


def small_gpt():
    layers = [workloads.DecoderLayer(32, 2) for _ in range(2)]
    return nn.Sequential(nn.Embedding(10, 32), *layers, nn.LayerNorm(32), nn.Linear(32, 10), nn.Flatten(0, 1))


def labelled(*shape):
    return lambda: (torch.randn(shape), torch.randint(10, shape[:1]))


WITH_MOMENTUM = partial(optim.SGD, momentum=0.9)
# Adam would blow up the rounding errors of gradients that are exactly zero in theory.
CALM_ADAM = partial(optim.AdamW, eps=1e-4)
STEPS = {
    "one-row-mlp": (partial(workloads.perceptron, [33, 50, 10]), labelled(1, 33), CALM_ADAM),
    "tall-mlp": (partial(workloads.perceptron, [12, 32, 32, 10]), labelled(500, 12), WITH_MOMENTUM),
    "cnn": (workloads.small_cnn, labelled(2, 1, 28, 28), WITH_MOMENTUM),
    "resnet": (small_resnet, labelled(4, 3, 14, 14), CALM_ADAM),
    "gpt": (small_gpt, lambda: (torch.randint(10, (2, 12)), torch.randint(10, (24,))), CALM_ADAM),
}


def step_of(model, optimizer, loss_of=functional.cross_entropy):
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def small_step(name="resnet"):
    make_model, batch, make_optimizer = STEPS[name]
    model = make_model()
    optimizer = make_optimizer(model.parameters())
    return step_of(model, optimizer), batch, model, optimizer
