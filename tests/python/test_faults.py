"""Errors, interrupts, forks, and autograd's less common ways."""

import os
import shutil
import signal
import threading

import pytest
import torch
from support import assert_same, lockstep, small_batch, small_net, state_of
from torch import nn
from torch.utils.checkpoint import checkpoint

import braze

LOSSES = {
    "given": nn.functional.cross_entropy,
    "computed": lambda scores, y: nn.functional.cross_entropy(scores, y * 1),
    "indexed": lambda scores, y: -scores.log_softmax(1)[torch.arange(len(y)), y].mean(),
    "gathered": lambda scores, y: -scores.log_softmax(1).gather(1, y[:, None] + 0).mean(),
}


@pytest.mark.parametrize("labels", LOSSES)
def test_a_loop_that_skips_bad_batches_ends_as_in_eager(labels, mode):
    def make():
        model = nn.Sequential(small_net(), nn.BatchNorm1d(5)).double()
        model[0][5].bias = None
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

        def step(x, y):
            optimizer.zero_grad()
            LOSSES[labels](model(x), y).backward()
            optimizer.step()

        def drive(f, call):
            x, y = small_batch()
            if call % 5 != 1 or call == 1:
                return f(x.double(), y), state_of(model, optimizer)
            y[2] = 10**12
            with pytest.raises((IndexError, RuntimeError), match="out of") as error:
                f(x.double(), y)
            return error.type, dict(model.state_dict()), optimizer.state_dict()

        return step, drive

    lockstep(make, mode, calls=20)


def test_integer_division_by_zero(mode):
    def drive(f, call):
        total, divisors = torch.zeros(9), torch.arange(9) + (call != 6)
        if call == 6:
            with pytest.raises(RuntimeError, match="ZeroDivisionError"):
                f(total, divisors)
        return total if call == 6 else f(total, divisors)

    lockstep(lambda: (lambda total, divisors: total.add_(7 // divisors), drive), mode)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant, whole, mode):
    def make():
        model = small_net(dropout=0.3)

        def forward(x):
            return model[4:](checkpoint(model[1:4], model[0](x), use_reentrant=reentrant))

        def drive(f, call):
            model.zero_grad()
            x = small_batch()[0]
            return f(x) if whole else f(x).square().mean().backward(), state_of(model)

        return (lambda x: forward(x).square().mean().backward()) if whole else forward, drive

    lockstep(make, mode)


def test_retained_graphs_and_second_derivatives(mode):
    def make():
        model = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 1))

        def drive(f, call):
            model.zero_grad()
            x = torch.randn(5, 4, requires_grad=True)
            y = f(x).sum()
            y.backward(retain_graph=True)
            (slope,) = torch.autograd.grad(y, x, create_graph=True)
            slope.square().sum().backward()
            return x.grad, state_of(model)

        return model, drive

    lockstep(make, mode)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return torch.from_numpy(x.numpy() ** 3)

    @staticmethod
    def backward(context, gradient):
        return 3 * gradient * context.saved_tensors[0] ** 2


class Logged(torch.Tensor):
    pass


@torch.library.custom_op("braze_test::twice", mutates_args=("x",))
def twice(x: torch.Tensor) -> None:
    x.numpy()[:] *= 2


@pytest.mark.parametrize(
    "middle",
    [
        lambda x: torch.autograd.grad(Cube.apply(x.requires_grad_()).sum(), x)[0],
        lambda x: twice(x) or x,
        lambda x: (x.as_subclass(Logged) * 3).as_subclass(torch.Tensor),
        lambda x: torch.sparse.mm(x.to_sparse(), x),
        lambda x: torch.fft.fft(x).conj().imag,
        lambda x: torch.quantize_per_tensor(x, 0.5, 0, torch.qint8).dequantize(),
        lambda x: torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x),
        lambda x: torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged).sin().values(),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_only_libtorch_computes(middle, mode):
    lockstep(lambda: (lambda x: middle(x * 2) + 1, lambda f, call: f(torch.randn(4, 4))), mode, calls=7)


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_forked_workers(inside):
    double = braze.compile(lambda x: x * 2)
    for _ in range(3):
        double(torch.ones(100_000))

    def load(offset):
        def collate(items):
            return double(offset + items[0]), braze.stats(double)["compiled_calls"]

        return list(
            torch.utils.data.DataLoader(
                range(6), num_workers=1, collate_fn=collate, multiprocessing_context="fork", timeout=120
            )
        )

    outer = braze.compile(lambda x: load(x + 1))
    for _ in range(3):
        batches = outer(torch.ones(70_000)) if inside else load(torch.full((70_000,), 2.0))
        assert [x[-1].item() for x, _ in batches] == [4, 6, 8, 10, 12, 14]
        assert inside or batches[-1][1] > 2
    assert not inside or braze.stats(outer)["compiled_calls"] > 0


def test_ctrl_c_leaves_whole_ops(mode):
    def function(a, b):
        a.add_(1)
        b.copy_((a @ a).sum(0).sign() * a[0])

    a, b = torch.zeros(300, 300), torch.zeros(300)
    fast = braze.compile(function, mode=mode)
    for delay in (0.001, 0.02, 0.05, 0.2):
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            while True:
                fast(a, b)
        timer.join()
        assert a.min() == a.max()
        fast(a, b)
        assert torch.equal(b, a[0])
    assert braze.stats(fast)["compiled_calls"] > 0


@pytest.mark.parametrize(("rank", "dim"), [(1, 0), (2, 0), (2, 1), (3, 1), (3, 2)])
@pytest.mark.parametrize("op", ["select", "add", "add int32", "copy", "fill"])
def test_a_computed_index_out_of_range_raises_eagers_kind_of_error(op, rank, dim):
    def function(x, index):
        index = (index + 1).to(torch.int32 if op == "add int32" else torch.int64)
        rest = {"select": (), "fill": (1.0,)}.get(op, (x.narrow(dim, 0, 2),))
        return getattr(x, f"index_{op.split()[0]}")(dim, index, *rest)

    def drive(f, call):
        try:
            return f(torch.randn([3] * rank), torch.tensor([0, 8 if call == 3 else 1]))
        except (IndexError, RuntimeError) as error:
            return type(error).__name__

    lockstep(lambda: (function, drive), calls=4)


def test_a_failed_compile_costs_only_its_graph(mode, tmp_path, monkeypatch):
    blocked = tmp_path / "dump"
    monkeypatch.setenv("BRAZE_STRICT", "0")
    monkeypatch.setenv("BRAZE_DUMP", str(blocked))
    fast = braze.compile(lambda x: x.sin() + 1, mode=mode)

    def call_with(size):
        for x in torch.randn(6, size):
            assert_same(fast(x), x.sin() + 1)
        return braze.stats(fast)["compiled_calls"]

    before = call_with(3)
    shutil.rmtree(blocked)
    blocked.touch()
    with pytest.warns(UserWarning, match="compiling failed"):
        assert call_with(4) == before > 0
    blocked.unlink()
    assert call_with(4) == before
    assert call_with(3) == before + 6
    assert call_with(5) > before + 6
