"""One graph for sizes that change."""

import copy
import ctypes
import pickle
import random
import threading

import pytest
import torch
from support import assert_same, resident_bytes, serve, skipped_calls, state_of, training_step
from torch import nn, randn
from torch.nn import functional

import braze
from braze import _backend
from braze._runner import Runner


def attention(x, is_causal):
    heads = x.unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(*heads, is_causal=is_causal).transpose(1, 2).flatten(2)


WEIGHT = randn(72, 96) / 10
OF_SEQUENCES = {
    "linear": lambda x: functional.gelu(functional.linear(x, WEIGHT)) + x[..., :72],
    "weight gradient": lambda x: x.flatten(0, 1).T @ x.flatten(0, 1)[:, :40] / 50,
    "attention": lambda x: attention(x, False),
    "causal attention": lambda x: attention(x, True),
    "norms": lambda x: functional.layer_norm(x, (96,)).softmax(1) + x.var((0, 1)) + x.mean(),
    "slices": lambda x: torch.cat([x[:, 1:] - x[:, :-1], x[:, -1:]], 1).flip(1),
    "positions": lambda x: x.cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None],
    "transposed": lambda x: x.transpose(1, 2).contiguous().argmax(2),
}


@pytest.mark.parametrize("name", OF_SEQUENCES)
def test_batches_and_lengths(name):
    sizes = [(3, 20), (5, 37), (2, 70), (4, 11)]
    unseen = [(2, 3), (7, 16), (3, 33), (6, 64), (2, 97), (9, 9)]
    calls, unseen = ([(randn(*size, 96),) for size in group] for group in (sizes, unseen))
    fast = serve(OF_SEQUENCES[name], calls, unseen, most_graphs=1)
    assert braze.stats(fast)["fallback_ops"] == {}


def test_pictures_with_prepared_weights(mode):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 5, 2, 2), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(32, 32, 3, padding=1), nn.GroupNorm(4, 32), nn.Upsample(scale_factor=2), nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(288, 5),
    ).eval().requires_grad_(False)  # fmt: skip
    sizes = [(96, 71), (57, 120), (110, 90), (41, 64), (75, 50)]
    unseen = [(31, 33), (64, 64), (130, 47), (45, 111)]
    calls, unseen = ([(randn(1, 3, *size),) for size in group] for group in (sizes, unseen))
    fast = serve(model, calls, unseen, most_graphs=1, mode=mode)
    assert braze.stats(fast)["fallback_ops"] == {}
    assert "of prepared weights" in braze.explain(fast)
    model[4].weight.mul_(2)
    assert_same(fast(*unseen[0]), model(*unseen[0]))


@pytest.mark.parametrize("whole_step", [True, False])
def test_training(whole_step):
    torch.manual_seed(0)
    first = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Tanh(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5),
    )  # fmt: skip
    second = copy.deepcopy(first)
    eager = training_step(first, torch.optim.SGD(first.parameters(), 0.1))
    optimizer = torch.optim.SGD(second.parameters(), 0.1)
    fast = braze.compile(training_step(second, optimizer) if whole_step else second)
    step = fast if whole_step else training_step(fast, optimizer)
    for batch, side in [(4, 9), (7, 14), (3, 20), (5, 11), (6, 16), (2, 7), (9, 25), (8, 8)]:
        x, y = randn(batch, 3, side, side + 3), torch.randint(5, (batch,))
        assert_same((step(x, y), state_of(second)), (eager(x, y), state_of(first)))
        braze.wait(fast)
    stats = braze.stats(fast)
    assert (stats["graphs"], stats["fallback_ops"]) == (1 if whole_step else 2, {})
    assert stats["compiled_calls"] >= 5


def test_sizes_that_come_from_values():
    def function(x):
        chosen = x[x[:, 0] > 0]
        return (chosen @ WEIGHT.T).tanh().sum(0) / len(chosen)

    calls = [(randn(200, 96),) for _ in range(12)]
    fast = serve(function, calls[:8], calls[8:], most_graphs=4)
    assert "sizes are symbolic" in braze.explain(fast)


def test_sizes_that_were_equal_by_chance_part_again():
    def function(a, b):
        return a[:, None] * b + a.sum()

    sizes = [(3, 3), (5, 5), (8, 8), (4, 9), (7, 2), (1, 6), (6, 1), (0, 4)]
    calls = [(randn(a), randn(b)) for a, b in sizes]
    fast = serve(function, calls, [(randn(11), randn(12)), (randn(13), randn(13))], most_graphs=2)
    assert "takes Float[s1] where graph 1 has Float[s0]" in braze.explain(fast)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda a, b: a + b, (5, 6)),
        (lambda a, b: a.topk(4)[0] + b.sum(), (3, 3)),
        (lambda a, b: functional.conv1d(a[None, None], WEIGHT[:1, None, :5]) + b.sum(), (4, 4)),
        (lambda a, b: functional.pad(a[None], (4, 0), mode="reflect") + b.sum(), (4, 4)),
        (lambda a, b: functional.glu(a) + b.sum(), (7, 7)),
    ],
)
def test_sizes_that_eager_refuses_raise_its_error(function, bad):
    calls = [(randn(size), randn(size)) for size in (8, 12, 18, 22)]
    fast = serve(function, calls[:3], calls[3:], most_graphs=1)
    with pytest.raises(RuntimeError) as wanted:
        function(*map(randn, bad))
    with pytest.raises(RuntimeError) as got:
        fast(*map(randn, bad))
    assert str(got.value) == str(wanted.value)


def test_an_op_without_a_size_rule_breaks_the_graph_until_shapes_are_steady():
    def function(x):
        return functional.unfold(x.sin(), 2).cos()

    calls = [(randn(1, 2, side, side),) for side in range(4, 12)]
    fast = serve(function, calls[:6], calls[6:], most_graphs=2)
    assert "at aten::im2col" in braze.explain(fast) and "no rule for the sizes" in braze.explain(fast)

    whole = braze.compile(function, fullgraph=True)
    for (x,) in calls:
        assert_same(whole(x), function(x))

    alone = braze.compile(lambda x: functional.unfold(x, 2))
    for (x,) in [*calls[:4], *[calls[5]] * 4]:
        assert_same(alone(x), functional.unfold(x, 2))
    assert braze.stats(alone)["compiled_calls"] == 1


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("kind", ["bilinear", "bicubic"])
def test_one_graph_enlarges_shrinks_and_copies(kind, align_corners):
    picture = randn(2, 3, 14, 14, dtype=torch.float64, requires_grad=True)

    def function(weights):
        resized = functional.interpolate(picture, weights.shape, mode=kind, align_corners=align_corners)
        return resized, torch.autograd.grad((resized * weights).sum(), picture)

    sizes = [(20, 17), (16, 25), (31, 19), (18, 22), (5, 23), (14, 9), (7, 6), (21, 14), (14, 14)]
    calls = [(randn(size, dtype=torch.float64),) for size in sizes]
    assert braze.stats(serve(function, calls[:4], calls[4:], most_graphs=1))["fallback_ops"] == {}


def test_interpolating_to_the_same_size_spreads_no_infinity():
    picture = randn(1, 2, 14, 14)

    def function(like):
        return functional.interpolate(picture, like.shape, mode="bilinear")

    calls = [(randn(size),) for size in [(20, 17), (16, 25), (31, 19), (18, 22), (14, 14)]]
    fast = serve(function, calls[:4], calls[4:], most_graphs=1)
    picture[0, 0, 5, 5] = torch.inf
    before = braze.stats(fast)["compiled_calls"]
    assert_same(fast(*calls[4]).isfinite(), function(*calls[4]).isfinite())
    assert braze.stats(fast)["compiled_calls"] == before + 1


def test_group_norm_stays_compiled_after_many_strides():
    stages = [(nn.Conv2d(4, 4, 3, stride=2, padding=1), nn.GroupNorm(2, 4)) for _ in range(6)]
    model = nn.Sequential(*(layer for stage in stages for layer in stage)).double().requires_grad_(False)
    sizes = [(200, 330), (270, 450), (390, 140), (460, 270), (333, 211), (150, 400)]
    calls = [(randn(1, 4, *size, dtype=torch.float64),) for size in sizes]
    assert braze.stats(serve(model, calls[:5], calls[5:], most_graphs=1))["fallback_ops"] == {}


def test_dynamic_true_needs_no_second_shape():
    model = nn.Sequential(nn.Linear(12, 20), nn.ReLU()).requires_grad_(False)
    calls = [(randn(5, 7, 12),)] * 2
    fast = serve(model, calls, [(randn(3, 9, 12),), (randn(8, 2, 12),)], most_graphs=1, dynamic=True)
    assert "s1 is dim 0 of self in aten::relu" in braze.explain(fast)
    assert pickle.loads(pickle.dumps(fast))._braze.runner.options.dynamic is True


def test_dynamic_false_compiles_each_shape():
    fast = braze.compile(torch.sin, dynamic=False)
    for size in (3, 3, 4, 4, 5, 5, 6, 6):
        assert_same(fast(x := randn(size)), x.sin())
    assert braze.stats(fast)["graphs"] == 4
    assert "takes Float[6] where graph 3 has Float[5]" in braze.explain(fast)
    with pytest.raises(TypeError, match="dynamic must be"):
        braze.compile(torch.sin, dynamic="yes")


def test_under_torch_compile(monkeypatch):
    runners = []
    monkeypatch.setattr(_backend, "Runner", lambda options: runners.append(Runner(options)) or runners[-1])
    function = OF_SEQUENCES["norms"]
    fast = torch.compile(function, backend=_backend.compile_graph, dynamic=True)
    for size in range(2, 14):
        assert_same(fast(x := randn(size, 30 - size * size % 11, 96)), function(x))
    (runner,) = runners
    assert runner.function.stats()["graphs"] == 1 and runner.function.stats()["compiled_calls"] >= 9


def test_a_shape_that_stays_is_replayed_again():
    fast = braze.compile(lambda x: x.sin() + 1, mode="reduce-overhead")
    for size in [*range(2, 30), *[17] * 12]:
        assert_same(fast(x := randn(size)), x.sin() + 1)
    assert braze.stats(fast)["graphs"] == 2
    assert skipped_calls(fast) >= 4


@pytest.mark.parametrize("threads", [1, 8])
def test_memory_is_flat_over_random_shapes(threads):
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32)).requires_grad_(False)
    fast, marks, faults = braze.compile(model), [], []
    # Eager's float32 GELU keeps a oneDNN kernel for each shape, and so would grow by itself.
    exact = copy.deepcopy(model).double()

    def work(seed):
        choose = random.Random(seed)
        for count in range(3000 // threads):
            x = randn(choose.randint(1, 9), choose.randint(1, 60), 16)
            result = fast(x)
            if count % 50 == 0 and not torch.allclose(result.double(), exact(x.double()), atol=1e-4):
                faults.append(x.shape)

    for lap in range(3):
        workers = [threading.Thread(target=work, args=(lap * threads + n,)) for n in range(threads)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        # Which free pages of the heap are resident depends on the tests before this one.
        ctypes.CDLL(None).malloc_trim(0)
        marks.append(resident_bytes())
    assert not faults
    assert marks[2] - marks[1] < 3_000_000
    assert braze.stats(fast)["compiled_calls"] > 8500 and braze.stats(fast)["graphs"] <= 6
