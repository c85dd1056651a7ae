"""Threads and forked processes that work in eager work with compiled calls."""

import concurrent.futures
import multiprocessing
import random
import signal
import sys
import threading

import numpy
import pytest
import torch
from support import assert_same, skipped_calls
from torch import nn

import braze

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def in_threads(count, work):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        work(number)

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        list(pool.map(run, range(count)))


def ran_compiled(fast):
    return braze.stats(fast)["compiled_calls"] > 0


def test_two_calls_read_each_other_s_pending_results(mode):
    posted, meeting = [None, None], threading.Barrier(2, timeout=60)
    table = torch.from_numpy(numpy.ones((1024, 512), numpy.float32))

    @braze.compile(mode=mode)
    def exchange(x, own):
        posted[own] = x * 2
        meeting.wait()
        y = (table * posted[1 - own]).mean(0)
        meeting.wait()
        return y

    def work(own):
        for _ in range(30):
            assert_same(exchange(torch.full((512,), own + 1.0), own), torch.full((512,), 4 - 2.0 * own))

    in_threads(2, work)
    assert ran_compiled(exchange)


def test_threads_race_on_running_statistics(mode):
    model = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU()).requires_grad_(False)
    x, fast = torch.randn(16, 32), braze.compile(model, mode=mode)
    want = model(x).expand(500, -1, -1).contiguous()
    in_threads(4, lambda _: assert_same(torch.stack([fast(x) for _ in range(500)]), want))
    assert model[1].running_var.isfinite().all()
    assert ran_compiled(fast)


def test_threads_train_one_model_without_a_lock(mode):
    model, x = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1)), torch.randn(64, 16)
    parameters = list(model.parameters())

    def step():
        loss = (model(x) - x[:, :1]).square().mean()
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter.data.sub_(gradient, alpha=0.02)
        return loss.detach()

    first, fast = step(), braze.compile(step, mode=mode)
    in_threads(4, lambda _: [fast() for _ in range(200)])
    assert step() < first / 10
    assert ran_compiled(fast)


@pytest.mark.parametrize("make_input", [torch.ones, torch.randn])
def test_a_server_does_not_drift(make_input):
    model = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128)).requires_grad_(False)
    fast = braze.compile(model, mode="reduce-overhead")

    def serve(_):
        for _ in range(300):
            y = fast(x := make_input(32, 128))
        assert_same(y, model(x))

    in_threads(8, serve)
    assert "not skipped" not in braze.explain(fast)
    assert skipped_calls(fast) > 2000


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_calls_compiled_code(mode):
    fast, x = braze.compile(lambda x: (x * 2 + 1).relu() * x, mode=mode), torch.randn(30_000)
    want = [fast(x) for _ in range(6)][0].numpy()  # noqa: RUF015

    def check():
        before = braze.stats(fast)["compiled_calls"]
        numpy.testing.assert_allclose(fast(x).numpy(), want, atol=1e-5)
        assert braze.stats(fast)["compiled_calls"] > before

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


class Interrupt(BaseException):
    pass


@pytest.fixture
def swallowed(monkeypatch):
    """The types of the exceptions that Python has dropped, as it does in audit hooks and finalizers."""
    types = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: types.append(report.exc_type))
    return types


@pytest.mark.parametrize("failing", range(4))
def test_an_interrupt_in_an_audit_hook_as_tracing_starts_or_ends(failing, swallowed):
    """Python then leaves the trace function as it was. Common libraries, such as filelock, have hooks."""
    countdown = failing + 1

    def hook(event, arguments):
        nonlocal countdown
        if event == "sys.settrace":
            countdown -= 1
            if countdown == 0:
                raise Interrupt

    sys.addaudithook(hook)
    fast = braze.compile(lambda x: x * 2 + 1, mode="reduce-overhead")
    for _ in range(200):
        assert_same(fast(torch.ones(4)), torch.full((4,), 3.0))
    assert swallowed == [Interrupt]
    assert ran_compiled(fast)


def test_a_thread_starts_tracing_while_another_is_in_an_audit_hook(swallowed):
    first, second = (braze.compile(lambda x: x * 2 + 1, mode="reduce-overhead") for _ in range(2))
    is_armed = False

    def hook(event, arguments):
        nonlocal is_armed
        if is_armed and event == "sys.settrace":
            is_armed = False
            in_threads(1, lambda _: assert_same(second(torch.ones(4)), torch.full((4,), 3.0)))

    sys.addaudithook(hook)
    for _ in range(8):
        is_armed = True
        assert_same(first(torch.ones(4)), torch.full((4,), 3.0))
    is_armed = False
    assert swallowed == []
    assert skipped_calls(first) > 0
    assert ran_compiled(second)


def test_another_thread_runs_the_code_that_is_being_traced():
    settings = {"scale": 2.0}

    def scale(x):
        y = x + 1
        return y * settings["scale"]

    def run_elsewhere(frame, event, argument):
        if frame.f_code is scale.__code__:
            if event == "line":
                in_threads(1, lambda _: scale(torch.ones(4)))
            return run_elsewhere

    fast, earlier = braze.compile(scale, mode="reduce-overhead"), sys.gettrace()
    sys.settrace(run_elsewhere)
    try:
        for _ in range(8):
            fast(torch.ones(4))
    finally:
        sys.settrace(earlier)
    assert skipped_calls(fast) > 0
    settings["scale"] = 3.0
    assert_same(fast(torch.ones(4)), torch.full((4,), 6.0))


@pytest.mark.parametrize("stores", [False, True])
@pytest.mark.parametrize("intrusion", ["call", "write"])
def test_a_number_that_another_thread_replaces_is_no_constant(intrusion, stores):
    settings, x = {"scale": 0.5}, torch.ones(4)

    def scale(x):
        factor = settings["scale"]
        if stores:
            settings["scale"] = factor
        return x * factor

    def intrude(_):
        if intrusion == "call":
            fast(x)
        else:
            settings["scale"] = float("2")

    def run_elsewhere(frame, event, argument):
        if frame.f_code is scale.__code__:
            in_threads(1, intrude)

    fast, earlier = braze.compile(scale, mode="reduce-overhead"), sys.gettrace()
    for _ in range(6):
        fast(x)
    settings["scale"] = 2.0
    sys.settrace(run_elsewhere)
    try:
        for _ in range(8):
            assert_same(fast(x), x * 2)
    finally:
        sys.settrace(earlier)
    before = skipped_calls(fast)
    for value in range(3, 400):
        settings["scale"] = float(value)
        assert_same(fast(x), x * value)
        assert settings["scale"] == value
    assert skipped_calls(fast) > before


def test_numbers_that_a_call_resets_itself_are_replayed():
    count, settings = 0, {"rates": [0.0]}

    def step(x):
        nonlocal count
        count += 1
        y = x * count + settings["rates"][0]
        settings["rates"] = [count / 2]
        if count == 3:
            count, settings["rates"] = 0, [0.25]
        return y

    fast, x = braze.compile(step, mode="reduce-overhead"), torch.ones(4)
    got = [fast(x) for _ in range(150)]
    before = skipped_calls(fast)
    got += [fast(x) for _ in range(60)]
    assert skipped_calls(fast) == before + 60, braze.explain(fast)
    count, settings["rates"] = 0, [0.0]
    assert_same(got, [step(x) for _ in range(210)])


class Served(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(48, 48).requires_grad_(False) for _ in range(2))
        self.settings = {"scale": 1.0, "skipped": []}

    def forward(self, x):
        for number, layer in enumerate(self.layers):
            if number not in self.settings["skipped"]:
                x = x + layer(x).tanh() * self.settings["scale"]
        return x.sin()


def change_at_random(model, numbers):
    weight = numbers.choice(model.layers).weight
    changes = [
        lambda: None,
        lambda: model.settings.update(scale=numbers.choice([0.5, 1.0, 2.0])),
        lambda: model.settings.update(skipped=numbers.sample(range(2), numbers.randrange(2))),
        lambda: weight.mul_(-1),
        lambda: weight.numpy().__setitem__((3, 5), numbers.random()),
        lambda: model.layers.__setitem__(1, nn.Linear(48, 48).requires_grad_(False)),
    ]
    numbers.choice(changes)()


@pytest.mark.parametrize("seed", range(3))
def test_threads_changes_and_interrupts_at_random(mode, seed, swallowed):
    """Changes come between rounds, or in their midst; only then may a result be of neither state."""
    numbers, model = random.Random(seed), Served()
    fast, is_armed = braze.compile(model, mode=mode), False

    def interrupt(number, frame):
        nonlocal is_armed
        if is_armed:
            is_armed = False
            raise Interrupt

    def serve(inputs):
        return [fast(x) for x in inputs]

    def serve_with_interrupts(inputs):
        nonlocal is_armed
        for x in inputs:
            try:
                is_armed = True
                signal.setitimer(signal.ITIMER_REAL, numbers.uniform(1e-5, 2e-3))
                fast(x)
                is_armed = False
            except Interrupt:
                pass

    earlier = signal.signal(signal.SIGALRM, interrupt)
    try:
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            for _ in range(25):
                change_at_random(model, numbers)
                inputs = [torch.randn(numbers.choice([8, 8, 8, 9]), 48) for _ in range(12)]
                futures = [pool.submit(serve, inputs) for _ in range(numbers.randrange(4))]
                is_racing = numbers.random() < 0.3
                if is_racing:
                    change_at_random(model, numbers)
                serve_with_interrupts(inputs[: numbers.randrange(12)])
                results = [future.result() for future in futures]
                want = [model(x) for x in inputs]
                for got in [serve(inputs), *([] if is_racing else results)]:
                    assert_same(got, want)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    assert set(swallowed) <= {Interrupt}
    assert ran_compiled(fast)
    assert mode == "default" or skipped_calls(fast) > 0, braze.explain(fast)
