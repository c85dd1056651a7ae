"""Graphs, memory, errors and tuning."""

import copy
import gc
import re
from pathlib import Path

import pytest
import torch
from gpu_support import (
    IS_EMULATED,
    calls_of,
    counted,
    launches,
    layer,
    needs_gpu,
    only_emulated,
    randn,
    warmed,
)
from libraries import emulator
from processes import in_a_new_process
from small_steps import small_resnet, small_step
from support import lockstep
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import braze

pytestmark = needs_gpu


@pytest.mark.parametrize("refuses", [False, True])
def test_moved_pointers_take_effect_and_results_last(refuses):
    if IS_EMULATED:
        emulator.configure(refuses_child_updates=refuses)
    first, *inputs = [(randn(5, 8), randn(8, 6)) for _ in range(11)]
    compiled = warmed(layer, *first)
    results = []

    def run():
        results.extend(compiled(*pair) for pair in inputs)

    if IS_EMULATED:
        made = counted(run, "cuGraphLaunch", "cuGraphInstantiateWithFlags", "live graph execs")
        assert made == (10, 10 if refuses else 0, 0)
    else:
        run()
    assert_close(results, [layer(*pair) for pair in inputs])


def test_batches_from_one_tensor_start_anywhere(mode):
    data, weight = randn(12 * 1028 + 12), randn(4, 3)

    def function(x):
        return x * 2, x.view(-1, 4) @ weight

    compiled = braze.compile(function, mode=mode)
    for start in (0, 4, 8, 12, 1, 2, 3, 4, 5):
        assert_close(compiled(data[start : start + 1028]), function(data[start : start + 1028]))
    assert braze.stats(compiled)["compiled_calls"] == 8


@only_emulated
def test_graphs_of_an_ended_function_go_when_the_next_is_loaded():
    def live_graphs():
        gc.collect()
        warmed(torch.sin, randn(3), mode="default")
        return emulator.count("live graph execs")

    before = live_graphs()
    compiled = braze.compile(layer, mode="reduce-overhead", dynamic=False)
    for rows in (2, 3, 4) * 6:
        compiled(randn(rows, 8), randn(8, 6))
    assert live_graphs() == before + 3
    del compiled
    assert live_graphs() == before


def test_a_bad_index_is_a_device_side_assert_as_in_eager():
    code, output = in_a_new_process("""
import braze, torch
table, pick = torch.ones(4, device="cuda"), braze.compile(lambda table, ids: table[ids + 1])
for first in (0, 0, 0, 7):
    print(pick(table, torch.tensor([first], device="cuda")).item(), braze.stats(pick)["compiled_calls"])
""")
    assert code == 1 and "1.0 2\n" in output and "1.0 3\n" not in output
    assert re.search("aten::index: .*out of", output) and "assert" in output


@only_emulated
@pytest.mark.parametrize(
    ("setting", "reason"),
    [("architecture=75", "needs sm_80 or later"), ("failing_call='cuInit'", "cuInit failed")],
)
def test_a_gpu_that_cannot_be_used_runs_eagerly(setting, reason):
    code, output = in_a_new_process(f"""
import sys; sys.path.append({str(Path(__file__).parents[2] / "conformance")!r})
import braze, libraries, torch
libraries.emulator.configure({setting})
double = braze.compile(lambda x: x * 2)
print([double(torch.ones(1, device="cuda")).item() for _ in range(3)], braze.explain(double))
""")
    assert code == 0 and "[2.0, 2.0, 2.0]" in output and reason in output, output


@only_emulated
@pytest.mark.parametrize("call", ["cuMemcpyHtoDAsync_v2", "cuGraphLaunch"])
def test_a_failed_call_is_named_and_changes_nothing(call):
    def function(x, weight):
        return layer(functional.dropout(x, 1e-9).add_(x.mul_(2.5)), weight)

    weight = randn(8, 6)
    compiled, x = warmed(function, randn(5, 8), weight), randn(5, 8)
    before = x.clone()
    emulator.configure(failing_call=call)
    with pytest.raises(RuntimeError, match=call.removesuffix("_v2") + " failed"):
        compiled(x, weight)
    emulator.configure()
    assert_close(compiled(x, weight), function(before, weight))


@only_emulated
@pytest.mark.parametrize(
    "call", ["cuGraphExecKernelNodeSetParams_v2", "cuStreamBeginCapture_v2", "cuStreamEndCapture"]
)
def test_a_call_does_without_a_graph_that_fails(call):
    first, x, weight = randn(5, 8), randn(5, 8), randn(8, 6)
    compiled = warmed(lambda x, weight: layer(x, weight) + x[:, 0], first, weight)
    emulator.configure(failing_call=call)
    with pytest.warns(UserWarning, match=call.removesuffix("_v2") + " failed"):
        assert_close(compiled(x, weight), layer(x, weight) + x[:, 0])
    emulator.configure()
    compiled(x, weight)
    assert launches(lambda: compiled(x, weight)) == (1, 0, 0)


@only_emulated
def test_without_room_for_its_arena_a_call_runs_in_libtorch(mode, request):
    def function(x):
        return functional.conv2d(x, x[:, :, :3, :3], stride=50).relu()

    x = randn(1, 4, 1500, 1500)
    compiled = braze.compile(function, mode=mode)
    compiled(x)
    gc.collect()
    torch.cuda.empty_cache()
    room = (torch.cuda.memory_reserved() + 2**22) / torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction(room)
    request.addfinalizer(lambda: torch.cuda.set_per_process_memory_fraction(1.0))
    with pytest.warns(UserWarning, match="lacks the memory"):
        assert_close([compiled(x) for _ in range(4)], [function(x)] * 4)


def test_compare_leaves_the_gpu_as_it_was():
    step, batch, model, _ = small_step("tall-mlp")
    model.cuda().insert(1, nn.Dropout())
    before, arguments = copy.deepcopy(model.state_dict()), [tensor.cuda() for tensor in batch()]
    generator = torch.cuda.get_rng_state()
    row = braze.compare(step, arguments, modes=["default"], rounds=1)["modes"]["default"]
    assert row["compiled_calls"] > 0 and row["largest_difference"] < 1e-5
    assert_close((model.state_dict(), torch.cuda.get_rng_state()), (before, generator), rtol=0, atol=0)


@only_emulated
def test_pytorchs_switches_hold_from_call_to_call(mode, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    model, x = small_resnet().cuda().eval().requires_grad_(False), randn(2, 3, 14, 14)
    compiled = braze.compile(model, mode=mode)

    def run():
        for _ in range(5):
            compiled(x)

    for allows in (False, True):
        torch.set_float32_matmul_precision("high" if allows else "highest")
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allows, deterministic=not allows):
            counts = counted(run, "TF32 matmul", "TF32 convolution", "unsteady convolution")
        assert [count > 0 for count in counts] == [allows] * 3
    assert braze.stats(compiled)["compiled_calls"] == 8


@only_emulated
@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_tuning_finds_the_quick_algorithms(mode):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(16, 5)).cuda().requires_grad_(False)
    compiled = warmed(model, x := randn(3, 2, 4, 4), mode=mode)
    assert counted(lambda: compiled(x), "quick matmul", "quick convolution") == (mode == "max-autotune",) * 2
    assert_close(compiled(x), model(x))


@only_emulated
@pytest.mark.parametrize("more_blocks_are_slower", [False, True])
def test_tuning_changes_launch_shapes_and_no_tensor(more_blocks_are_slower):
    def function(x):
        return x.add_(1).sum(), x.view(-1, 64).softmax(1), x.view(-1, 8).amax(0)

    emulator.configure(more_blocks_are_slower=more_blocks_are_slower)
    compiled = lockstep(calls_of(function, (64 * 300,)), "max-autotune", calls=5)
    assert re.search("another launch shape or algorithm for [1-9]", braze.explain(compiled))
    x = randn(64 * 300)
    assert launches(lambda: compiled(x)) == (1, 0, 0)


@only_emulated
def test_tuning_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("BRAZE_CACHE_MB")
    x, weight, tuned = randn(5, 8), randn(8, 6), []

    def tune():
        tuned.append(warmed(layer, x, weight, mode="max-autotune"))

    assert [counted(tune, "cuEventSynchronize")[0] > 0 for _ in range(2)] == [True, False]
    assert "from the cache" in braze.explain(tuned[1])
    assert counted(lambda: tuned[1](x, weight), "quick matmul") == (1,)


def test_profile_lists_the_kernels(mode):
    profile = braze.profile(layer, (randn(5, 8), randn(8, 6)), mode=mode)
    assert re.search("library matmul.*mm", str(profile)) and re.search("sum.*tanh|tanh.*sum", str(profile))


@only_emulated
def test_braze_check_names_a_wrong_kernel_and_gives_eagers_result(mode, monkeypatch):
    def make():
        weight, total = randn(40, 40) / 6, torch.zeros((), device="cuda")

        def function(x):
            y = ((x.exp() @ weight).sin() @ weight).softmax(1)
            return y, total.add_(y[0, 0])

        return function, lambda compiled, call: compiled(randn(30, 40))

    monkeypatch.setenv("BRAZE_CHECK", "1")
    lockstep(make, mode, calls=6)
    emulator.configure(wrong_sine=True)
    with pytest.warns(UserWarning, match=r"BRAZE_CHECK.* number 3 of \d, `[^`]*sin`. A result of aten::sin "):
        assert braze.stats(lockstep(make, mode, calls=6, must_compile=False))["compiled_calls"] == 0
