"""Trains a small CNN on Fashion-MNIST in mixed precision: torchrun --nproc-per-node 2 distributed_cnn.py"""

import argparse
import os

import fashion_mnist
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler

import braze


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=60000, help="how many to train on")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    arguments = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun")
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    dtype = getattr(torch, arguments.dtype)

    model = nn.Sequential(
        nn.Conv2d(1, 10, 5), nn.ReLU(), nn.Conv2d(10, 20, 5), nn.ReLU(), nn.Flatten(), nn.Linear(8000, 10)
    )
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)

    @braze.compile
    def step(x: Tensor, y: Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype):
            loss = nn.functional.cross_entropy(parallel(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    data = fashion_mnist.load(True, arguments.images)
    for x, y in DataLoader(data, batch_size=64, sampler=DistributedSampler(data)):
        step(x, y)

    if dist.get_rank() == 0:
        x, y = fashion_mnist.load(False, 2000).tensors
        with torch.no_grad():
            print(f"Accuracy {(model(x).argmax(1) == y).float().mean():.1%}")
        print(braze.explain(step))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
