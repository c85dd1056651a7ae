"""Models that torchao has quantised."""

import pytest
import torch
from launch import refusal
from support import assert_same, lockstep
from torch import nn, randn
from torchao import quantization
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

import braze

GROUPS = quantization.PerGroup(32)
CONFIGS = {
    "int8": quantization.Int8WeightOnlyConfig(),
    "int8 in groups": quantization.Int8WeightOnlyConfig(granularity=GROUPS),
    "dynamic int8": quantization.Int8DynamicActivationInt8WeightConfig(),
    "int4 in bytes": quantization.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=GROUPS),
    "packed int4": PrototypeInt4WeightOnlyConfig(group_size=32),
}


def quantized(name, dtype=torch.float32):
    model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU()).to(dtype).requires_grad_(False)
    quantization.quantize_(model, CONFIGS[name])
    return model


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_weights_are_read_as_they_are_stored(name, dtype, mode):
    fast = lockstep(lambda: (quantized(name, dtype), lambda f, call: f(randn(2, 1, 512).to(dtype))), mode, 6)
    assert braze.stats(fast)["fallback_ops"] == {} and braze.stats(fast)["graph_breaks"] == 0
    assert float(braze.explain(fast).split(" MiB of temporaries")[0].split()[-1]) < 0.1


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim("rows", max=300)},)])
def test_a_library_keeps_the_weights_narrow(name, shapes, tmp_path):
    model = quantized(name)
    braze.export(model, randn(3, 512), tmp_path / "model.so", dynamic_shapes=shapes)
    library = braze.load(tmp_path / "model.so")
    for rows in (3, 1, 250) if shapes else (3,):
        assert_same(library(x := randn(rows, 512)), model(x))
    assert torch.equal(library.state_dict()["0.weight.qdata"], model[0].weight.qdata)
    assert (tmp_path / "model.so").stat().st_size < 2 * 512 * 1024


def test_the_command_names_the_way_for_subclasses(tmp_path):
    torch.export.save(torch.export.export(quantized("int8"), (randn(3, 512),)), tmp_path / "model.pt2")
    assert "Call braze.export" in refusal("compile", tmp_path / "model.pt2", "-o", tmp_path / "model.so")


def test_export_says_what_is_wrong_with_a_sparse_weight(tmp_path):
    model = nn.Linear(4, 4)
    model.extra = nn.Buffer(torch.eye(4).to_sparse())
    with pytest.raises(RuntimeError, match="'extra' is sparse"):
        braze.export(model, randn(3, 4), tmp_path / "model.so")
