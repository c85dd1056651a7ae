"""Downloads about 700 MB from the Hugging Face hub. `-m "not pretrained"` leaves these out."""

import pytest
import timm
import torch
import transformers
from support import lockstep, skipped_calls

import braze

pytestmark = pytest.mark.pretrained


def test_resnet(mode):
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    with torch.inference_mode():
        fast = lockstep(lambda: (model, lambda f, call: f(torch.randn(1, 3, 224, 224))), mode, calls=6)
    assert braze.stats(fast)["fallback_ops"] == {}


def test_distilbert(mode):
    name = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModel.from_pretrained(name)
    text = ["Every call has the effects of an eager one.", "This is padded."]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(text, padding=True, return_tensors="pt")
    with torch.no_grad():
        lockstep(lambda: (model, lambda f, call: f(**inputs, output_hidden_states=True)), mode, calls=5)
        fast = lockstep(lambda: (model, lambda f, call: f(torch.randint(999, (2, 9)))), mode, calls=7)
        output = fast(torch.randint(999, (2, 9)))
    assert output.last_hidden_state is output["last_hidden_state"] is output[0]
    assert (skipped_calls(fast) > 0) == (mode != "default"), braze.explain(fast)


def test_distilgpt2(mode):
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    inputs = transformers.AutoTokenizer.from_pretrained(name)("The compiler is", return_tensors="pt")
    options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    with torch.no_grad():
        lockstep(lambda: (model, lambda f, call: f(**inputs).logits), mode, calls=5)
    lockstep(lambda: (model, lambda f, call: f.generate(**inputs, **options)), mode, calls=3)
