"""Chats with a small language model, and prints each answer as it comes, with its speed.

On two AVX2 cores, SmolLM2-135M answers at about 46 tokens a second in bfloat16, and at 22 with --eager.
"""

import argparse
import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import braze


class TimedStreamer(TextStreamer):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.moments: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        if not self.next_tokens_are_prompt:
            self.moments.append(time.perf_counter())
        super().put(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", help="without any, it reads one from each line of the input")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--dtype", choices=("bfloat16", "float16", "float32"), default="bfloat16")
    parser.add_argument("--tokens", type=int, default=200, help="the most for one answer")
    parser.add_argument("--eager", action="store_true", help="leave the model as it is, to compare")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("an answer takes at least one token")

    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    if tokenizer.chat_template is None:
        parser.error(f"{arguments.model} has no chat template; choose a model that is tuned to chat")
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=getattr(torch, arguments.dtype))
    if not arguments.eager:
        model = braze.compile(model)

    messages = []
    for question in filter(None, map(str.strip, arguments.questions or sys.stdin)):
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        streamer = TimedStreamer(tokenizer)
        tokens = model.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False, streamer=streamer)
        answer = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
        if later := len(streamer.moments) - 1:
            print(f"[{later / (streamer.moments[-1] - streamer.moments[0]):.0f} tokens a second]", flush=True)
    if not arguments.eager:
        print(braze.explain(model))


if __name__ == "__main__":
    main()
