"""Times the ways to use Braze from Python against eager PyTorch, in alternating turns."""

import argparse
import copy
import itertools
import logging
import statistics
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from ways import BRAZE_WAYS, PEERS, Step, can_run, make_step
from workloads import OTHER_WORKLOADS, WORKLOADS, Workload

import braze

WARM_UP_CALLS = 6
TURN_SECONDS = 0.25
# The threads of the way before spin for a while.
PAUSE_SECONDS = 0.05


@dataclass
class Timing:
    warm_up_seconds: float = 0
    seconds: list[float] = field(default_factory=list)
    """Of one step, in each round."""

    @property
    def milliseconds(self) -> float:
        return 1e3 * statistics.median(self.seconds)

    def speedup_over(self, other: "Timing") -> float:
        return statistics.median(
            theirs / ours for theirs, ours in zip(other.seconds, self.seconds, strict=True)
        )


def turn(step: Step, batches: Iterator[tuple[Tensor, ...]]) -> float:
    time.sleep(PAUSE_SECONDS)
    step(*next(batches))
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < TURN_SECONDS:
        step(*next(batches))
        calls += 1
    return (time.perf_counter() - start) / calls


def check(way: str, step: Step, workload: Workload, model: nn.Module, dtype: torch.dtype) -> None:
    batch = workload.batch()
    with torch.random.fork_rng(devices=[]):
        want = make_step("eager", workload, copy.deepcopy(model), dtype)[0](*batch).float()
    error = (step(*batch) - want).norm() / want.norm()
    if not error <= (1e-3 if dtype == torch.float32 else 5e-2):
        raise SystemExit(f"The output of '{way}' is {error:.2g} away from eager's.")


def measure(
    workload: Workload, ways: Sequence[str], rounds: int, dtype: torch.dtype = torch.float32
) -> dict[str, Timing]:
    torch.manual_seed(0)
    torch.compiler.reset()
    original = workload.model().train(workload.optimizer is not None)
    batches = itertools.cycle([workload.batch() for _ in range(16)])
    steps, timings = {}, {}
    with torch.set_grad_enabled(workload.optimizer is not None):
        for way in ("eager", *(way for way in ways if can_run(way, workload))):
            model = copy.deepcopy(original)
            start = time.perf_counter()
            steps[way], compiled = make_step(way, workload, model, dtype)
            for _ in range(WARM_UP_CALLS):
                steps[way](*next(batches))
            timings[way] = Timing(time.perf_counter() - start)
            if compiled is not None and not braze.stats(compiled)["compiled_calls"]:
                raise SystemExit(f"No compiled code ran for '{way}':\n{braze.explain(compiled)}")
            check(way, steps[way], workload, model, dtype)
        for _, (way, step) in itertools.product(range(rounds), steps.items()):
            timings[way].seconds.append(turn(step, batches))
    return timings


def measure_lightning(
    workload: Workload, dtype: torch.dtype, rounds: int, steps: int, *, logs: bool
) -> dict[str, Timing]:
    """Time whole calls of trainer.fit, with recording and compiling."""
    import lightning

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = workload.model()

        def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
            return workload.loss(self.model(batch[0]), batch[1])

        def configure_optimizers(self) -> Any:
            return workload.optimizer and workload.optimizer(self.parameters())

    class Logging(Module):
        def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
            self.log("loss", loss := super().training_step(batch, batch_idx), on_epoch=True)
            return loss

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

    modes: Any = ("default", "reduce-overhead")
    make = Logging if logs else Module
    turns = [(fit(make()), *(fit(braze.compile(make(), mode)) for mode in modes)) for _ in range(rounds)]
    return {way: Timing(seconds=[turn[i] for turn in turns]) for i, way in enumerate(("eager", *modes))}


def main() -> None:
    workloads = WORKLOADS | OTHER_WORKLOADS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(workloads))
    parser.add_argument(
        "--ways",
        nargs="+",
        choices=BRAZE_WAYS + PEERS,
        default=["default", "reduce-overhead", "model", "backend"],
    )
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16", "float16"], default="float32", help="of autocast"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--lightning", type=int, metavar="STEPS", help="time trainer.fit for so many steps")
    parser.add_argument("--no-log", action="store_true", help="leave self.log out of Lightning's step")
    arguments = parser.parse_args()
    known = [name for name, workload in workloads.items() if workload.optimizer or not arguments.lightning]
    if unknown := set(arguments.workloads) - set(known):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("it takes at least one round")
    warnings.simplefilter("ignore")
    dtype = getattr(torch, arguments.dtype)
    for name in arguments.workloads or [name for name in known if name in WORKLOADS]:
        if arguments.lightning:
            timings = measure_lightning(
                workloads[name], dtype, arguments.rounds, arguments.lightning, logs=not arguments.no_log
            )
        else:
            timings = measure(workloads[name], arguments.ways, arguments.rounds, dtype)
        eager = timings.pop("eager")
        speedups = "  ".join(f"{way} {timing.speedup_over(eager):.2f}x" for way, timing in timings.items())
        print(f"{name:18} eager {eager.milliseconds:8.2f} ms  {speedups}", flush=True)


if __name__ == "__main__":
    main()
