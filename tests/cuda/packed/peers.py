"""Times eager and Inductor on the packed workloads. As in a library, a call copies its batch and loss."""

import time
from pathlib import Path

import torch
from workloads import WORKLOADS

CALLS = 300


def microseconds(work, mode):
    model = work.model().cuda()
    optimizer = work.optimizer(model.parameters(), fused=True)

    def loss_of(x, y):
        return work.loss(model(x), y)

    forward = loss_of if mode == "eager" else torch.compile(loss_of, mode=mode)
    x, y = work.batch()

    def run(calls):
        start = time.perf_counter()
        for _ in range(calls):
            optimizer.zero_grad()
            loss = forward(x.cuda(), y.cuda())
            loss.backward()
            optimizer.step()
            loss.item()
        return 1e6 * (time.perf_counter() - start) / calls

    run(10)
    return run(CALLS)


torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True
for name, work in WORKLOADS.items():
    for mode in ("eager", "default", "reduce-overhead") if Path(f"{name}.bin").exists() else ():
        label = f"{name}, {mode if mode == 'eager' else 'Inductor ' + mode}"
        print(f"{label:54} {microseconds(work, mode):9.1f} us a call", flush=True)
