"""Milliseconds a token of stock `generate`, eager and compiled, beside llama.cpp on the same weights."""

import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import torch
from programs import language_model
from torch import Tensor, nn
from torch.nn import functional

import braze

RACES = {"decode-f32": "F32", "decode-bf16": "BF16", "decode-int8": "Q8_0"}
"""With llama.cpp's name for the type."""
COLUMNS = (
    "Weights",
    "Eager",
    "Growing cache",
    "Static cache",
    "llama.cpp",
    "Model's call",
    "Share of read rate",
)
PROMPT = TOKENS = 24
WARM_UPS = 3

_LAYER_PARTS = {
    "input_layernorm": "attn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}
_OTHER_PARTS = {"embed_tokens": "token_embd", "norm": "output_norm"}


class QuantizedLinear(nn.Module):
    """int8, with a scale for each row."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        scale = weight.abs().amax(1) / 127
        self.weight = nn.Buffer(torch.round(weight / scale.unsqueeze(1)).char())
        self.scale = nn.Buffer(scale)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.type_as(x)) * self.scale


def write_gguf(model: Any, kind: str, path: Path) -> None:
    """Only fit to be timed: it has no tokenizer, and the heads' features are not in llama.cpp's order."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    for key, weight in model.named_parameters():
        part, layer = key.split(".")[-2], re.search(r"\d+", key)
        name = f"blk.{layer[0]}.{_LAYER_PARTS[part]}" if layer else _OTHER_PARTS[part]
        stored = gguf.GGMLQuantizationType[kind if weight.dim() == 2 else "F32"]
        # A weight that NumPy has seen is copied for each compiled op.
        values = weight.to(torch.float32, copy=True).numpy(force=True)
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def time_llama(program: Path, weights: Path) -> float:
    """The better of its two kinds of attention."""
    sizes = ("-p", 0, "-n", TOKENS, "-d", PROMPT, "-r", 2, "-t", torch.get_num_threads(), "-fa", "0,1")
    runs = json.loads(output_of(program, "-m", weights, "-o", "json", *sizes))
    return 1e3 / float(max(run["avg_ts"] for run in runs))


def time_generate(model: Any, script: Tensor, want: Tensor, **options: Any) -> float:
    """Without the prompt's time. The tokens are those of the script, so that all logits can be checked."""
    moments: list[float] = []

    def follow_script(tokens: Tensor, scores: Tensor) -> Tensor:
        moments.append(time.perf_counter())
        return scores.index_fill(1, script[:, tokens.shape[1]], 1e4)

    prompt = script[:, :PROMPT]
    logits = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=TOKENS + 1, do_sample=False,
        logits_processor=[follow_script], output_logits=True, return_dict_in_generate=True, **options,
    ).logits  # fmt: skip
    if torch.dist(torch.cat(logits), want) > (0.1 if model.dtype == torch.bfloat16 else 1e-3) * want.norm():
        raise SystemExit("The logits of a generation differ from those of eager's one pass.")
    return 1e3 * (moments[-1] - moments[0]) / TOKENS


def step_of(model: Any) -> Callable[[], float]:
    """Times the replayed call of the model alone, without the rest of `generate`."""
    from transformers import StaticCache

    fast, cache = braze.compile(model, mode="reduce-overhead"), StaticCache(model.config, PROMPT + TOKENS)
    token = torch.ones(1, 1, dtype=torch.int64)
    masks = torch.ones(PROMPT + TOKENS, PROMPT + TOKENS, dtype=torch.bool).tril()[:, None, None, None]

    def run() -> float:
        cache.reset()
        times = []
        for mask in masks[:TOKENS]:
            start = time.perf_counter()
            fast(token, attention_mask=mask, cache=cache)
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times)

    return run


@torch.no_grad()
def race(name: str, rounds: int, read_rate: Path, llama_bench: Path | None) -> Sequence[str]:
    """Return a row under COLUMNS."""
    model = language_model(torch.bfloat16 if RACES[name] == "BF16" else torch.float32)
    with tempfile.TemporaryDirectory() as folder:
        if llama_bench:
            write_gguf(model, RACES[name], Path(folder) / "model.gguf")
        linears = {path: layer for path, layer in model.named_modules() if isinstance(layer, nn.Linear)}
        for path, layer in linears.items() if RACES[name] == "Q8_0" else ():
            model.set_submodule(path, QuantizedLinear(layer.weight))
        megabytes = 1e-6 * sum(model.get_submodule(path).weight.nbytes for path in linears)

        # On about one random script in a thousand, bfloat16 takes eager's own logits beyond the tolerance.
        torch.manual_seed(0)
        script = torch.randint(200, 9000, (1, PROMPT + TOKENS + 1))
        timed = partial(time_generate, script=script, want=model(script).logits[0, PROMPT - 1 : -1].float())
        growing, static = braze.compile(model), braze.compile(model, mode="reduce-overhead")
        ways: dict[str, Callable[[], float]] = {
            "Eager": partial(timed, model),
            "Growing cache": partial(timed, growing),
            "Static cache": partial(timed, static, cache_implementation="static"),
            "Model's call": step_of(model),
            "rate": lambda: float(output_of(read_rate)),
        }
        if llama_bench:
            ways["llama.cpp"] = partial(time_llama, llama_bench, Path(folder) / "model.gguf")
        turns = [{way: run() for way, run in ways.items()} for _ in range(WARM_UPS + rounds)][WARM_UPS:]
    if not all(braze.stats(fast)["compiled_calls"] >= rounds * TOKENS for fast in (growing, static)):
        raise SystemExit(f"'{name}' did not run compiled code.")
    medians = {way: statistics.median(turn[way] for turn in turns) for way in ways}
    share = statistics.median(megabytes / turn["Model's call"] / turn["rate"] for turn in turns)
    times = (f"{medians[way]:.1f}" if way in medians else "" for way in COLUMNS[1:-1])
    return [f"`{name}`", *times, f"{share:.0%} of {medians['rate']:.0f} GB/s"]
