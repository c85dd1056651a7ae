"""`generate` of pretrained models gives eager's tokens. Downloads about 1.2 GB from the Hugging Face hub."""

import re

import pytest
import torch
import transformers

import braze

pytestmark = pytest.mark.pretrained

MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "AutoModelForCausalLM",
    "openai-community/gpt2": "AutoModelForCausalLM",
    "google-t5/t5-small": "AutoModelForSeq2SeqLM",
    "openai/whisper-tiny": "AutoModelForSpeechSeq2Seq",
}
WAYS = {"greedy": {"do_sample": False}, "sampled": {"do_sample": True}, "beams": {"num_beams": 2}}
TOKENS = 8


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return getattr(transformers, MODELS[request.param]).from_pretrained(request.param, dtype=torch.float32)


def request_for(model, sequences, length):
    if model.main_input_name == "input_features":
        return {"input_features": torch.randn(sequences, 80, 3000) / 2, "language": "en"}
    mask = (torch.arange(length) >= 3 * torch.arange(sequences)[:, None]).long()
    return {
        "input_ids": torch.randint(200, 9000, mask.shape) * mask,
        "attention_mask": mask,
        "pad_token_id": 0,
    }


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("sequences", [1, 2], ids=["alone", "left-padded"])
def test_tokens(model, way, sequences):
    fast = braze.compile(model)
    for length in (11, 7, 14):
        request = request_for(model, sequences, length) | WAYS[way]
        before, tokens = braze.stats(fast)["compiled_calls"], []
        for each in (model, fast):
            torch.manual_seed(length)
            tokens.append(each.generate(**request, min_new_tokens=TOKENS, max_new_tokens=TOKENS))
        assert torch.equal(*tokens)
        braze.wait(fast)
    # The first two steps come once for each length, so their graphs may still have been on their way.
    assert braze.stats(fast)["compiled_calls"] - before >= TOKENS - 2
    assert braze.stats(fast)["graphs"] <= 8
    assert braze.stats(fast)["fallback_ops"] == {}
    if model.config.is_encoder_decoder:
        assert re.search(r"encoder:\n2 calls", braze.explain(fast))
