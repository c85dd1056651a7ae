"""Fine-tunes MiniLM under Hugging Face's Trainer, eager and compiled, and compares their times and losses.

The task is made up, so that it needs no data set: is a sentence's first token among the lower half?
"""

import argparse
import tempfile
import time
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import braze

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def collate(sentences: list[Tensor]) -> dict[str, Tensor]:
    tokens = pad_sequence(sentences, batch_first=True)
    return {
        "input_ids": tokens,
        "attention_mask": (tokens > 0).long(),
        "labels": (tokens[:, 0] < 2050).long(),
    }


def fine_tune(steps: int, *, lora: bool, compiled: bool) -> tuple[float, Tensor]:
    """Return the seconds, and the losses."""
    torch.manual_seed(0)
    model: Any = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    if lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS"))
    sentences: Any = [
        torch.randint(2000, 2100, (length,)) for length in torch.randint(8, 64, (8 * steps,)).tolist()
    ]
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, max_steps=steps, logging_steps=10, save_strategy="no", report_to=[], use_cpu=True,
            disable_tqdm=True, learning_rate=5e-4 if lora else 2e-5,
        )  # fmt: skip
        trainer = transformers.Trainer(model, settings, collate, sentences)
        trainer.remove_callback(transformers.PrinterCallback)
        if compiled:
            trainer = braze.compile(trainer)
        start = time.perf_counter()
        trainer.train()
        seconds = time.perf_counter() - start
    if compiled:
        print(braze.explain(trainer))
    return seconds, torch.tensor([row["loss"] for row in trainer.state.log_history if "loss" in row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--lora", action="store_true", help="train PEFT's adapters instead of all weights")
    arguments = parser.parse_args()
    if arguments.steps < 10:
        parser.error("it takes at least 10 steps")
    transformers.logging.set_verbosity_error()
    (eager, want), (fast, got) = (
        fine_tune(arguments.steps, lora=arguments.lora, compiled=c) for c in (False, True)
    )
    print(f"Eager took {eager:.1f} s, and Braze {fast:.1f} s with its compiling: {eager / fast:.2f}x.")
    print(
        f"The loss went from {got[0]:.4f} to {got[-1]:.4f}, within {(got - want).abs().max():.6f} of eager's."
    )


if __name__ == "__main__":
    main()
