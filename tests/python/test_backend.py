import functools

import pytest
import torch
from support import assert_same, small_batch, small_net, state_of, training_step

import braze
from braze._backend import compile_graph


@pytest.fixture
def backend():
    """The real back end, with a list of the graphs that it has made."""
    torch.compiler.reset()

    @functools.wraps(compile_graph)
    def recording(*args, **kwargs):
        recording.graphs.append(compile_graph(*args, **kwargs))
        return recording.graphs[-1]

    recording.graphs = []
    yield recording
    assert recording.graphs
    assert all(graph.runner.function.stats()["compiled_calls"] for graph in recording.graphs[-1:])


@pytest.mark.parametrize("mode", [None, "default", "reduce-overhead", "max-autotune"])
def test_training(backend, mode):
    def train(wrap):
        torch.manual_seed(0)
        model = small_net(dropout=0.2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        step = training_step(wrap(model), optimizer)
        return [step(*small_batch()) for _ in range(8)], state_of(model)

    assert_same(
        train(lambda model: torch.compile(model, backend=backend, mode=mode)), train(lambda model: model)
    )
    assert backend.graphs[0].runner.function.stats()["graphs"] >= 2


def test_inference_is_replayed_under_dynamo_s_guards(backend):
    model, settings = small_net().eval(), {"shift": 1}

    def function(x):
        return model(x) + settings["shift"]

    fast = torch.compile(function, backend=backend)
    with torch.no_grad():
        for call in range(24):
            settings["shift"] = 1 + (call > 15)
            if call == 10:
                model[1].running_mean = torch.randn(8)
            x = small_batch()[0]
            assert_same(fast(x), function(x))
    assert "skipped the host code" in backend.graphs[0].runner.function.explain()


def test_symbolic_sizes_and_graph_breaks(backend):
    def function(x, scale):
        y = x.reshape(x.shape[0], -1) / x.shape[0]
        return y.sin() * scale if y.sum() > -1e9 else y

    fast = torch.compile(function, backend=backend, dynamic=True)
    for call in range(24):
        x = torch.randn(2 + call % 3, 3, 2)
        assert_same(fast(x, call / 7), function(x, call / 7))


def test_compiled_function_under_dynamo():
    inner = braze.compile(lambda x: x.sin() * 2)
    outer = torch.compile(lambda x: inner(x + 1) - 1, backend="eager")
    for _ in range(4):
        x = torch.randn(5)
        assert_same(outer(x), (x + 1).sin() * 2 - 1)
    assert braze.stats(inner)["compiled_calls"] > 0


@pytest.mark.parametrize(
    ("options", "message"), [({"mode": "fast"}, "not a mode"), ({"options": {"a": 1}}, "no options")]
)
def test_bad_options(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="braze", **options)(torch.ones(2))
