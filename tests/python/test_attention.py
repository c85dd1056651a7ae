"""Attention by blocks, forward and backward."""

import random
from math import inf, nan

import pytest
import torch
from support import assert_same, lockstep, serve
from torch.nn.functional import scaled_dot_product_attention

import braze


@pytest.fixture(autouse=True)
def profile(monkeypatch, two_threads):
    """The profile tells which kernels ran. The parts of a backward pass depend on the number of threads."""
    monkeypatch.setenv("BRAZE_PROFILE", "1")


def attend(query, key, value, mask=None, **options):
    heads_first = (t.transpose(1, 2) for t in (query, key, value))
    result = scaled_dot_product_attention(*heads_first, mask, enable_gqa=True, **options)
    return result, torch.autograd.grad(result, (query, key, value), result.detach().cos() / 8)


def inputs(batch, heads, key_heads, queries, keys, features, dtype=torch.float32):
    shapes = (batch, queries, heads, features), *[(batch, keys, key_heads, features)] * 2
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def check(make_inputs, kernels=2, **options):
    fast = lockstep(lambda: (attend, lambda f, call: f(*make_inputs(), **options)), calls=3)
    assert braze.explain(fast).count("x attention [") == kernels
    assert braze.stats(fast)["fallback_ops"] == {}
    return fast


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sizes", [(8, 4, 4, 128, 128, 64), (1, 1, 1, 301, 270, 21), (3, 4, 2, 300, 600, 40)])
def test_blocks_give_eagers_results(causal, sizes):
    check(lambda: inputs(*sizes), is_causal=causal)


@pytest.mark.parametrize("seed", range(16))
def test_random_shapes_masks_and_types(seed):
    pick = random.Random(seed)
    batch, key_heads, group = (pick.randint(1, 3) for _ in range(3))
    queries, keys, features = pick.randint(12, 260), pick.choice([1, 5, 113, 250]), pick.choice([1, 7, 24])
    dtype = pick.choice([torch.float32, torch.float32, torch.float64, torch.bfloat16])
    mask_shape = [pick.choice([1, size]) for size in (batch, key_heads * group, queries, keys)]
    kind = pick.choice(["causal", "boolean", "added", "transposed"])

    def make():
        mask = torch.randn(mask_shape, dtype=dtype)
        masks = {"causal": None, "boolean": mask > -1, "added": mask, "transposed": mask.mT.contiguous().mT}
        return *inputs(batch, key_heads * group, key_heads, queries, keys, features, dtype), masks[kind]

    check(make, is_causal=kind == "causal", scale=pick.choice([None, 0.1, 0.7]))


def test_a_long_sequence_needs_little_memory():
    text = braze.explain(check(lambda: inputs(1, 1, 1, 8192, 8192, 8), is_causal=True))
    assert float(text.split(" MiB of temporaries")[0].split()[-1]) < 4


def test_rows_and_blocks_that_are_masked_throughout():
    mask = torch.ones(130, 300, dtype=torch.bool)
    mask[3], mask[20:, :200], mask[:10, 100:] = False, False, False
    check(lambda: (*inputs(2, 2, 2, 130, 300, 16), mask))


def test_scores_that_grow_and_shrink_from_block_to_block():
    steps = torch.arange(400.0, dtype=torch.float64) * torch.linspace(-3, 3, 40).unsqueeze(1)
    check(lambda: (*inputs(1, 2, 2, 40, 400, 16, torch.float64), steps))


@pytest.mark.parametrize("value", [nan, inf])
def test_a_score_that_is_not_finite_spoils_only_its_row(value):
    fast = braze.compile(scaled_dot_product_attention)
    for _ in range(3):
        query, key, mask = torch.randn(1, 2, 40, 16), torch.randn(1, 2, 250, 16), torch.zeros(40, 250)
        mask[7, 130] = value
        assert_same(fast(query, key, key, mask), scaled_dot_product_attention(query, key, key, mask))
    assert "x attention [" in braze.explain(fast)


@pytest.mark.parametrize("sizes", [(2, 4, 2, 3, 500, 16), (1, 1, 1, 20, 20, 520)])
def test_few_queries_and_many_features_take_plain_ops(sizes):
    check(lambda: inputs(*sizes), kernels=0, is_causal=True)


def test_a_causal_mask_under_a_negative_scale_gives_eagers_nans():
    lockstep(lambda: (attend, lambda f, call: f(*inputs(1, 1, 1, 20, 20, 8), is_causal=True, scale=-1.0)))


def test_one_graph_serves_any_length():
    def calls(*lengths):
        return [inputs(2, 2, 2, length, length, 8) for length in lengths]

    serve(lambda *a: attend(*a, is_causal=True), calls(20, 31, 45, 57, 64), calls(2, 112, 113, 230), 2)
