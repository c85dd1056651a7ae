"""A compiled module's methods other than forward."""

import copy
import inspect
import re

import pytest
import torch
from support import assert_same, lockstep
from torch import nn

import braze


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.head = (nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(3))

    def forward(self, x):
        return self.decoder(x)

    def encode(self, x, scale=2):
        return self.encoder(x) * scale

    def sample(self, count):
        return torch.randn(count, 4).matmul(self.head[0].weight).sin()

    def generate(self, x):
        x = self.encode(x)
        for _ in range(3):
            x = self(x)
        return self.head(x)

    def unroll(self, x):
        while x.abs().max() > 0.6:
            x = self.decoder(x)
        return self.decoder(x)

    def frozen(self):
        return self.requires_grad_(False)


@pytest.mark.parametrize(
    ("call", "parts"),
    [
        (lambda model: model.encode(torch.randn(3, 4), scale=3), ["encode"]),
        (lambda model: model.sample(5), ["sample"]),
        (lambda model: model.generate(torch.randn(3, 4)), ["encoder", "head"]),
        (lambda model: model.unroll(torch.full((3, 4), 5.0)), ["decoder"]),
    ],
)
def test_nothing_stays_eager(call, parts, mode):
    def make():
        model = Coder()

        def drive(model, _):
            result = call(model)
            result.sum().backward()
            return result, [parameter.grad for parameter in model.parameters()]

        return model, drive

    fast = lockstep(make, mode, calls=8)
    sections = re.findall(
        r"^(\w+):\n\d+ calls, [1-9]\d* of them ran compiled", braze.explain(fast), re.MULTILINE
    )
    assert sections == parts, braze.explain(fast)


def test_the_original_stays_eager_and_unchanged():
    model = Coder()
    before = [set(vars(part)) for part in model.modules()]
    fast = braze.compile(model)
    for _ in range(3):
        fast.generate(torch.ones(1, 4))
    with pytest.raises(RuntimeError):
        fast.generate(torch.ones(1, 5))
    calls = braze.stats(fast)["calls"]
    assert_same(copy.deepcopy(model).generate(torch.ones(1, 4)), model.generate(torch.ones(1, 4)))
    assert braze.stats(fast)["calls"] == calls and [set(vars(part)) for part in model.modules()] == before


def test_methods_look_and_act_as_before():
    model = Coder()
    fast = braze.compile(model, fullgraph=True)
    assert inspect.signature(fast.encode) == inspect.signature(model.encode) and fast.encode.__self__ is fast
    assert all(fast.frozen() is fast for _ in range(5))
    for _ in range(4):
        assert_same(fast.unroll(torch.ones(2, 4)), model.unroll(torch.ones(2, 4)))
    fast.encode = lambda x: "replaced"
    assert fast.encode(0) == model.encode(0) == "replaced"
