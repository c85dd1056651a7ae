"""One of two ranks under torchrun. Trains eagerly and compiled, and fails if they differ."""

import contextlib
import itertools
import sys
import tempfile

import torch
import torch.distributed as dist
from support import assert_same, small_batch, small_net, state_of
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

import braze


def train(what, mode, options):
    """`what` is compiled: nothing, the model inside its wrapper, the wrapper, or the whole step."""
    torch.manual_seed(0)
    model, events, compiled = small_net().double(), [], []

    def compile_if(name, target):
        if what == name:
            compiled.append(target := braze.compile(target, mode=mode))
        return target

    parallel = DistributedDataParallel(compile_if("model", model), **options)
    if options.get("bucket_cap_mb"):
        parallel.register_comm_hook(
            None, lambda state, bucket: events.append(bucket.index()) or allreduce_hook(None, bucket)
        )
    for name, parameter in model.named_parameters():
        parameter.register_hook(lambda gradient, name=name: events.append(name))
    forward = compile_if("wrapper", parallel)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def step(x, y, syncs):
        with contextlib.nullcontext() if syncs else parallel.no_sync():
            loss = torch.nn.functional.cross_entropy(forward(x), y)
            loss.backward()
        if syncs:
            optimizer.step()
            optimizer.zero_grad()
        total = loss.detach().clone()
        work = dist.all_reduce(total, async_op=True)
        work.wait()
        return total / 2

    step = compile_if("step", step)
    torch.manual_seed(1 + dist.get_rank())
    losses = []
    for call in range(14):
        x, y = small_batch()
        losses.append(step(x.double(), y, call % 4 != 2))
    for target in compiled:
        assert braze.stats(target)["compiled_calls"] > 5, braze.explain(target)
        assert "memory." not in braze.explain(target), braze.explain(target)
    return losses, events, state_of(model, optimizer)


def run_pytorch():
    dist.init_process_group("gloo")
    for options in (
        {},
        {"bucket_cap_mb": 0.0001},
        {"gradient_as_bucket_view": True, "find_unused_parameters": True},
    ):
        want = train(None, None, options)
        for what, mode in itertools.product(("model", "wrapper", "step"), ("default", "reduce-overhead")):
            assert_same(train(what, mode, options), want)
    dist.destroy_process_group()


def run_lightning():
    from test_lightning import data, model, trainer

    def fit(module):
        with tempfile.TemporaryDirectory() as folder:
            runner = trainer(folder, strategy="ddp", devices=2)
            runner.fit(module, data(), data())
        return runner.logger.rows, dict(module.state_dict())

    original = model()
    fast = braze.compile(original)
    assert_same(fit(fast), fit(model()))
    calls = braze.stats(fast)["calls"]
    assert braze.stats(fast)["compiled_calls"] > 12, braze.explain(fast)
    original(small_batch()[0].double())
    assert braze.stats(fast)["calls"] == calls


if __name__ == "__main__":
    {"pytorch": run_pytorch, "lightning": run_lightning}[sys.argv[1]]()
    print("ranks agree")
