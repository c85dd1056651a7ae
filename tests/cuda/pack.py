"""Packs libraries for a GPU, with inputs, eager's results and a runner, into a folder that stands alone."""

import argparse
import shutil
import subprocess
from functools import partial
from pathlib import Path

import small_steps
import torch
import workloads
from torch.nn import functional

import braze

HERE = Path(__file__).parent
CALLS = 4
RATE = 1e-3
# The others' weights would pass the 50 MB that the folder may have.
TIMED = ("house-mlp", "events-mlp", "mnist-cnn", "gpt-small")


def kernels():
    def function(x, ids):
        halves = [x.to(dtype).mul(3).float().sum(0) for dtype in (torch.float16, torch.bfloat16)]
        moved = x[ids].cumsum(1), torch.zeros_like(x).index_add(0, ids, x[: len(ids)])
        return (
            x.t() + 1,
            x.sum(),
            x.double().sum(1).float(),
            x.argmax(0),
            x.sin().erf().softmax(1),
            *halves,
            *moved,
        )

    return function, lambda: (torch.randn(300, 132), torch.randint(300, (50,))), ()


def libraries(dtype):
    """Eager's 16-bit results differ in the last place, so the values are small integers."""

    def function(x, weight):
        x, weight = (tensor.to(dtype).requires_grad_() for tensor in (x, weight))
        images = functional.conv2d(x, weight, stride=2, padding=1)
        gradients = torch.autograd.grad(images, (x, weight), images.detach().sign())
        return [result.float() for result in (images, *gradients, x.flatten(2).mT @ x.flatten(2))]

    return (
        function,
        lambda: [torch.randint(-1, 2, shape).float() for shape in ((4, 8, 6, 6), (16, 8, 3, 3))],
        (),
    )


def small_step(name):
    step, batch, _, optimizer = small_steps.small_step(name)
    optimizer.param_groups[0]["lr"] = RATE
    return step, batch, (torch.tensor(RATE, dtype=torch.float64),)


def timed_step(name):
    work = workloads.WORKLOADS[name]
    model = work.model()
    optimizer = work.optimizer(model.parameters())
    rate = torch.tensor(optimizer.param_groups[0]["lr"], dtype=torch.float64)
    return small_steps.step_of(model, optimizer, work.loss), work.batch, (rate,)


CASES = {
    "kernels": kernels,
    **{
        f"libraries-{name}": partial(libraries, getattr(torch, name))
        for name in ("float16", "bfloat16", "float64")
    },
    **{f"small-{name}": partial(small_step, name) for name in small_steps.STEPS},
    **{name: partial(timed_step, name) for name in TIMED},
}


def pack(name, folder):
    torch.manual_seed(0)
    function, batch, rate = CASES[name]()
    for way, mode in (("launches", "default"), ("graph", "reduce-overhead")):
        braze.export(
            function, batch(), folder / f"{name}.{way}.so", target="cuda:sm_80", mode=mode, name="model"
        )
        (folder / f"{name}.{way}.h").replace(folder / "model.h")
    with (folder / f"{name}.bin").open("wb") as file:
        for _ in range(CALLS):
            inputs = batch()
            tensors = torch.utils._pytree.tree_leaves((inputs, rate, function(*inputs)))
            file.writelines(tensor.detach().numpy().tobytes() for tensor in tensors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    folder = arguments.folder
    if folder.exists() and any(folder.iterdir()):
        parser.error(f"{folder} is not empty")
    folder.mkdir(parents=True, exist_ok=True)
    torch.backends.cudnn.allow_tf32 = False
    for name in arguments.cases:
        pack(name, folder)
    subprocess.run(
        ["cc", "-O2", f"-I{folder}", HERE / "packed/runner.c", "-ldl", "-lm", "-o", folder / "runner"],
        check=True,
    )
    for source in (HERE / "packed/run", HERE / "packed/peers.py", workloads.__file__):
        shutil.copy(source, folder)
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"{folder} has {size / 1e6:.0f} MB. Copy it to the machine with the GPU, and start its `run`.")


if __name__ == "__main__":
    main()
