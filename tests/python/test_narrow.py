"""Products of few rows, and of factors that are stored in 16, 8 or 4 bits."""

import random
import subprocess
import sys

import pytest
import torch
from support import assert_same, serve
from torch import nn, randn
from torch.nn import functional

import braze

FLAGS = torch.cpu.get_capabilities()
BF16, F16 = torch.bfloat16, torch.float16
pytestmark = pytest.mark.usefixtures("processor")


@pytest.fixture(params=["", "x86-64-v3", "x86-64-v4"])
def processor(request, monkeypatch):
    """The host, with whatever it has for narrow terms, and two that only widen."""
    if not FLAGS.get({"x86-64-v3": "avx2", "x86-64-v4": "avx512_bw"}.get(request.param), not request.param):
        pytest.skip("this processor cannot run that code")
    monkeypatch.setenv("BRAZE_CPU", request.param)
    monkeypatch.setenv("BRAZE_AMX", "0")
    monkeypatch.setenv("BRAZE_PROFILE", "1")
    return request.param


def run(function, *arguments):
    """The compiled result, and the report with its kernels. The weights are new in each call."""
    fast = braze.compile(function)
    for _ in range(3):
        result = fast(*(argument.clone() for argument in arguments))
    assert braze.stats(fast)["compiled_calls"] == 2 and not braze.stats(fast)["fallback_ops"]
    return result, braze.explain(fast)


def temporaries(report):
    return float(report.split(" MiB of temporaries")[0].rsplit(" ", 1)[1]) * 2**20


def int8(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def small_integers(*shape, dtype=torch.float32):
    """Their sums of products are exact in float32, in any order."""
    return torch.randint(-8, 9, shape).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, BF16, F16, torch.float64])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_every_term_counts_once(dtype, is_transposed):
    choose = random.Random(f"{dtype} {is_transposed}")
    for rows in (1, 2, choose.randint(3, 8), choose.randint(9, 40)):
        terms, columns = choose.choice([256, 257, 301, 383]), choose.choice([70, 128, 131])
        x = small_integers(rows, terms, dtype=dtype)
        weight = small_integers(*((columns, terms) if is_transposed else (terms, columns)), dtype=dtype)
        product = functional.linear if is_transposed else torch.matmul
        result, report = run(product, x, weight)
        assert torch.equal(result, product(x.double(), weight.double()).to(dtype))
        assert "stream [" in report


def test_a_long_sum_is_taken_in_runs():
    x, weight = small_integers(3, 20_001), small_integers(9, 20_001)
    result, report = run(functional.linear, x, weight)
    assert torch.equal(result, x @ weight.T) and "stream [" in report


@pytest.mark.parametrize("product", [functional.linear, lambda x, w: x @ w.view(301, 70)])
def test_infinities_stay_in_their_rows_and_columns(product):
    x, weight = small_integers(5, 301), small_integers(70, 301)
    x[4, 300], x[1, 0], weight[69, 300], weight[3, 7] = torch.inf, torch.nan, -torch.inf, torch.inf
    assert_same(run(product, x, weight)[0], product(x, weight))


def in_groups(weight, scale):
    return (weight.view(len(weight), -1, 32).to(scale.dtype) * scale[..., None]).view(weight.shape)


DECODERS = {
    "scale after": lambda x, w, s: functional.linear(x, w.to(x.dtype)) * s[:, 0],
    "scale before": lambda x, w, s: functional.linear(x, w.to(x.dtype) * s[:, :1]),
    "zero point": lambda x, w, s: functional.linear(x, (w.to(x.dtype) - 3) * s[:, :1]),
    "groups": lambda x, w, s: functional.linear(x, in_groups(w, s)),
    "terms first": lambda x, w, s: x @ (w.view(512, 256).to(x.dtype) * s[:, 0]),
    "one op": lambda x, w, s: torch._weight_int8pack_mm(x, w, s[:, 0].contiguous()),
    "used twice": lambda x, w, s: (
        functional.linear(x, d := w.to(x.dtype) * s[:, :1]) - functional.linear(-x, d)
    ),
}


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize(
    ("rows", "dtype"), [(1, torch.float32), (1, BF16), (4, F16), (19, torch.float32), (19, BF16)]
)
def test_int8_weights_are_decoded_as_they_are_loaded(name, rows, dtype):
    x, weight, scale = randn(rows, 512).to(dtype), int8(256, 512), (torch.rand(256, 16) / 2000).to(dtype)
    result, report = run(DECODERS[name], x, weight, scale)
    assert_same(result, DECODERS[name](x, weight, scale))
    assert "stream [" in report and temporaries(report) < weight.numel()


@pytest.mark.parametrize("name", DECODERS)
def test_int8_weights_of_many_rows(name):
    arguments = randn(200, 512), int8(256, 512), torch.rand(256, 16) / 2000
    assert_same(run(DECODERS[name], *arguments)[0], DECODERS[name](*arguments))


def test_a_decoded_weight_that_is_returned_too():
    def function(x, weight, scale):
        decoded = in_groups(weight, scale)
        return functional.linear(x, decoded), decoded

    arguments = randn(2, 512), int8(64, 512), torch.rand(64, 16) / 2000
    assert_same(run(function, *arguments)[0], function(*arguments))


def test_a_weight_that_changes_between_its_decoding_and_its_use():
    def function(x, weight):
        decoded = weight.float()
        weight.neg_()
        return functional.linear(x, decoded), weight

    x, weight = small_integers(2, 512), int8(64, 512)
    assert_same(run(function, x, weight)[0], function(x, weight.clone()))


@pytest.mark.parametrize("unsigned", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "shape",
    [(1, 301, 70), (5, 288, 64), (30, 301, 70), (200, 301, 70), (200, 64, 3), (3, 64, 200), (20, 5, 9)],
)
def test_products_of_bytes_are_exact(shape, is_transposed, unsigned):
    rows, terms, columns = shape
    x, weight = int8(rows, terms), int8(columns, terms).T if is_transposed else int8(terms, columns)
    x[0], weight[:, 0], weight[:, 1] = -128, -128, 127
    x = x.to(torch.uint8) if unsigned else x
    try:
        torch._int_mm(x, weight)
    except RuntimeError:
        assert unsigned
        pytest.skip("this release of PyTorch multiplies only signed bytes")
    assert torch.equal(run(torch._int_mm, x, weight)[0], x.int() @ weight.int())


@pytest.mark.parametrize("shape", [(200, 64, 48), (201, 77, 35), (210, 1100, 17)])
@pytest.mark.parametrize("layout", ["", "x", "w", "xw"])
def test_products_of_many_rows_in_bfloat16(shape, layout):
    rows, terms, columns = shape
    x, weight = small_integers(rows, terms, dtype=BF16), small_integers(terms, columns, dtype=BF16)
    x, weight = (t.T.contiguous().T if name in layout else t for name, t in (("x", x), ("w", weight)))
    assert torch.equal(run(torch.matmul, x, weight)[0], (x.double() @ weight.double()).to(BF16))


@pytest.mark.parametrize(("channels", "stride", "groups"), [(32, 1, 1), (35, 2, 1), (64, 1, 2)])
def test_convolutions_in_bfloat16(channels, stride, groups):
    def gradients(x, weight, upstream):
        x, weight = x.requires_grad_(), weight.requires_grad_()
        y = functional.conv2d(x, weight, stride=stride, padding=1, groups=groups)
        return y.detach(), *torch.autograd.grad(y, (x, weight), upstream)

    shapes = (17, channels, 6, 6), (32, channels // groups, 3, 3), (17, 32, 6 // stride, 6 // stride)
    arguments = [small_integers(*shape, dtype=BF16) for shape in shapes]
    exact = gradients(*(argument.double() for argument in arguments))
    assert_same(run(gradients, *arguments)[0], tuple(tensor.to(BF16) for tensor in exact))


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_rows_that_change(dtype, is_transposed):
    weight = small_integers(301, 70, dtype=dtype)
    weight = weight.T.contiguous().T if is_transposed else weight
    calls = [
        (small_integers(rows, 301, dtype=dtype), weight.clone())
        for rows in (9, 20, 13, 31, 17, 2, 5, 6, 7, 12, 61)
    ]
    assert "stream [" in braze.explain(serve(torch.matmul, calls[:5], calls[5:], 2))


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
@pytest.mark.parametrize("key_heads", [2, 6])
def test_one_query_reads_a_growing_cache_in_place(dtype, key_heads):
    def attend(query, keys, values):
        return functional.scaled_dot_product_attention(query, keys, values, enable_gqa=True)

    def call(length):
        return tuple(randn(2, *shape, 64).to(dtype) for shape in ((6, 1), *[(key_heads, length)] * 2))

    fast = serve(attend, [call(n) for n in range(40, 45)], [call(n) for n in (2, 7, 8, 33, 64, 601)], 2)
    assert braze.explain(fast).count("stream [") >= 2 and "contraction [" not in braze.explain(fast)


def packed_int4(columns, terms, dtype):
    levels = torch.randint(16, (columns, terms), dtype=torch.int32)
    return torch._convert_weight_to_int4pack_for_cpu(levels, 1), (randn(terms // 32, columns, 2) / 50).to(
        dtype
    )


def times_int4(x, weight, scales):
    return torch._weight_int4pack_mm_for_cpu(x, weight, 32, scales)


@pytest.mark.skipif(not FLAGS.get("avx2"), reason="LibTorch packs int4 in another way")
@pytest.mark.parametrize(("rows", "dtype"), [(1, BF16), (3, torch.float32), (20, F16), (200, torch.float32)])
def test_packed_int4_weights(rows, dtype):
    arguments = randn(rows, 256).to(dtype), *packed_int4(192, 256, dtype)
    result, report = run(times_int4, *arguments)
    assert_same(result, times_int4(*arguments))
    assert rows > 8 or temporaries(report) < 192 * 256


def test_int4_weights_with_a_short_last_block_are_left_to_libtorch():
    arguments = randn(2, 64), *packed_int4(80, 64, torch.float32)
    fast = braze.compile(lambda *tensors: times_int4(*tensors).relu())
    for _ in range(3):
        assert_same(fast(*arguments), times_int4(*arguments).relu())
    assert braze.stats(fast)["compiled_calls"] and "packed in a way" in braze.explain(fast)


@pytest.mark.skipif(not FLAGS.get("avx512_bw"), reason="that is the packing which the other tests have")
@pytest.mark.parametrize("processor", [""], indirect=True)
def test_int4_weights_as_libtorch_packs_them_for_avx2(monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")
    test = f"{__file__}::test_packed_int4_weights"
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-x", test, "-k", "v3"], check=True)


@pytest.mark.parametrize(("rows", "is_left"), [(8, False), (9, True)])
def test_amx_gets_the_narrow_products_of_many_rows(monkeypatch, rows, is_left):
    monkeypatch.setenv("BRAZE_AMX", "1")
    narrow, wide = nn.Linear(64, 64).to(BF16), nn.Linear(64, 64)

    def function(x):
        return wide(narrow(x).float().relu()).to(BF16)

    fast, x = braze.compile(function), randn(rows, 64).to(BF16)
    with torch.no_grad():
        for _ in range(3):
            assert_same(fast(x), function(x))
    assert braze.stats(fast)["compiled_calls"] == 2
    assert braze.stats(fast)["fallback_ops"] == ({"aten::addmm": 1} if is_left else {})
    assert ("AMX" in braze.explain(fast)) == is_left
