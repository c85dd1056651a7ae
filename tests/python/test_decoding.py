"""Calls that make one token at a time: caches, head starts, and weights that are read in place."""

import copy
import os
import re
import time

import pytest
import torch
import transformers
from support import assert_same, head_starts, lockstep, skipped_calls
from torch import nn, randn
from torch.nn import functional

import braze

WIDTH = 3072
WEIGHT = randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(0)) / 50
"""It is too large for any cache, as a language model's weights are."""
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="no core is idle")


@pytest.fixture(autouse=True)
def inference():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


class Decoder:
    """Its host code pauses before the end, so that a head start has done all that it may by then."""

    def __init__(self, pause=0.03):
        self.pause, self.steps, self.table, self.kept = pause, torch.zeros(2), randn(7, 5), None

    def __call__(self, x, cache, rate=0.5, row=3, twist=""):
        cache = torch.cat([cache, x], 1)
        self.steps += rate
        hidden = functional.linear(cache.mean(1, keepdim=True) * rate, WEIGHT)
        result = hidden.tanh() + self.table[(self.steps[:1] * 0).long() + row].sum()
        time.sleep(self.pause)
        if twist == "other op":
            result = result.cos()
        elif twist == "keeps a value":
            self.kept = hidden
        elif twist == "writes an input":
            x.mul_(2)
        elif twist == "writes through a pointer":
            x.numpy()[0, 0, 0] = 9
        elif twist == "reads a value":
            result = result + result.sum().item()
        elif twist == "raises":
            raise KeyError(twist)
        return result * 2, cache


def warm_decoders(pause=0.03):
    eager = Decoder(pause)
    own = copy.deepcopy(eager)
    fast = braze.compile(own.__call__)

    def step(length, error=None, **options):
        x, cache, outcomes = randn(1, 1, WIDTH), randn(1, length, WIDTH), []
        for decoder, function in ((eager, eager), (own, fast)):
            given = x.clone()
            if error is None:
                result = function(given, cache, **options)
            else:
                with pytest.raises(error) as raised:
                    function(given, cache, **options)
                result = raised.type
            outcomes.append((result, given, decoder.steps, decoder.kept))
        assert_same(outcomes[1], outcomes[0])

    for length in range(4, 10):
        step(length)
        braze.wait(fast)
    return fast, step


@needs_two_cores
@pytest.mark.parametrize("pause", [0, 0.0005, 0.03])
def test_a_step_begins_while_its_host_code_runs(pause):
    fast, step = warm_decoders(pause)
    before = head_starts(fast)
    for length in range(10, 30):
        step(length, rate=length / 8, row=2 + length % 5)
    assert head_starts(fast) - before == 20
    assert braze.stats(fast)["graphs"] == 1 and "prepared" not in braze.explain(fast)


@needs_two_cores
@pytest.mark.parametrize(
    "twist",
    ["other op", "keeps a value", "writes an input", "writes through a pointer", "reads a value", "raises"],
)
def test_a_head_start_leaves_no_trace_if_the_call_goes_another_way(twist):
    fast, step = warm_decoders()
    for length in range(10, 16):
        before = head_starts(fast)
        step(length)
        assert length > 10 or head_starts(fast) > before
        step(length + 20, KeyError if twist == "raises" else None, twist=twist)
        braze.wait(fast)


@needs_two_cores
def test_a_head_start_stops_at_a_bad_index():
    fast, step = warm_decoders()
    before = head_starts(fast)
    step(10, IndexError, row=7)
    step(11)
    assert head_starts(fast) - before == 2


def test_one_thread_gets_no_helper():
    torch.set_num_threads(1)
    fast, step = warm_decoders(0)
    step(10)
    assert braze.stats(fast)["compiled_calls"] > 0 and head_starts(fast) == 0


@pytest.mark.parametrize("sequences", [1, 3])
def test_a_function_that_decodes_keeps_no_copy_of_its_weights(sequences):
    layer = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH))
    encoder, decoder = braze.compile(layer, dynamic=False), braze.compile(layer, dynamic=False)
    for fast, length in [(decoder, 1)] * 3 + [(decoder, 20), (encoder, 20)] * 3:
        assert_same(fast(x := randn(sequences, length, WIDTH)), layer(x))
    assert braze.stats(decoder)["graphs"] == 2
    assert re.findall(r"(\d+)\.\d+ MiB of prepared", braze.explain(encoder)) == ["36"]
    assert set(re.findall(r"(\d+)\.\d+ MiB of prepared", braze.explain(decoder))) <= {"0"}


UPDATES = {
    "index_copy_": lambda cache, at, new: cache.index_copy_(1, at, new),
    "index_add_": lambda cache, at, new: cache.index_add_(1, at, new),
    "index_fill_": lambda cache, at, new: cache.index_fill_(1, at, 3),
    "index_put_": lambda cache, at, new: cache.transpose(0, 1).__setitem__(at, new.transpose(0, 1)),
    "scatter_": lambda cache, at, new: cache[:, 5:].scatter_(1, (at // 2)[None, :, None].expand_as(new), new),
}


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_a_large_cache_is_updated_in_place(name, dtype, mode):
    def make():
        cache = (randn(3, 2000, 64) * 9).to(dtype)

        def step(at, new):
            before = cache[0, :40].float().sum(1)
            UPDATES[name](cache, at + 1, new)
            return before, cache[0, :40].float().sum(1)

        return step, lambda f, call: (
            f(torch.tensor([call, 30 - call]), (randn(3, 2, 64) * 9).to(dtype)),
            cache,
        )

    fast = lockstep(make, mode)
    is_left = name == "index_add_" and dtype != torch.float32
    assert bool(braze.stats(fast)["fallback_ops"]) == is_left
    assert float(re.search(r"([\d.]+) MiB of temporaries", braze.explain(fast))[1]) < 0.1


def test_a_bad_index_leaves_a_cache_as_it_was():
    cache = torch.zeros(100, 8)
    fast = braze.compile(lambda at, new: cache.index_copy_(0, at + 1, new).sum())
    for position in range(3):
        fast(torch.tensor([position]), torch.ones(1, 8))
    with pytest.raises(IndexError):
        fast(torch.tensor([99]), torch.ones(1, 8))
    assert cache.sum(1).nonzero().flatten().tolist() == [1, 2, 3] and braze.stats(fast)["graphs"] == 1


@pytest.mark.parametrize("beams", [1, 2])
def test_each_static_cache_is_replayed(beams):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=99, num_hidden_layers=2, **sizes)
    )
    fast = braze.compile(model.eval(), mode="reduce-overhead")
    options = {
        "cache_implementation": "static",
        "min_new_tokens": 20,
        "max_new_tokens": 20,
        "num_beams": beams,
    }
    for _ in range(5):
        prompt, before = torch.randint(3, 99, (1, 6)), skipped_calls(fast)
        got, want = (
            m.generate(prompt, output_logits=True, return_dict_in_generate=True, **options)
            for m in (fast, model)
        )
        assert_same((got.sequences, got.logits), (want.sequences, want.logits))
    assert skipped_calls(fast) - before == 19
