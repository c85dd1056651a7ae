"""Whole training steps, and what the runtime does with the driver."""

import re

import pytest
import torch
from libraries import emulator
from small_steps import STEPS, labelled, small_resnet, small_step, step_of
from torch import nn, optim
from torch.testing import assert_close

import braze

only_emulated = pytest.mark.parametrize("device", ["emulated"])


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune"])
@pytest.mark.parametrize("name", STEPS)
def test_training_follows_eager(exported, device, name, mode):
    step, batch, model, optimizer = small_step(name)
    library = exported(step, batch(), mode)
    for number, rate in enumerate((0.01, 0.003, 0.02, 0.005)):
        emulator.configure(runs_backward=number % 2 == 1)
        graphs, launches = emulator.count("cuGraphLaunch"), emulator.count("cuLaunchKernel")
        (x, y), optimizer.param_groups[0]["lr"] = batch(), rate
        assert_close(library(x, y, rate), step(x, y), rtol=1e-4, atol=1e-5)
        if device == "emulated" and number >= 2:
            made = (emulator.count("cuGraphLaunch") - graphs, emulator.count("cuLaunchKernel") > launches)
            assert made == ((0, True) if mode == "default" else (1, False))
    state = library.state_dict()
    assert_close(
        {name: state[name] for name in model.state_dict()}, dict(model.state_dict()), rtol=1e-3, atol=1e-4
    )


def test_a_step_under_autocast_with_dropout_learns(exported):
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Dropout(0.1), nn.Flatten(), nn.Linear(8 * 16, 10))
    forward = torch.autocast("cpu", torch.bfloat16)(lambda x: model(x))
    x, y = labelled(8, 1, 6, 6)()
    library = exported(step_of(forward, optim.Adam(model.parameters())), (x, y))
    assert len({library(x, y, 0.0).item() for _ in range(4)}) == 4
    assert [library(x, y, 0.02) for _ in range(25)][-1] < 0.1


def test_a_bad_label_stops_the_step_inside_its_graph(exported):
    step, batch, _, optimizer = small_step("tall-mlp")
    library = exported(step, batch())
    optimizer.param_groups[0]["lr"] = 0.1
    for _ in range(3):
        x, y = batch()
        with pytest.raises(RuntimeError, match="Target is out of bounds"):
            library(x, y + 10, 0.1)
        assert_close(library(x, y, 0.1), step(x, y))


def test_new_weights_reach_a_graph(exported):
    model, x = small_resnet().eval(), torch.randn(2, 3, 14, 14)
    library = exported(model, x)
    first = [library(x) for _ in range(3)][-1]
    other = small_resnet().eval()
    library.load_state_dict(other.state_dict())
    assert_close([library(x), first], [other(x), model(x)])


@only_emulated
def test_all_parameters_are_updated_in_one_launch(exported, tmp_path):
    step, batch, model, _ = small_step()
    exported(step, batch())
    graph = next(tmp_path.glob("graph-*/*-plan-memory.mlir")).read_text()
    updates = [
        kernel
        for kernel in graph.split("braze.kernel")[1:]
        if "aten::addcdiv_" in kernel
        and "braze.map sqrt" in kernel
        and "tensor<f64> -> tensor<f64>" not in kernel
    ]
    # Each parameter and its two moments. Those with one gradient may share a kernel.
    assert sum(kernel.count("braze.write") for kernel in updates) == 3 * len(list(model.parameters()))
    assert sum("braze.joins" not in kernel.partition("\n")[0] for kernel in updates) <= 1


@only_emulated
@pytest.mark.parametrize("allows", [False, True])
def test_pytorchs_switches_hold(exported, allows, request):
    torch.set_float32_matmul_precision("high" if allows else "highest")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    model, x = small_resnet().eval(), torch.randn(2, 3, 14, 14)
    names = ("TF32 matmul", "TF32 convolution", "unsteady convolution")
    before = list(map(emulator.count, names))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=allows, deterministic=not allows):
        exported(model, x)(x)
    assert [emulator.count(name) > count for name, count in zip(names, before, strict=True)] == [allows] * 3


@only_emulated
def test_each_failure_names_its_call_and_leaks_nothing(exported, tmp_path):
    model, x = small_resnet().eval(), torch.randn(2, 3, 14, 14)
    exported(model, x)
    calls = """cuInit cuMemAlloc_v2 cuStreamCreate cuModuleLoadData cuModuleGetFunction cublasLtCreate
        cudnnCreate cublasLtMatmulAlgoGetHeuristic cuMemcpyHtoDAsync_v2 cuLaunchKernel cublasLtMatmul
        cuStreamBeginCapture_v2 cuStreamEndCapture cuGraphInstantiateWithFlags
        cuGraphCreate cuGraphAddKernelNode_v2 cuGraphAddChildGraphNode
        cuGraphLaunch cuMemcpyDtoHAsync_v2 cuStreamSynchronize"""
    for call in calls.split():
        emulator.configure(failing_call=call)
        with pytest.raises(RuntimeError, match=re.sub("_v2|WithFlags", "", call) + " failed"):
            library = braze.load(tmp_path / "model.so")
            library(x), library(x)
        library = None


@only_emulated
def test_a_failed_capture_is_tried_again(exported):
    model, x = nn.Linear(4, 5), torch.randn(3, 4)
    library = exported(model, x)
    library(x)
    emulator.configure(failing_call="cublasLtMatmul")
    with pytest.raises(RuntimeError, match="cublasLtMatmul failed"):
        library(x)
    emulator.configure()
    assert_close(library(x), model(x))


@only_emulated
def test_a_library_checks_the_gpu(exported):
    x = torch.ones(3)
    assert_close(exported(torch.neg, x, target="cuda:sm_90")(x), -x)
    emulator.configure(architecture=86)
    with pytest.raises(RuntimeError, match="needs sm_90, but the GPU is sm_86"):
        exported(torch.neg, x, target="cuda:sm_90")
