"""The ops that only CUDA tensors produce, and calls that mix devices."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from gpu_support import (
    IS_EMULATED,
    calls_of,
    launches,
    needs_gpu,
    only_emulated,
    randn,
    training,
    waits,
    wholly_compiled,
)
from libraries import emulator
from small_steps import WITH_MOMENTUM, step_of
from support import lockstep, skipped_calls, small_batch, small_net
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import braze

pytestmark = needs_gpu


def with_gradients(function, dtype=torch.float32):
    def run(*inputs):
        inputs = [x.to(dtype).detach().requires_grad_() for x in inputs]
        result = function(*inputs)
        return result.detach(), torch.autograd.grad(result, inputs, result.detach().sin())

    return run


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "arrange"),
    [
        ((16, 40), lambda x: x),
        ((7, 9), lambda x: x),
        ((3, 6), lambda x: x),
        ((4, 6, 8), lambda x: x.transpose(0, 2)),
        ((6, 20), lambda x: x[:, ::2]),
        ((65,), lambda x: x[1:]),
    ],
)
def test_dropout_draws_eagers_mask(shape, arrange, dtype, mode):
    def function(x):
        return functional.dropout(arrange(x), 0.3) + torch.rand(1, device="cuda") * functional.dropout(
            arrange(x), 0.6
        )

    compiled = lockstep(calls_of(with_gradients(function, dtype), shape), mode, calls=6)
    assert set(braze.stats(compiled)["fallback_ops"]) == {"aten::rand"}
    assert (skipped_calls(compiled) > 0) == (mode != "default")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_dropout_on_more_elements_than_threads_is_one_kernel(dtype):
    compiled = wholly_compiled(
        calls_of(lambda x: functional.dropout(x.to(dtype), 0.1), (2_500_000,)), calls=2
    )
    assert braze.stats(compiled)["kernels"] == 1


@only_emulated
def test_an_unknown_dropout_is_left_to_libtorch_in_its_place_among_the_draws(mode):
    emulator.configure(other_dropout=True)
    compiled = lockstep(
        calls_of(lambda x: functional.dropout(x + 1) * torch.rand_like(x), (50,)), mode, calls=6
    )
    assert braze.stats(compiled)["graph_breaks"] == 0 and "a way that Braze does not know" in braze.explain(
        compiled
    )


def test_dropout_of_batches_that_start_anywhere(mode):
    data = randn(40, 6)
    starts = (0, 2, 4, 6, 8, 10, 1, 3, 12, 5, 7, 9)
    lockstep(lambda: (functional.dropout, lambda f, call: f(data[starts[call] :][:4])), mode)


def test_threads_draw_different_masks(mode):
    x = randn(1, 1, 8, 8).half()
    attend = braze.compile(
        lambda x: functional.scaled_dot_product_attention(x, x, x * 2, dropout_p=0.5), mode=mode
    )
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: str(attend(x).tolist()), range(100)))
    assert len(set(results)) == 100 and braze.stats(attend)["compiled_calls"] > 90


def test_a_step_with_dropout_is_one_graph():
    compiled = wholly_compiled(
        training(lambda: small_net(0.5), small_batch, WITH_MOMENTUM, step_of), "reduce-overhead", 10
    )
    batch = [tensor.cuda() for tensor in small_batch()]
    assert not IS_EMULATED or launches(lambda: compiled(*batch)) == (1, 0, 0)


def test_a_checkpoint_draws_the_same_mask_again(mode):
    def function(x):
        return checkpoint(lambda x: functional.dropout(x.sin(), 0.5).cos(), x, use_reentrant=False)

    assert skipped_calls(lockstep(calls_of(with_gradients(function), (64,)), mode, calls=7)) == 0


BACKENDS = [
    (SDPBackend.EFFICIENT_ATTENTION, torch.float32),
    (SDPBackend.EFFICIENT_ATTENTION, torch.bfloat16),
    (SDPBackend.FLASH_ATTENTION, torch.bfloat16),
    (SDPBackend.CUDNN_ATTENTION, torch.bfloat16),
]


def attention(backend, dtype, **options):
    def attend(*inputs):
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(
                *(x.transpose(1, 2) / 2 for x in inputs), **options
            )

    return calls_of(with_gradients(attend, dtype), *[(2, 10, 3, 16)] * 3)


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 0.4}])
@pytest.mark.parametrize(("backend", "dtype"), BACKENDS)
def test_attention_and_its_gradients(backend, dtype, options, mode):
    assert (skipped_calls(wholly_compiled(attention(backend, dtype, **options), mode)) > 0) == (
        mode != "default"
    )


@pytest.mark.parametrize(("backend", "dtype"), [BACKENDS[0], BACKENDS[1], BACKENDS[3]])
def test_attention_with_a_mask_that_hides_a_whole_row(backend, dtype):
    mask = torch.full((10, 10), torch.finfo(dtype).min, dtype=dtype).triu().cuda()
    wholly_compiled(attention(backend, dtype, attn_mask=mask), calls=3)


@pytest.mark.parametrize(("backend", "dtype"), BACKENDS)
def test_attention_with_dropout_draws_as_eager_does(backend, dtype, mode):
    function, drive = attention(backend, dtype, dropout_p=0.25)()

    def drive_alike_at_first(compiled, call):
        torch.manual_seed(max(call, 5))
        if call > 6:
            functional.dropout(randn(3))
        return drive(compiled, call)

    compiled = lockstep(lambda: (function, drive_alike_at_first), mode, calls=10)
    assert braze.stats(compiled)["graph_breaks"] == 0
    assert (skipped_calls(compiled) > 3) == (mode != "default")


def test_a_transformer_in_eval_mode_is_generated(mode):
    def make():
        model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).cuda().eval().requires_grad_(False)
        return model, lambda compiled, call: compiled(randn(2, 5, 16))

    wholly_compiled(make, mode)


def test_a_split_into_given_tensors_is_generated(mode):
    def function(x):
        parts = [x.new_empty(size, 3) for size in (1, 4)]
        torch.split_with_sizes_copy(x.sin(), [1, 4], out=parts)
        return parts

    wholly_compiled(calls_of(function, (5, 3)), mode)


def attend_to_itself(x):
    return functional.scaled_dot_product_attention(x * 2, x, x, dropout_p=0.1).relu()


def test_attention_is_a_part_of_the_graph():
    compiled = wholly_compiled(calls_of(attend_to_itself, (1, 2, 300, 8)), "reduce-overhead")
    x = randn(1, 2, 300, 8)
    # Attention is captured once more if the allocator has put x in a new place.
    assert not IS_EMULATED or launches(lambda: compiled(x))[0] == 1
    assert not IS_EMULATED or (launches(lambda: compiled(x)), waits(lambda: compiled(x))) == ((1, 0, 0), 0)


@only_emulated
def test_attention_that_cannot_be_captured_runs_between_two_graphs():
    emulator.configure(failing_call="cudaStreamBeginCapture")
    with pytest.warns(UserWarning, match="attention runs between CUDA graphs"):
        compiled = wholly_compiled(calls_of(attend_to_itself, (1, 2, 30, 8)), "reduce-overhead")
    x = randn(1, 2, 30, 8)
    assert launches(lambda: compiled(x))[0] == 2


@pytest.mark.parametrize("p", [0, 0.25])
@pytest.mark.parametrize(("backend", "dtype"), BACKENDS)
def test_attention_over_any_length(backend, dtype, p):
    function, _ = attention(backend, dtype, dropout_p=p, is_causal=True)()

    def drive(compiled, call):
        return compiled(*(randn(2 + call % 3, 5 + 7 * call, 3, 16) for _ in range(3)))

    stats = braze.stats(lockstep(lambda: (function, drive), calls=10))
    assert stats["graphs"] <= 2 and stats["compiled_calls"] >= 5 and len(stats["fallback_ops"]) == (p > 0) * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w: functional.rms_norm(x, (8,), w),
        lambda x, w: functional.layer_norm(x, (8,), w),
        lambda x, w: functional.logsigmoid(x * w),
        lambda x, w: (x * w).softmax(-1, dtype=torch.float32),
        lambda x, w: functional.batch_norm(x, w.detach().float(), w.detach().float().abs() + 1, w.float()),
    ],
)
def test_layers_whose_kernels_differ(layer, dtype):
    make = calls_of(with_gradients(lambda x, w: layer(x, w / 2).to(dtype), dtype), (3, 8), (8,))
    wholly_compiled(make)


def test_weights_that_lie_as_cudnn_wants_them_may_start_anywhere(mode):
    flat = randn(40)

    def drive(convolve, call):
        return convolve(randn(2, 4, 3, 3), flat[call // 3 :][:24].view(6, 4, 1, 1))

    wholly_compiled(lambda: (with_gradients(functional.conv2d), drive), mode, calls=9)


def test_numbers_from_the_host_are_read_when_the_op_is_called(mode):
    def function(x, factors):
        scaled = x * factors[0] + torch.where(x > 0, factors[2], 1.5)
        factors.mul_(2)
        return (scaled / factors[1]).polygamma(1).fmod(factors[2]).sin() * 0 + scaled, factors

    def make():
        return function, lambda compiled, call: compiled(randn(20), torch.rand(3) + 1)

    compiled = lockstep(make, mode, calls=7)
    assert braze.stats(compiled)["graph_breaks"] == 0
    assert (skipped_calls(compiled) > 0) == (mode != "default")


def test_the_hosts_work_does_not_cut_the_gpus_in_two(mode):
    def function(x):
        x = (x * 2).cuda().sin() + torch.tensor([1.0, 2.0, 3.0], device="cuda")
        return x.cos() * torch.arange(3).to(x.device) + torch.ones(3, device="cuda")

    compiled = lockstep(lambda: (function, lambda f, call: f(torch.randn(5, 3))), mode, calls=7)
    stats = braze.stats(compiled)
    assert (stats["graphs"], stats["graph_breaks"]) == (1, 0)
    assert (skipped_calls(compiled) > 0) == (mode != "default")


def test_indices_from_the_host_do_not_break_the_graph(mode):
    def function(x, columns):
        return with_gradients(lambda x: x.sin()[torch.arange(5), columns])(x)

    compiled = lockstep(
        lambda: (function, lambda f, call: f(randn(5, 3), torch.randint(3, (5,)))), mode, calls=7
    )
    assert braze.stats(compiled)["graph_breaks"] == 0
    assert (skipped_calls(compiled) > 0) == (mode != "default")


def test_the_processors_ops_are_compiled_again_once_the_gpu_is_left():
    compiled = braze.compile(lambda x, device: x.sin().to(device) + 1)
    for device in ["cuda"] * 3 + ["cpu"] * 4:
        assert_close(compiled(torch.zeros(3), device), torch.ones(3, device=device))
    assert braze.stats(compiled)["graphs"] == 2


def test_the_host_sees_values_on_the_gpu(mode):
    def function(x):
        y = x.sin()
        first, listed = y.sum().item() > 0, [round(value, 3) for value in (y * 2).tolist()]
        return first, listed, (y + 1).cpu(), y[y > 0], y[torch.tensor([2, 0])]

    lockstep(calls_of(function, (4,)), mode)


def test_one_function_on_both_devices(mode):
    def drive(function, call):
        return function(torch.randn(9).to("cuda" if call % 2 else "cpu"))

    assert braze.stats(wholly_compiled(lambda: (lambda x: x.sin() + 1, drive), mode, 12))["graphs"] == 2


def test_memory_from_elsewhere_is_read_when_the_op_is_called(mode):
    def function(x):
        y = x * 2
        alias = torch.from_dlpack(torch.utils.dlpack.to_dlpack(y))
        before = alias + 1
        y.add_(5)
        return before, alias * 3

    lockstep(calls_of(function, (6,)), mode)


def test_long_scatters_keep_their_order():
    def function(table, rows):
        ids = (rows[:, 0] * 100).long() % 50
        return table.index_add(0, ids, rows), with_gradients(lambda table: table[ids])(table)

    wholly_compiled(calls_of(function, (50, 6), (3000, 6)), calls=2)


@pytest.mark.parametrize("lengths", [[6] * 9, range(3, 14)])
def test_a_value_that_follows_from_sizes_needs_no_wait(lengths, mode):
    def function(x):
        steps = torch.arange(len(x), device="cuda").diff()
        steps[1:] -= 1
        y = x.sin() * steps.cumsum(0)[-1].item()
        return y + 1 if (steps[1:] == 0).all() else y

    compiled = wholly_compiled(
        lambda: (function, lambda f, call: f(randn(lengths[call]))), mode, len(lengths)
    )
    x = randn(6)
    assert not IS_EMULATED or waits(lambda: compiled(x)) == 0


def test_a_value_that_follows_from_an_input_or_a_number_is_read(mode):
    def function(ids, first):
        positions = torch.arange(4, device="cuda")
        shifted = positions + first
        positions[1:] += ids
        return shifted.sum().item(), positions.sum().item(), ids * 2

    lockstep(lambda: (function, lambda f, call: f(torch.full((3,), call // 4).cuda(), 2 + call // 3)), mode)
