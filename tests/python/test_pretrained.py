"""Downloads about 750 MB from the Hugging Face hub. `-m "not pretrained"` leaves these out."""

import pytest
import timm
import torch
import transformers
from launch import command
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


def assert_library_matches(folder, model, inputs, *options):
    command("compile", folder / "model", "-o", folder / "model.so", *options)
    result, expected = braze.load(folder / "model.so")(*inputs), model(*inputs)
    expected = expected if isinstance(expected, torch.Tensor) else expected[0]
    assert (result - expected).norm() < 1e-5 * expected.norm()


def save_export(path, model, inputs):
    with path.open("wb") as file:
        torch.export.save(torch.export.export(model, inputs), file)


def test_exported_resnet50(tmp_path):
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    save_export(tmp_path / "model", model, (torch.zeros(1, 3, 224, 224),))
    assert_library_matches(tmp_path, model, (torch.randn(1, 3, 224, 224),))


def test_exported_distilbert(tmp_path):
    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    ids, mask = torch.randint(999, (2, 16)), torch.ones(2, 16, dtype=torch.int64)
    save_export(tmp_path / "model", model, (ids, mask))
    mask[1, 9:] = 0
    assert_library_matches(tmp_path, model, (ids + 1, mask))


def test_one_library_of_an_encoder_with_a_mask(tmp_path):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def request(batch, length):
        mask = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
        return {"input_ids": torch.randint(999, (batch, length)), "attention_mask": mask.long()}

    with pytest.raises(RuntimeError, match=r"dynamic_shapes=\{\}"):
        braze.export(model, (), tmp_path / "model.so", kwargs=request(2, 9))
    sizes = {0: torch.export.Dim("batch", min=1, max=16), 1: torch.export.Dim("length", min=2, max=256)}
    shapes = dict.fromkeys(request(2, 9), sizes)
    braze.export(model, (), tmp_path / "model.so", kwargs=request(4, 40), dynamic_shapes=shapes)
    library = braze.load(tmp_path / "model.so")
    for size in ((1, 2), (1, 256), (16, 3), (5, 33)):
        inputs = request(*size)
        for result, expected in zip(library(**inputs), model(**inputs).values(), strict=True):
            assert (result - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_traced_resnet18(tmp_path):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.jit.trace(model, torch.zeros(1, 3, 224, 224)).save(tmp_path / "model")
    assert_library_matches(tmp_path, model, (torch.randn(1, 3, 224, 224),), "--input", "f32[1,3,224,224]")
