"""What each released format has stored must go on working. tests/fixtures/make.py wrote the files."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from launch import command
from torch.testing import assert_close

import braze

FIXTURES = Path(__file__).parents[1] / "fixtures"
MADE = runpy.run_path(FIXTURES / "make.py")
X, Y = MADE["X"], MADE["Y"]


@pytest.fixture(params=["format-1"])
def stored(request):
    return FIXTURES / request.param


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs x86-64-v3")
def test_a_library_goes_on_training(stored):
    model = MADE["make_model"]()
    step = MADE["make_step"](model)
    step(X, Y)
    library = braze.load(stored / "trainer.so")
    library.load_state_dict({"random_state": torch.tensor(1234567)})
    loss, mask = library(X, Y, 0.05)
    assert mask[:3].tolist() == [2, 2, 0]
    assert_close([loss, library(X, Y, 0.05)[0]], [step(X, Y)[0], step(X, Y)[0]])
    state = library.state_dict()
    assert_close({name: state[name] for name in model.state_dict()}, dict(model.state_dict()))
    assert state["0.weight.step"] == 3 and len(state) == 17


def test_a_library_is_described(stored):
    assert "0.bias.exp_avg_sq" in command("inspect", stored / "trainer.so")
    assert (
        f"format-{json.loads(command('inspect', stored / 'trainer.so', '--json'))['format']}" == stored.name
    )


def test_a_graph_compiles(stored, tmp_path):
    command("compile", stored / "classifier.mlir", "-o", tmp_path / "classifier.so")
    assert_close(braze.load(tmp_path / "classifier.so")(X), MADE["make_model"]()(X))


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs x86-64-v3")
def test_a_library_keeps_its_dynamic_sizes():
    library, model = braze.load(FIXTURES / "format-2" / "dynamic.so"), MADE["make_model"]()
    for rows in (1, 2, 50):
        assert_close(library(x := torch.randn(rows, 4)), model(x))
    with pytest.raises(RuntimeError, match="takes 1 to 50"):
        library(torch.randn(51, 4))
    assert_close(library.state_dict(), dict(model.state_dict()))
    assert "rows, 1 to 50" in command("inspect", FIXTURES / "format-2" / "dynamic.so")


@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim("rows")},)])
def test_the_current_formats_have_fixtures(shapes, tmp_path):
    braze.export(torch.nn.ReLU(), X, tmp_path / "new.so", dynamic_shapes=shapes)
    number = json.loads(command("inspect", tmp_path / "new.so", "--json"))["format"]
    assert (FIXTURES / f"format-{number}").is_dir()
