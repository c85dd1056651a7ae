"""A recurrent layer reaches the recorder as a scan, which is unrolled or becomes a loop."""

import itertools
import random

import pytest
import torch
from support import assert_same, lockstep, serve
from torch import nn
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import braze

CELLS = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", **options),
}
LAYERS = {
    "plain": {},
    "deep": {"num_layers": 3, "dropout": 0.3, "batch_first": True},
    "both ways": {"num_layers": 2, "bidirectional": True, "bias": False},
}


def inputs_for(layer, steps, batch, dtype=torch.float32):
    state = (layer.num_layers * (1 + layer.bidirectional), batch, layer.hidden_size)
    shapes = [(batch, steps, 7) if layer.batch_first else (steps, batch, 7), state]
    shapes += [state] * isinstance(layer, nn.LSTM)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(layer, x, *state, lengths=None):
    first = state if len(state) == 2 else state[0]
    if lengths is None:
        results = layer(x, first)
    else:
        packed = rnn.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
        packed, last = layer(packed, first)
        results = rnn.pad_packed_sequence(packed, layer.batch_first, padding_value=-2), last
    loss = sum(part.sin().sum() for part in tree_leaves(results))
    return results, torch.autograd.grad(loss, [x, *state, *layer.parameters()])


def lengths_up_to(longest, batch):
    lengths = [longest, *(random.randint(1, longest) for _ in range(batch - 1))]
    return torch.tensor(random.sample(lengths, batch))


@pytest.mark.parametrize(
    ("cell", "kind", "size"),
    [
        *itertools.product(["lstm"], LAYERS, [(1, 1, 1), (5, 1, 16), (9, 13, 35)]),
        *itertools.product(["gru", "tanh", "relu"], LAYERS, [(4, 7, 19)]),
        ("gru", "plain", (1, 1, 1)),
        ("gru", "plain", (270, 2, 8)),
    ],
)
def test_results_and_all_gradients(cell, kind, size):
    steps, batch, width = size

    def make():
        layer = CELLS[cell](7, width, **LAYERS[kind])
        return (
            lambda *inputs: with_gradients(layer, *inputs),
            lambda f, call: f(*inputs_for(layer, steps, batch)),
        )

    stats = braze.stats(lockstep(make, calls=3, fullgraph=True))
    assert set(stats["fallback_ops"]) <= {"aten::bernoulli_"}


@pytest.mark.parametrize("cell", CELLS)
def test_one_graph_serves_all_lengths_and_batches(cell):
    layer = CELLS[cell](7, 20, 2, bidirectional=True, batch_first=True)
    sizes = [(5, 3), (8, 9), (11, 6), (6, 5), (2, 2), (30, 7), (3, 13), (9, 9)]
    calls = [inputs_for(layer, *size) for size in sizes]
    fast = serve(lambda *inputs: with_gradients(layer, *inputs), calls[:4], calls[4:], most_graphs=1)
    assert braze.stats(fast)["fallback_ops"] == {}


@pytest.mark.parametrize(("cell", "batch_first"), [("lstm", True), ("gru", False), ("relu", True)])
def test_packed_sequences_of_any_lengths(cell, batch_first):
    random.seed(0)
    layer = CELLS[cell](7, 20, 2, bidirectional=True, batch_first=batch_first)
    sizes = [(5, 3), (8, 9), (11, 6), (6, 5), (12, 8), (9, 3), (30, 7), (3, 13), (17, 2)]
    calls = [(lengths_up_to(*size), *inputs_for(layer, *size)) for size in sizes]

    def function(lengths, *inputs):
        return with_gradients(layer, *inputs, lengths=lengths)

    fast = serve(function, calls[:6], calls[6:], most_graphs=2)
    assert set(braze.stats(fast)["fallback_ops"]) <= {"aten::sort"}


def test_the_same_shapes_with_other_lengths(mode):
    def make():
        layer = nn.GRU(7, 9).requires_grad_(False)
        lengths = torch.tensor([6, 4, 2])

        def drive(f, call):
            lengths.copy_(torch.tensor([6, 4, 2] if call < 8 else [6, 3, 3]))
            return f(torch.randn(6, 3, 7))

        return lambda x: rnn.pad_packed_sequence(layer(rnn.pack_padded_sequence(x, lengths))[0]), drive

    lockstep(make, mode, calls=11)


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("shape", [(6, 4), (6, 4, 2, 3)])
def test_packing_of_longer_padding_and_any_rows(context, shape):
    def function(x):
        packed = rnn.pack_padded_sequence(x * 2, [4, 2, 2, 1])
        return packed.data, packed.batch_sizes, rnn.pad_packed_sequence(packed, True, 3, total_length=7)

    def drive(f, call):
        x = torch.randn(shape, requires_grad=True)
        with context():
            results = f(x)
        total = results[2][0].square().sum()
        return results, torch.autograd.grad(total, x) if total.requires_grad else f(torch.randint(9, shape))

    lockstep(lambda: (function, drive), calls=4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_autocast_leaves_padding_alone(dtype):
    packed = rnn.pack_padded_sequence(torch.randn(5, 3, 4, dtype=dtype), [5, 2, 1])
    function = torch.autocast("cpu")(rnn.pad_packed_sequence)
    lockstep(lambda: (function, lambda f, call: f(packed)), calls=4)


@pytest.mark.parametrize("lengths", [[3, 0], [2, 3], [3, 2, 1], [[3, 2]]])
def test_bad_lengths_raise_as_in_eager(lengths):
    arguments = torch.randn(3, 2, 4), torch.tensor(lengths)
    with pytest.raises(RuntimeError) as eager:
        rnn.pack_padded_sequence(*arguments)
    with pytest.raises(RuntimeError) as compiled:
        braze.compile(rnn.pack_padded_sequence)(*arguments)
    assert str(compiled.value).splitlines()[0] == str(eager.value).splitlines()[0]


def test_batch_sizes_that_leave_rows_out_are_libtorchs_case():
    layer = nn.GRU(7, 9)
    packed = rnn.PackedSequence(torch.randn(9, 7), torch.tensor([3, 2, 1]))
    lockstep(lambda: (lambda x: layer(x)[1], lambda f, call: f(packed)), calls=4)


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


def test_a_loop_sees_a_new_weight():
    layer = nn.GRU(7, 32).requires_grad_(False)
    calls = [(torch.randn(length, 3, 7),) for length in range(4, 12)]
    fast = serve(layer, calls[:5], calls[5:], most_graphs=1)
    layer.weight_hh_l0.data[5] += 1
    assert_same(fast(*calls[0]), layer(*calls[0]))


@pytest.mark.parametrize("cell", ["lstm", "tanh"])
@pytest.mark.parametrize("checkpointed", [False, True])
def test_outputs_may_be_changed_in_place(cell, checkpointed):
    def make():
        layer = CELLS[cell](7, 5, batch_first=True).double()

        def forward(x):
            return layer(x)[0].relu_()

        def drive(f, call):
            x = torch.randn(3, 4, 7).double()
            return torch.autograd.grad(f(x).sum(), list(layer.parameters()))

        return (lambda x: checkpoint(forward, x, use_reentrant=False)) if checkpointed else forward, drive

    lockstep(make, calls=4)


@pytest.mark.parametrize(("cell", "lengths"), [("lstm", None), ("gru", [4, 2, 1])])
def test_second_derivatives(cell, lengths):
    def make():
        layer = CELLS[cell](7, 5, bidirectional=True).double()

        def function(x, *state):
            sequence = rnn.pack_padded_sequence(x, lengths) if lengths else x
            y = layer(sequence, state if cell == "lstm" else state[0])[0]
            (slope,) = torch.autograd.grad(tree_leaves(y)[0].square().sum(), x, create_graph=True)
            return torch.autograd.grad(slope.square().sum(), [x, *state, *layer.parameters()])

        return function, lambda f, call: f(*inputs_for(layer, 4, 3, torch.float64))

    lockstep(make, calls=4)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_projections_run_as_their_cells():
    lockstep(lambda: (nn.LSTM(7, 9, proj_size=4), lambda f, call: f(torch.randn(5, 3, 7))), calls=3)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_library_takes_any_batch(cell, tmp_path):
    layer = CELLS[cell](7, 9, batch_first=True, bidirectional=True).requires_grad_(False)
    batch = {0: torch.export.Dim("batch", min=2, max=9)}
    braze.export(layer, (torch.randn(3, 4, 7),), tmp_path / "layer.so", dynamic_shapes=(batch,))
    x = torch.randn(7, 4, 7)
    expected = [part.contiguous() for part in tree_leaves(layer(x))]
    assert_same(tree_leaves(braze.load(tmp_path / "layer.so")(x)), expected)


def test_a_weight_of_the_wrong_shape_raises():
    layer = nn.LSTM(7, 9).double()
    layer.weight_hh_l0.data = torch.randn(36, 8).double()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        braze.compile(layer)(torch.randn(5, 3, 7).double())
