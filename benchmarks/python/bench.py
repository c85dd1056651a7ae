"""Times the ways to use Braze from Python against eager PyTorch, in alternating turns."""

import argparse
import contextlib
import copy
import itertools
import logging
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from workloads import WORKLOADS, Workload

import braze

Step = Callable[..., Tensor]
WAYS = ("eager", "default", "reduce-overhead", "model", "backend")
WARM_UP_CALLS = 6
TURN_SECONDS = 0.25


def make_step(way: str, workload: Workload, model: nn.Module, dtype: torch.dtype) -> tuple[Step, Step | None]:
    """Return the step, and what braze.stats knows of it."""
    compiled: Any = braze.compile(model) if way == "model" else None
    forward = (
        torch.compile(model, backend="braze") if way == "backend" else model if compiled is None else compiled
    )
    optimizer = workload.optimizer(model.parameters()) if workload.optimizer else None
    mixed = dtype != torch.float32

    def step(x: Tensor, *target: Tensor) -> Tensor:
        with torch.autocast("cpu", dtype) if mixed else contextlib.nullcontext():
            output: Tensor = forward(x)
            if optimizer is None:
                return output
            loss = workload.loss(output, *target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return output.detach()

    if way == "default" or way == "reduce-overhead":
        compiled = braze.compile(
            step, mode="default" if way == "default" else "reduce-overhead", fullgraph=True
        )
        return compiled, compiled
    return step, compiled


def turn(step: Step, batches: Iterator[tuple[Tensor, ...]]) -> float:
    step(*next(batches))
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < TURN_SECONDS:
        step(*next(batches))
        calls += 1
    return (time.perf_counter() - start) / calls


def measure(workload: Workload, dtype: torch.dtype, rounds: int) -> dict[str, list[float]]:
    torch.manual_seed(0)
    torch.compiler.reset()
    original = workload.model().train(workload.optimizer is not None)
    batches = itertools.cycle([workload.batch() for _ in range(16)])
    steps = {}
    with torch.set_grad_enabled(workload.optimizer is not None):
        for way in WAYS:
            model = copy.deepcopy(original)
            steps[way], compiled = make_step(way, workload, model, dtype)
            for _ in range(WARM_UP_CALLS):
                steps[way](*next(batches))
            if compiled is not None and not braze.stats(compiled)["compiled_calls"]:
                raise SystemExit(f"No compiled code ran for '{way}':\n{braze.explain(compiled)}")
            batch = next(batches)
            want = make_step("eager", workload, copy.deepcopy(model), dtype)[0](*batch).float()
            error = (steps[way](*batch) - want).norm() / want.norm()
            if not error <= (1e-3 if dtype == torch.float32 else 5e-2):
                raise SystemExit(f"The output of '{way}' is {error:.2g} away from eager's.")
        turns = [[turn(step, batches) for step in steps.values()] for _ in range(rounds)]
    return dict(zip(WAYS, map(list, zip(*turns, strict=True)), strict=True))


def measure_lightning(
    workload: Workload, dtype: torch.dtype, rounds: int, steps: int
) -> dict[str, list[float]]:
    """Time whole calls of trainer.fit, with recording and compiling."""
    import lightning

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = workload.model()

        def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
            loss = workload.loss(self.model(batch[0]), batch[1])
            self.log("loss", loss, on_epoch=True)
            return loss

        def configure_optimizers(self) -> Any:
            return workload.optimizer and workload.optimizer(self.parameters())

    def fit(module: Module) -> float:
        precision: Any = {torch.float32: "32-true", torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}[
            dtype
        ]
        quiet: Any = dict.fromkeys(
            ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        )
        batches = [workload.batch() for _ in range(16)]
        trainer = lightning.Trainer(accelerator="cpu", max_steps=steps, precision=precision, **quiet)
        start = time.perf_counter()
        trainer.fit(module, torch.utils.data.DataLoader[Any](batches, batch_size=None))  # type: ignore[arg-type]
        return (time.perf_counter() - start) / steps

    turns = [(fit(Module()), fit(braze.compile(Module()))) for _ in range(rounds)]
    return {"eager": [pair[0] for pair in turns], "default": [pair[1] for pair in turns]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16", "float16"], default="float32", help="of autocast"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--lightning", type=int, metavar="STEPS", help="time trainer.fit for so many steps")
    arguments = parser.parse_args()
    known = [name for name, workload in WORKLOADS.items() if workload.optimizer or not arguments.lightning]
    if unknown := set(arguments.workloads) - set(known):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("it takes at least one round")
    warnings.simplefilter("ignore")
    dtype = getattr(torch, arguments.dtype)
    for name in arguments.workloads or known:
        if arguments.lightning:
            seconds = measure_lightning(WORKLOADS[name], dtype, arguments.rounds, arguments.lightning)
        else:
            seconds = measure(WORKLOADS[name], dtype, arguments.rounds)
        eager = seconds.pop("eager")
        ratios = {
            way: statistics.median(e / t for e, t in zip(eager, times, strict=True))
            for way, times in seconds.items()
        }
        speedups = "  ".join(f"{way} {ratio:.2f}x" for way, ratio in ratios.items())
        print(f"{name:16} eager {1e3 * statistics.median(eager):8.2f} ms  {speedups}", flush=True)


if __name__ == "__main__":
    main()
