"""What cuBLASLt and cuDNN allow, refuse and round."""

import pytest
import torch
import workloads
from gpu_support import (
    IS_EMULATED,
    calls_of,
    counted,
    layer,
    needs_gpu,
    only_emulated,
    randn,
    training,
    warmed,
    wholly_compiled,
)
from libraries import emulator
from small_steps import STEPS, step_of
from support import lockstep
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import braze

pytestmark = needs_gpu


@pytest.fixture
def tf32_matmuls():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def test_thin_convolutions_keep_eagers_accuracy_under_tf32():
    """With TF32 in its forward pass, this network's gradients were off by 2e-3 on an H100."""
    model, x, y = workloads.small_cnn().cuda(), randn(16, 1, 28, 28), torch.randint(10, (16,)).cuda()

    def gradients():
        each = torch.autograd.grad(functional.cross_entropy(model(x), y), list(model.parameters()))
        return torch.cat([gradient.flatten() for gradient in each])

    truth = gradients()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        compiled = braze.compile(gradients)
        got = [compiled() for _ in range(2)][-1]
    assert braze.stats(compiled)["compiled_calls"] == 1 and (got - truth).norm() < 3e-4 * truth.norm()


def gradient_of_cholesky(x):
    x = (x + 9 * torch.eye(8, device="cuda")).requires_grad_()
    return torch.autograd.grad(torch.linalg.cholesky(x).sum(), x)


@only_emulated
@pytest.mark.usefixtures("tf32_matmuls")
@pytest.mark.parametrize(
    "function", [gradient_of_cholesky, lambda x: functional.scaled_dot_product_attention(x, x, x)]
)
def test_what_libtorch_keeps_from_tf32_stays_exact(function):
    """The first is under NoTF32Guard, and fused attention ignores the switch."""
    compiled = braze.compile(function)

    def run():
        for size in range(2, 9):
            compiled(randn(size, 2, 8, 8))

    products, rounded = counted(run, "matmul", "TF32 matmul")
    assert products >= 4 and rounded == 0


def test_more_matrices_than_a_grid_has_layers():
    wholly_compiled(calls_of(lambda a, b: a @ b * 2, (70001, 2, 3), (70001, 3, 2)), calls=2)


def test_a_graph_follows_a_library_to_other_clusters():
    if IS_EMULATED:
        emulator.configure(clusters_follow_addresses=True)
    data, weight = randn(40, 4), randn(4, 6)
    compiled = warmed(layer, data[:5], weight)
    for start in range(6):
        assert_close(compiled(data[start : start + 5], weight), layer(data[start : start + 5], weight))


@only_emulated
@pytest.mark.parametrize("failing_call", ["", "cudnnBackendCreateDescriptor", "cudnnBackendExecute"])
def test_the_legacy_calls_stand_behind_cudnns_graphs(failing_call):
    emulator.configure(failing_call=failing_call)
    [legacy] = counted(
        lambda: wholly_compiled(training(*STEPS["resnet"], step_of), calls=4), "cudnnConvolutionBackwardData"
    )
    assert (legacy > 0) == bool(failing_call)


@only_emulated
def test_a_refusal_costs_only_its_op(mode):
    emulator.configure(refuses_strides=True)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Conv2d(4, 4, 3, stride=2), nn.Conv2d(4, 2, 1)).cuda()
    compiled = lockstep(calls_of(torch.no_grad()(model), (2, 2, 9, 9)), mode, calls=4)
    assert braze.stats(compiled)["fallback_ops"] == {"aten::convolution": 1}
    assert "CUDNN_STATUS_NOT_SUPPORTED" in braze.explain(compiled)


@only_emulated
def test_without_cublas_all_else_is_compiled(mode):
    emulator.configure(failing_call="cublasLtMatmulAlgoGetHeuristic")
    compiled = lockstep(calls_of(lambda x: (x.sin() @ x).relu(), (6, 6)), mode, calls=4)
    assert braze.stats(compiled)["fallback_ops"] == {"aten::mm": 1} and braze.stats(compiled)["kernels"] == 2
