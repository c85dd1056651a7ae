"""For the tests of compile() on CUDA tensors, which run on a real GPU or under emulated.py."""

import pytest
import torch
from libraries import emulator, is_emulated
from support import lockstep, state_of

import braze

IS_EMULATED = is_emulated()
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
only_emulated = pytest.mark.skipif(not IS_EMULATED, reason="it looks inside the emulated GPU")


def randn(*shape, **options):
    return torch.randn(shape, **options).cuda()


def calls_of(function, *shapes):
    """For lockstep(): the function, on new random tensors in each call."""
    return lambda: (function, lambda compiled, call: compiled(*(randn(*shape) for shape in shapes)))


def training(make_model, batch, make_optimizer, make_step, rates=()):
    """For lockstep(). Each call takes the next of the rates, and the last stays."""

    def make():
        model = make_model().cuda()
        optimizer = make_optimizer(model.parameters())

        def drive(step, call):
            if call < len(rates):
                optimizer.param_groups[0]["lr"] = rates[call]
            return step(*(tensor.cuda() for tensor in batch())), state_of(model, optimizer)

        return make_step(model, optimizer), drive

    return make


def wholly_compiled(make, mode="default", calls=6):
    compiled = lockstep(make, mode, calls)
    stats = braze.stats(compiled)
    assert (stats["graph_breaks"], stats["fallback_ops"]) == (0, {}), braze.explain(compiled)
    return compiled


def counted(work, *names):
    """How often the emulated GPU meets each of these while it does the work."""
    torch.cuda.synchronize()
    before = list(map(emulator.count, names))
    work()
    torch.cuda.synchronize()
    return tuple(emulator.count(name) - count for name, count in zip(names, before, strict=True))


def waits(work):
    """How often the host waits for the GPU, but for the once that counting takes."""
    return counted(work, "wait")[0] - 1


def launches(work):
    """Those of graphs, of Braze's kernels and library calls outside graphs, and of LibTorch's kernels."""
    graphs, *direct, captures, ops = counted(
        work,
        "cuGraphLaunch",
        "cuLaunchKernel",
        "cublasLtMatmul",
        "cudnnBackendExecute",
        "cuStreamEndCapture",
        "ATen op",
    )
    return graphs, sum(direct) - captures, ops


def warmed(function, *arguments, mode="reduce-overhead"):
    compiled = braze.compile(function, mode=mode)
    for _ in range(4):
        compiled(*arguments)
    assert braze.stats(compiled)["compiled_calls"] == 3
    return compiled


def layer(x, weight):
    return (x @ weight).tanh().sum(1)
