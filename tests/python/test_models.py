"""Small members of the common families train with no fallback but the drawing of random numbers."""

import pytest
import torch
import torchvision
import transformers
from support import assert_same, lockstep, skipped_calls
from torch import nn

import braze


def on_images(model, size=32):
    return model, lambda m: m(torch.randn(4, 3, size, size, dtype=torch.float64))


def on_tokens(model, masks):
    def forward(m):
        mask = (torch.arange(12) < torch.tensor([[12], [7]])).long() if masks else None
        return m(torch.randint(100, (2, 12)), attention_mask=mask).logits

    return model, forward


def bert():
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    return transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=100, **sizes))


def gpt2(dropout):
    sizes = {
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 4,
        "attn_pdrop": dropout,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=100, **sizes))


MODELS = {
    "resnet": lambda: on_images(torchvision.models.resnet18(num_classes=5)),
    "mobilenet": lambda: on_images(torchvision.models.mobilenet_v3_small(num_classes=5), 64),
    "efficientnet": lambda: on_images(torchvision.models.efficientnet_b0(num_classes=5), 64),
    "vit": lambda: on_images(torchvision.models.VisionTransformer(32, 8, 2, 4, 32, 64, num_classes=5)),
    "bert": lambda: on_tokens(bert(), masks=True),
    "gpt2": lambda: on_tokens(gpt2(0.1), masks=True),
    "gpt2-fused-attention": lambda: on_tokens(gpt2(0.0), masks=False),
    "gru": lambda: (nn.GRU(6, 9, 2), lambda m: m(torch.randn(5, 3, 6, dtype=torch.float64))[0]),
    # In float32, LibTorch would choose oneDNN's layer.
    "lstm": lambda: (nn.LSTM(6, 9, 2, dropout=0.2, bidirectional=True), lambda m: m(torch.randn(5, 3, 6))[0]),
}


@pytest.mark.parametrize("name", MODELS)
def test_trains_without_fallback(name):
    def make():
        model, forward = MODELS[name]()
        model.train().to(torch.float32 if name == "lstm" else torch.float64)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)

        def step():
            optimizer.zero_grad()
            scores = forward(model).flatten(0, -2)
            loss = nn.functional.cross_entropy(scores, torch.randint(5, scores.shape[:1]))
            loss.backward()
            optimizer.step()
            return loss

        return step, lambda f, call: (f(), [p.grad.float() for p in model.parameters()])

    fallbacks = set(braze.stats(lockstep(make, calls=3))["fallback_ops"])
    assert fallbacks <= {"aten::bernoulli_", "aten::randn", "aten::randint"}


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_path_of_transformer_encoder(masked, norm_first):
    layer = nn.TransformerEncoderLayer(16, 4, 32, batch_first=True, norm_first=norm_first, activation="gelu")
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    padding = torch.arange(7) >= torch.tensor([[7], [4], [5]]) if masked else None
    fast = braze.compile(model)
    with torch.no_grad():
        for _ in range(3):
            x = torch.randn(3, 7, 16)
            assert_same(fast(x, src_key_padding_mask=padding), model(x, src_key_padding_mask=padding))
    assert (braze.stats(fast)["compiled_calls"], braze.stats(fast)["fallback_ops"]) == (2, {})


@pytest.mark.parametrize("kind", [{"fused": True}, {"foreach": True}])
@pytest.mark.parametrize(
    ("optimizer_type", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.1, "maximize": True}),
        (torch.optim.Adam, {"amsgrad": True}),
        (torch.optim.AdamW, {}),
    ],
)
def test_optimizers_are_one_graph_under_a_schedule(optimizer_type, options, kind):
    def make():
        model = nn.Linear(6, 5).double()
        optimizer = optimizer_type(model.parameters(), weight_decay=0.1, **options, **kind)

        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=True)
            optimizer.step()

        def drive(f, call):
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + call)
            return f(torch.randn(4, 6).double()), list(model.parameters()), optimizer.state_dict()

        return step, drive

    stats = braze.stats(lockstep(make, calls=6, fullgraph=True))
    assert (stats["graphs"], stats["fallback_ops"]) == (1, {})


def test_an_encoder_without_a_mask_is_replayed():
    def make():
        return bert().eval(), lambda f, call: f(torch.randint(100, (2, 12))).logits

    with torch.no_grad():
        fast = lockstep(make, "reduce-overhead", calls=8)
    assert skipped_calls(fast) > 0, braze.explain(fast)
