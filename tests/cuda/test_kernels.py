"""Each kind of kernel and library call, at sizes that reach its cases. Threads run in both orders."""

import re

import pytest
import torch
from libraries import emulator
from torch.nn import functional
from torch.testing import assert_close

TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-12, torch.bfloat16: 1.6e-2, torch.float16: 2e-3}


def assert_matches(exported, function, *inputs):
    library, expected = exported(function, inputs), function(*inputs)
    for runs_backward in (False, True):
        emulator.configure(runs_backward=runs_backward)
        for got, want in zip(
            *map(torch.utils._pytree.tree_leaves, (library(*inputs), expected)), strict=True
        ):
            tolerance = TOLERANCES.get(want.dtype, 0)
            assert_close(got, want, rtol=tolerance, atol=tolerance * want.double().abs().max().item())


def with_gradients(function):
    def run(*inputs):
        result = function(*inputs)
        return result, torch.autograd.grad(
            result, inputs, torch.arange(result.numel()).view_as(result) % 5 - 2.0 + result.detach() * 0
        )

    return run


def code_in(folder):
    return max(folder.glob("graph-*/kernels.ptx")).read_text()


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_elementwise_kernels_take_sixteen_bytes(exported, device, tmp_path, dtype):
    x, row = torch.randn(37, 64, dtype=dtype), torch.randn(64, dtype=dtype)
    assert_matches(
        exported, lambda x, row: ((x * row).tanh() + x.sin(), x[:, 1:] - x[:, :-1], x[1:, 4:] * 2), x, row
    )
    if device == "emulated":
        assert re.search(r"st\.global\.(v4\.b32|v2\.b64)", code_in(tmp_path))


@pytest.mark.parametrize("shape", [(3, 70, 45), (1, 32, 32), (2, 16, 100)])
def test_transposes_go_through_shared_memory(exported, device, tmp_path, shape):
    x, y = torch.randn(shape), torch.randint(9, shape)
    assert_matches(exported, lambda x, y: (x + y).mT * x.mT.flip(0), x, y)
    if device == "emulated":
        assert "st.shared" in code_in(tmp_path)


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((700, 3), 1),
        ((9, 50), 1),
        ((5, 1000), 1),
        ((70001,), 0),
        ((3, 700), 0),
        ((3001, 5), 0),
        ((900, 70), 0),
        ((40, 6, 11, 13), (0, 2, 3)),
        ((7, 130, 33), 1),
    ],
)
def test_reductions(exported, shape, dims):
    def reduce(x, whole):
        return x.sum(dims), x.amax(dims), (x * 2).double().mean(dims), whole.sum(dims), x.abs()

    assert_matches(exported, reduce, torch.randn(shape), torch.randint(2**40, shape))


def test_softmax_norms_and_pooling(exported):
    def layers(x):
        x = functional.max_pool2d(functional.batch_norm(x, None, None, training=True), 3, 2, 1)
        return functional.layer_norm(functional.avg_pool2d(x, 2), (9,)).softmax(1)

    assert_matches(exported, with_gradients(layers), torch.randn(3, 5, 12, 36, requires_grad=True))


@pytest.mark.parametrize("shape", [(3, 5), (6, 7, 100), (40, 4, 128), (3, 5000)])
@pytest.mark.parametrize(
    "layer",
    [lambda x: x.softmax(-1), lambda x: x.log_softmax(-1), lambda x: functional.layer_norm(x, x.shape[-1:])],
)
def test_a_softmax_or_a_norm_is_one_launch(exported, device, layer, shape):
    before = emulator.count("kernel run")
    assert_matches(exported, layer, torch.randn(shape))
    assert device == "gpu" or emulator.count("kernel run") == before + 2
    assert_matches(exported, with_gradients(layer), torch.randn(shape, requires_grad=True))


def test_gathers_scatters_and_running_sums(exported):
    ids = torch.randint(20, (300,))
    assert_matches(
        exported, with_gradients(lambda table: table[ids].cumsum(0)), torch.randn(20, 33, requires_grad=True)
    )


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "product",
    [
        lambda a, b, c: a[0] @ b[0],
        lambda a, b, c: functional.linear(a[1, :, 1:], b[2, 1:].t(), c),
        lambda a, b, c: (a @ b).mT @ a,
        lambda a, b, c: a[:, ::2, ::2] @ b[:1, ::2].expand(3, -1, -1),
        lambda a, b, c: functional.scaled_dot_product_attention(
            a[None], b.mT[None], b.mT[None], is_causal=True
        ),
    ],
)
def test_matmuls(exported, device, dtype, product):
    inputs = [
        torch.randn(shape).div(2).to(dtype).requires_grad_() for shape in ((3, 10, 7), (3, 7, 13), (13,))
    ]
    before = emulator.count("cublasLtMatmul")
    assert_matches(exported, with_gradients(lambda a, b, c: product(a, b, c) + c[0]), *inputs)
    assert device == "gpu" or emulator.count("cublasLtMatmul") >= before + 6


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_linear_layer_in_sixteen_bits_needs_no_kernel_for_its_bias(exported, device, tmp_path, dtype):
    inputs = [torch.randn(shape).to(dtype) for shape in ((10, 7), (13, 7), (14,))]
    assert_matches(exported, lambda x, weight, bias: functional.linear(x, weight, bias[1:]), *inputs)
    assert device == "gpu" or "f32" not in code_in(tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("convolve", "input_shape", "weight_shape", "options"),
    [
        (functional.conv1d, (2, 3, 11), (4, 3, 3), {"stride": 2, "padding": 1}),
        (
            functional.conv2d,
            (2, 4, 9, 8),
            (6, 2, 3, 2),
            {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2},
        ),
        (functional.conv3d, (1, 2, 4, 5, 6), (3, 2, 2, 3, 1), {"padding": 1}),
        (
            functional.conv_transpose2d,
            (2, 4, 5, 4),
            (4, 3, 3, 3),
            {"stride": 2, "output_padding": 1, "groups": 2},
        ),
    ],
)
def test_convolutions(exported, device, dtype, convolve, input_shape, weight_shape, options):
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in (input_shape, weight_shape)]
    before = emulator.count("cudnnBackendExecute")
    assert_matches(exported, with_gradients(lambda x, w: convolve(x, w, **options)), *inputs)
    # Each of the three is tried, launched, and captured.
    assert device == "gpu" or emulator.count("cudnnBackendExecute") == before + 3 * 3
