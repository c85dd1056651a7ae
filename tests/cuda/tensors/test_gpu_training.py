"""Training steps on CUDA tensors, against eager on the same device."""

from functools import partial

import pytest
import torch
from gpu_support import IS_EMULATED, launches, needs_gpu, randn, training, waits, wholly_compiled
from small_steps import STEPS, labelled, small_resnet, step_of
from support import lockstep, skipped_calls, small_batch, small_net, state_of
from torch import nn, optim
from torch.nn import functional
from torch.testing import assert_close

import braze
import braze._backend

pytestmark = needs_gpu

RATES = (0.01, 0.003, 0.02, 0.005, 0.001)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune"])
@pytest.mark.parametrize("name", STEPS)
def test_steps_follow_eager_under_a_changing_rate(name, mode):
    compiled = wholly_compiled(training(*STEPS[name], step_of, [rate / 10 for rate in RATES]), mode, calls=10)
    assert (skipped_calls(compiled) > 0) == (mode != "default"), braze.explain(compiled)
    if IS_EMULATED:
        batch = [tensor.cuda() for tensor in STEPS[name][1]()]
        assert launches(lambda: compiled(*batch)) == (1, 0, 0)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        partial(optim.SGD, lr=0.01, momentum=0.9, nesterov=True, weight_decay=0.1),
        partial(optim.SGD, lr=0.01, momentum=0.9, fused=True),
        partial(optim.Adam, eps=1e-4, foreach=False),
        partial(optim.Adam, eps=1e-4, amsgrad=True, weight_decay=0.1),
        partial(optim.Adam, eps=1e-4, capturable=True),
        partial(optim.AdamW, eps=1e-4, fused=True),
        partial(optim.RMSprop, lr=1e-3, eps=1e-4),
    ],
)
def test_optimizers(make_optimizer, mode):
    compiled = wholly_compiled(training(small_net, small_batch, make_optimizer, step_of), mode, calls=10)
    assert (skipped_calls(compiled) > 0) == (mode != "default")


def test_clipping_and_a_rate_on_the_gpu(mode):
    def make():
        model, rate = small_net().cuda(), torch.tensor(0.01, device="cuda")
        optimizer = optim.AdamW(model.parameters(), rate, eps=1e-4, fused=True)

        def step(x, y):
            optimizer.zero_grad()
            functional.cross_entropy(model(x), y).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            return norm

        def drive(step, call):
            rate.fill_(RATES[call % len(RATES)])
            return step(*(tensor.cuda() for tensor in small_batch())), state_of(model, optimizer)

        return step, drive

    assert (skipped_calls(wholly_compiled(make, mode, calls=10)) > 0) == (mode != "default")


@pytest.mark.parametrize("make_optimizer", [partial(optim.SGD, lr=0.01), partial(optim.Adam, eps=1e-4)])
@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_steps_and_changes_its_scale(make_optimizer, fused, mode):
    def make():
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).cuda()
        optimizer = make_optimizer(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler(init_scale=8, growth_interval=2)

        def step(x):
            optimizer.zero_grad()
            scaler.scale(model(x).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()

        def drive(step, call):
            step(randn(6, 4) * (torch.nan if call in (5, 9) else 1))
            return list(model.parameters()), optimizer.state_dict()["state"], scaler.state_dict()

        return step, drive

    compiled = wholly_compiled(make, mode, calls=12) if fused else lockstep(make, mode)
    assert braze.stats(compiled)["fallback_ops"] == {}
    if IS_EMULATED:
        x = randn(6, 4)
        assert waits(lambda: compiled(x)) == (0 if fused else 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["tall-mlp", "resnet", "gpt"])
def test_autocast(name, dtype, mode):
    make_model, batch, _ = STEPS[name]
    model = make_model().cuda()

    def gradients(x, y):
        with torch.autocast("cuda", dtype):
            loss = functional.cross_entropy(model(x), y)
        return loss.detach(), torch.cat(
            [each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))]
        )

    compiled = braze.compile(gradients, mode=mode)
    for _ in range(5):
        x, y = (tensor.cuda() for tensor in batch())
        for got, want in zip(compiled(x, y), gradients(x, y), strict=True):
            assert (got - want).norm() < (0.02 if dtype == torch.float16 else 0.15) * want.norm()
    stats = braze.stats(compiled)
    assert (stats["compiled_calls"], stats["graph_breaks"], stats["fallback_ops"]) == (4, 0, {})
    assert (skipped_calls(compiled) > 0) == (mode != "default"), braze.explain(compiled)


@pytest.mark.parametrize("name", ["resnet", "gpt"])
def test_a_backward_pass_outside_the_call_is_compiled_on_the_gpus_thread(name, mode):
    make_model, batch, _ = STEPS[name]

    def make():
        model = make_model().cuda()

        def drive(forward, call):
            model.zero_grad()
            x, y = (tensor.cuda() for tensor in batch())
            functional.cross_entropy(forward(x), y).backward()
            return state_of(model)

        return model, drive

    compiled = wholly_compiled(make, mode, calls=8)
    assert (skipped_calls(compiled) > 0) == (mode != "default"), braze.explain(compiled)
    # A replayed backward pass may come again, so it copies what cuDNN's batch norm would use up.
    graphs = 3 if name == "resnet" and mode != "default" else 2
    assert braze.stats(compiled)["graphs"] == graphs, braze.explain(compiled)


def test_a_model_on_both_devices(mode):
    def make():
        first, second = nn.Linear(4, 8), nn.Linear(8, 3).cuda()
        model = nn.ModuleList([first, second])

        def drive(forward, call):
            model.zero_grad()
            forward(torch.randn(5, 4)).square().sum().backward()
            return state_of(model)

        return (lambda x: second(first(x).tanh().cuda()).tanh().cpu() * 2), drive

    lockstep(make, mode, calls=6)


def test_inference_sees_new_weights(mode):
    model, x = small_resnet().cuda().eval(), labelled(2, 3, 14, 14)()[0].cuda()
    compiled = braze.compile(model, mode=mode)
    with torch.inference_mode():
        for _ in range(6):
            assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-5)
            model[0].weight.data.mul_(1.5)
    assert braze.stats(compiled)["compiled_calls"] == 5 and braze.stats(compiled)["fallback_ops"] == {}


def test_as_a_back_end_of_torch_compile():
    model = small_net().cuda()
    compiled = torch.compile(model, backend=braze._backend.compile_graph)
    for _ in range(4):
        x = small_batch()[0].cuda()
        with torch.no_grad():
            assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-5)
    assert not IS_EMULATED or launches(lambda: torch.no_grad()(compiled)(x)) == (1, 0, 0)


def test_a_replay_reuses_only_gradients_that_nobody_has_seen():
    def make():
        model, kept = small_net().cuda(), []
        function = step_of(model, optim.Adam(model.parameters(), eps=1e-4))
        first, *_, last = model.parameters()

        def drive(step, call):
            loss = step(*(tensor.cuda() for tensor in small_batch()))
            if call % 5 == 4:
                kept.extend([first.grad, last.grad.view(-1)])
            return loss, [each.clone() for each in kept], model.state_dict()

        return function, drive

    compiled = wholly_compiled(make, "reduce-overhead", calls=16)
    batch = [tensor.cuda() for tensor in small_batch()]
    for _ in range(3):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        compiled(*batch)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1
