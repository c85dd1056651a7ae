"""Optimizers, schedules and their trimmings follow eager while they are replayed."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from support import assert_same, lockstep, skipped_calls, state_of, training_step
from torch import nn, optim
from torch.optim import lr_scheduler as schedules

import braze

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of", "ignore:Seems like")

STOCK = {
    name: kind
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer)
    if kind not in (optim.Optimizer, optim.LBFGS, optim.SparseAdam)
}


class Counting(optim.Optimizer):
    """As people write them, with the count in an integer."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "betas": (0.9, 0.99)})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            first, second = group["betas"]
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=0, mean=torch.zeros_like(p))
                state["step"] += 1
                state["mean"].mul_(first).add_(p.grad, alpha=1 - first)
                p -= group["lr"] * math.sqrt(1 - second ** state["step"]) * state["mean"].tanh()


def network(bias=True):
    return nn.Sequential(nn.Linear(6, 8, bias), nn.Tanh(), nn.Linear(8, 3, bias)).double()


def batch():
    return torch.randn(5, 6, dtype=torch.float64), torch.randint(3, (5,))


OPTIMIZERS = STOCK | {
    "SGD": partial(optim.SGD, momentum=0.9, nesterov=True),
    "Adam-foreach": partial(optim.Adam, foreach=True, amsgrad=True),
    "AdamW-fused": partial(optim.AdamW, fused=True),
    "RMSprop-centered": partial(optim.RMSprop, momentum=0.5, centered=True),
    "Adagrad": partial(optim.Adagrad, lr_decay=0.1),
    "Counting": Counting,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_300_steps_under_one_cycle_and_then_in_eager(name):
    def train(compile):
        torch.manual_seed(0)
        model = network(bias=name != "Muon")
        optimizer = OPTIMIZERS[name](model.parameters(), lr=0.01)
        cycles = bool({"momentum", "betas"} & optimizer.defaults.keys())
        schedule = schedules.OneCycleLR(optimizer, 0.02, total_steps=301, cycle_momentum=cycles)
        step, losses = compile(training_step(model, optimizer)), []
        for _ in range(300):
            losses.append(step(*batch()).detach())
            schedule.step()
        resumed = OPTIMIZERS[name](model.parameters(), lr=0.01)
        resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        losses += [training_step(model, resumed)(*batch()).detach() for _ in range(3)]
        return step, [torch.stack(losses), state_of(model, resumed)]

    step, got = train(partial(braze.compile, mode="reduce-overhead"))
    want = train(lambda step: step)[1]
    if name == "Muon":  # It computes its update in bfloat16.
        torch.testing.assert_close(got[0], want[0], rtol=3e-2, atol=0)
    else:
        assert_same(got, want)
    assert skipped_calls(step) >= 270, braze.explain(step)


def warm_up_then_cosine(step):
    if step < 12:
        return float(step) / float(max(1, 12))
    return max(0.0, 0.5 * (1.0 + math.cos(math.pi * (step - 12) / 90)))


SCHEDULES = {
    "step": lambda o: schedules.StepLR(o, 20, 0.5),
    "milestones": lambda o: schedules.MultiStepLR(o, [25, 50]),
    "exponential": lambda o: schedules.ExponentialLR(o, 0.97),
    "linear": lambda o: schedules.LinearLR(o, 0.1, 1.0, 40),
    "polynomial": lambda o: schedules.PolynomialLR(o, 60, 2.0),
    "cosine": lambda o: schedules.CosineAnnealingLR(o, 100),
    "restarts": lambda o: schedules.CosineAnnealingWarmRestarts(o, 30),
    "cyclic": lambda o: schedules.CyclicLR(o, 1e-3, 1e-2, 25),
    "one-cycle": lambda o: schedules.OneCycleLR(o, 0.02, total_steps=101),
    "lambda": lambda o: schedules.LambdaLR(o, warm_up_then_cosine),
    "sequence": lambda o: schedules.SequentialLR(
        o, [schedules.LinearLR(o, 0.1, 1.0, 30), schedules.CosineAnnealingLR(o, 70)], [30]
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_scheduler_inside_the_step(name):
    def make():
        model = network()
        optimizer = optim.AdamW(
            [{"params": model[0].parameters(), "lr": 0.02}, {"params": model[2].parameters()}]
        )
        schedule, inner = SCHEDULES[name](optimizer), training_step(model, optimizer)

        def step(x, y):
            loss = inner(x, y)
            schedule.step()
            return loss, schedule.get_last_lr()[0]

        def drive(step, call):
            numbers = {key: value for key, value in vars(schedule).items() if type(value) in (int, float)}
            return step(*batch()), state_of(model, optimizer), numbers, list(schedule.get_last_lr())

        return step, drive

    step = lockstep(make, "reduce-overhead", calls=100)
    assert skipped_calls(step) >= 60, braze.explain(step)


def test_rates_from_a_numpy_table():
    def make():
        model, rates = network(), np.linspace(0.1, 0.01, 30)
        optimizer = optim.AdamW(model.parameters())

        def drive(step, call):
            optimizer.param_groups[0]["lr"] = rates[call]
            return step(*batch()), state_of(model), type(optimizer.param_groups[0]["lr"])

        return training_step(model, optimizer), drive

    assert skipped_calls(lockstep(make, "reduce-overhead", calls=30)) >= 20


def test_counts_that_come_apart():
    def make():
        model = network()
        optimizer = optim.Adam(model.parameters(), lr=0.1)

        def drive(step, call):
            if call == 11:
                optimizer.state[model[2].bias]["step"].fill_(2)
            return step(*batch()), state_of(model, optimizer)

        return training_step(model, optimizer), drive

    assert skipped_calls(lockstep(make, "reduce-overhead", calls=24)) >= 14


@pytest.mark.parametrize("counter", ["argument", "attribute"])
def test_accumulation_and_clipping(counter):
    def make():
        model = network()
        model.batches = 0
        optimizer = optim.Adam(model.parameters(), lr=0.1)

        def step(x, y, index=None):
            (nn.functional.cross_entropy(model(x), y) / 3).backward()
            model.batches += 1
            if (model.batches if index is None else index + 1) % 3 == 0:
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                optimizer.step()
                optimizer.zero_grad()

        def drive(step, call):
            step(*batch(), *[call][: counter == "argument"])
            return state_of(model, optimizer), model.batches

        return step, drive

    step = lockstep(make, "reduce-overhead", calls=90)
    assert skipped_calls(step) >= 55, braze.explain(step)


@pytest.mark.parametrize("kind", ["equal", "exponential", "soft target"])
def test_averages_of_the_weights(kind):
    def make():
        model = network()
        function = optim.swa_utils.get_ema_multi_avg_fn(0.9) if kind == "exponential" else None
        average = optim.swa_utils.AveragedModel(model, multi_avg_fn=function)
        inner = training_step(model, optim.SGD(model.parameters(), 0.1))

        def step(x, y, tau):
            inner(x, y)
            if kind != "soft target":
                return average.update_parameters(model)
            for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
                slow.data.copy_(tau * fast.data + (1 - tau) * slow.data)

        return step, lambda step, call: (step(*batch(), 1 / (call + 3)), dict(average.state_dict()))

    step = lockstep(make, "reduce-overhead", calls=30)
    assert skipped_calls(step) >= 18, braze.explain(step)


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=["plain", "fused"])
def test_an_overflow_skips_the_step(options):
    def make():
        model = nn.Sequential(
            nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3)
        )
        optimizer = optim.Adam(model.parameters(), **options)
        scaler = torch.amp.GradScaler("cpu", growth_interval=7)

        def step(x, weight):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            scaler.scale(loss * weight).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss.detach()

        def drive(step, call):
            loss = step(torch.randn(5, 6), torch.tensor(math.inf if call in (12, 20, 21, 37) else 1.0))
            return loss, dict(model.state_dict()), optimizer.state_dict(), scaler.state_dict(), torch.rand(1)

        return step, drive

    step = lockstep(make, "reduce-overhead", calls=50)
    assert skipped_calls(step) >= 35, braze.explain(step)
