"""An LSTM reaches the recorder as ops of Braze's own, one for each layer and direction."""

import pytest
import torch
from support import lockstep
from torch import nn
from torch.utils.checkpoint import checkpoint

import braze

LAYERS = {
    "plain": {},
    "deep": {"num_layers": 3, "dropout": 0.3, "batch_first": True},
    "both ways": {"num_layers": 2, "bidirectional": True, "bias": False},
}


def inputs_for(layer, steps, batch, dtype=torch.float32):
    state = (layer.num_layers * (1 + layer.bidirectional), batch, layer.hidden_size)
    shapes = [(batch, steps, 7) if layer.batch_first else (steps, batch, 7), state, state]
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(("steps", "batch", "width"), [(1, 1, 1), (5, 1, 16), (9, 13, 35)])
def test_results_and_all_gradients(kind, steps, batch, width):
    def make():
        layer = nn.LSTM(7, width, **LAYERS[kind])

        def function(x, h, c):
            y, (last, cells) = layer(x, (h, c))
            loss = y.sin().sum() + last.cos().sum() + cells.square().sum()
            return y, last, cells, torch.autograd.grad(loss, [x, h, c, *layer.parameters()])

        return function, lambda f, call: f(*inputs_for(layer, steps, batch))

    stats = braze.stats(lockstep(make, calls=3, fullgraph=True))
    assert set(stats["fallback_ops"]) <= {"aten::bernoulli_"}


def test_backward_outside_the_call():
    def make():
        layer = nn.LSTM(7, 20, 2)

        def drive(f, call):
            layer.zero_grad()
            f(torch.randn(6, 4, 7))[0][-1].sum().backward()
            return [p.grad for p in layer.parameters()]

        return layer, drive

    stats = braze.stats(lockstep(make, calls=4))
    assert (stats["graphs"], stats["fallback_ops"]) == (2, {})


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_inference_on_a_long_sequence(mode, context):
    def make():
        return nn.LSTM(7, 32, 2), context()(lambda f, call: f(torch.randn(300, 8, 7)))

    assert braze.stats(lockstep(make, mode, calls=5))["fallback_ops"] == {}


@pytest.mark.parametrize("checkpointed", [False, True])
def test_outputs_may_be_changed_in_place(checkpointed):
    def make():
        layer = nn.LSTM(7, 5, batch_first=True).double()

        def forward(x):
            return layer(x)[0].relu_()

        def drive(f, call):
            x = torch.randn(3, 4, 7).double()
            return torch.autograd.grad(f(x).sum(), list(layer.parameters()))

        return (lambda x: checkpoint(forward, x, use_reentrant=False)) if checkpointed else forward, drive

    lockstep(make, calls=4)


def test_second_derivatives():
    def make():
        layer = nn.LSTM(7, 5, bidirectional=True).double()

        def function(x, h, c):
            (slope,) = torch.autograd.grad(layer(x, (h, c))[0].square().sum(), x, create_graph=True)
            return torch.autograd.grad(slope.square().sum(), [x, h, c, *layer.parameters()])

        return function, lambda f, call: f(*inputs_for(layer, 4, 3, torch.float64))

    lockstep(make, calls=3)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_projections_run_as_their_cells():
    lockstep(lambda: (nn.LSTM(7, 9, proj_size=4), lambda f, call: f(torch.randn(5, 3, 7))), calls=3)


def test_a_weight_of_the_wrong_shape_raises():
    layer = nn.LSTM(7, 9).double()
    layer.weight_hh_l0.data = torch.randn(36, 8).double()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        braze.compile(layer)(torch.randn(5, 3, 7).double())
