"""What symbolic sizes cost against exact ones, and one library for all sizes against ONNX Runtime."""

import argparse
import copy
import random
import statistics
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torchvision
from programs import minilm, sentences
from timing import latencies
from torch import Tensor, randint
from torch.nn import functional
from workloads import WORKLOADS

import braze

Shape = tuple[int, int]


def race(calls: Sequence[Callable[[], object]], rounds: int) -> tuple[float, float]:
    """The first one's median milliseconds, and the median ratio of the second's time to that."""
    table = latencies(calls, rounds)
    return 1e3 * statistics.median(row[0] for row in table), statistics.median(b / a for a, b in table)


def padded(shape: Shape) -> dict[str, Tensor]:
    mask = torch.ones(shape, dtype=torch.int64)
    mask[1:, -1] = 0
    return {"input_ids": randint(1000, 29000, shape), "attention_mask": mask}


def inference(model: Any, dynamic: bool | None) -> Any:
    return braze.compile(model.eval().requires_grad_(False), dynamic=dynamic)


def gpt_step(model: Any, dynamic: bool | None) -> Any:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    def step(ids: Tensor) -> Tensor:
        optimizer.zero_grad()
        hidden = model.layers(model.embedding(ids) + model.positions[: ids.shape[1]])
        loss = functional.cross_entropy(model.head(hidden), ids.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return braze.compile(step, dynamic=dynamic)


# For each: the model, how it is compiled, its keywords for a shape, shapes to warm up on, and unseen ones.
CASES: dict[str, tuple[Any, ...]] = {
    "MiniLM": (
        minilm, inference, padded, [(3, 55), (2, 14), (8, 60), (4, 30), (1, 40), (1, 13), (1, 21), (1, 33)],
        [(1, 27), (4, 61), (8, 120)],
    ),
    "ResNet-18": (
        torchvision.models.resnet18, inference, lambda shape: {"x": torch.rand(1, 3, *shape)},
        [(288, 200), (168, 280), (240, 256), (208, 184)], [(224, 224), (176, 312), (320, 320)],
    ),
    "`gpt-small`'s step": (
        WORKLOADS["gpt-small"].model, gpt_step, lambda shape: {"ids": randint(1024, shape)},
        [(5, 70), (6, 90), (7, 115), (9, 101), (4, 83)], [(8, 128), (3, 47), (10, 99)],
    ),
}  # fmt: skip


def compare_with_exact(rounds: int) -> None:
    print("| Model | Unseen shape | Exact, ms | Symbolic over exact time |\n|---|---|---|---|")
    for name, (make, compile, keywords, warm_up, unseen) in CASES.items():
        model = make()
        exact, symbolic = compile(model, False), compile(copy.deepcopy(model), None)
        for shape in warm_up:
            symbolic(**keywords(shape))
            braze.wait(symbolic)
        graphs = braze.stats(symbolic)["graphs"]
        for shape in unseen:
            given = keywords(shape)
            for _ in range(4):
                exact(**given)
            calls = [lambda f=f, given=given: f(**given) for f in (exact, symbolic)]
            milliseconds, ratio = race(calls, rounds)
            print(f"| {name} | {shape[0]} x {shape[1]} | {milliseconds:.1f} | {ratio:.2f} |", flush=True)
        if braze.stats(symbolic)["graphs"] != graphs:
            raise SystemExit(f"{name} did not stay with its symbolic graphs:\n{braze.explain(symbolic)}")


def compare_with_onnx_runtime(rounds: int, folder: Path) -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    def with_types(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {**inputs, "token_type_ids": torch.zeros_like(inputs["input_ids"])}

    sizes = {0: torch.export.Dim("batch", min=1, max=16), 1: torch.export.Dim("length", min=2, max=256)}
    example = with_types(sentences(4, 64))
    model = minilm(add_pooling_layer=False)
    braze.export(
        model, (), folder / "minilm.so", kwargs=example, dynamic_shapes=dict.fromkeys(example, sizes)
    )
    library = braze.load(folder / "minilm.so")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), settings
    )

    print("\n| Batch x length | Library, ms | Speed over ONNX Runtime |\n|---|---|---|")
    for shape in ((1, 2), (1, 16), (1, 256), (4, 64), (16, 20), (16, 256)):
        inputs = with_types(padded(shape))
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        torch.testing.assert_close(
            library(**inputs).numpy(), session.run(None, arrays)[0], atol=1e-3, rtol=1e-3
        )
        calls = [lambda x=inputs: library(**x), lambda x=arrays: session.run(None, x)]
        milliseconds, ratio = race(calls, rounds)
        print(f"| {shape[0]} x {shape[1]} | {milliseconds:.1f} | {ratio:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("exact", "library"))
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("it takes at least one round")
    warnings.simplefilter("ignore")
    random.seed(0)
    if arguments.only != "library":
        compare_with_exact(arguments.rounds)
    if arguments.only != "exact":
        with tempfile.TemporaryDirectory() as folder:
            compare_with_onnx_runtime(arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
