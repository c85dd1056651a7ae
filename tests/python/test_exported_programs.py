"""The many forms of a .pt2 file: each compiles to eager's results, or is refused with the true cause."""

import io
import pickle
import resource
import runpy
import zipfile
from pathlib import Path

import pytest
import torch
from launch import command, refusal
from torch import nn
from torch._export.serde.serialize import SerializeError
from torch.export import Dim, export
from torch.testing import assert_close

import braze

RELEASES = Path(__file__).parents[1] / "fixtures" / "releases"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def compiled(program, *options):
    torch.export.save(program, "model.pt2")
    command("compile", "model.pt2", "-o", "model.so", *options)
    return braze.load("model.so")


def refused(program, *options, **settings):
    torch.export.save(program, "model.pt2")
    return refusal("compile", "model.pt2", "-o", "model.so", *options, **settings)


@pytest.mark.parametrize("is_training", [False, True])
def test_decomposed_norms(is_training):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.BatchNorm2d(8, track_running_stats=False)
    ).requires_grad_(False)
    x = torch.randn(2, 3, 8, 8)
    model(x * 3 + 1)
    library = compiled(export(model.train(is_training), (x,)).run_decompositions())
    for _ in range(2):
        assert_close(library(x), model(x), atol=1e-4, rtol=1e-4)
    assert_close(library.state_dict(), model.state_dict())


@pytest.mark.parametrize("decomposes", [False, True])
def test_a_channels_last_example(decomposes):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), Lambda(lambda y: y.permute(0, 2, 3, 1).view(-1, 8) * 2))
    x = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    program = export(model, (x,))
    library = compiled(program.run_decompositions() if decomposes else program)
    assert_close(library(x.contiguous()), model(x))


def every_other_column(x):
    return x.as_strided((5, 3), (x.stride(0), x.stride(1) * 2)) + 1


@pytest.mark.parametrize("x", [torch.arange(30.0).view(6, 5).t(), torch.arange(80.0).view(8, 10)[2:7, 1:7]])
def test_as_strided_sees_the_strides_of_the_example(x):
    assert_close(compiled(export(Lambda(every_other_column), (x,)))(x), every_other_column(x))
    braze.export(every_other_column, x, "direct.so")
    assert_close(braze.load("direct.so")(x), every_other_column(x))


def test_as_strided_between_the_elements_of_the_example_is_refused():
    with pytest.raises(RuntimeError, match="between the elements of input 'x'"):
        braze.export(lambda x: x.as_strided((4,), (1,)) + 1, torch.ones(8)[::2], "model.so")


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("enabled", [False, True])
def test_autocast_of_another_device(enabled):
    def function(x):
        with torch.autocast("cuda", enabled=enabled):
            return (x @ x.t()).softmax(1)

    x = torch.randn(4, 8)
    assert_close(compiled(export(Lambda(function), (x,)))(x), function(x))


@pytest.mark.parametrize("strict", [False, True])
def test_guards_on_a_dynamic_shape(strict):
    model = Lambda(lambda x: x.reshape(x.size(0) // 2, 16).relu())
    program = export(model, (torch.randn(6, 8),), dynamic_shapes=({0: Dim.AUTO},), strict=strict)
    x = torch.randn(10, 8)
    assert_close(compiled(program, "--input", "f32[10,8]")(x), model(x))
    assert "holds only where" in refused(program, "--input", "f32[7,8]")


def test_vmap_is_named_and_its_remedy_works():
    model, x = Lambda(lambda x: torch.vmap(lambda row: row.dot(row))(x)), torch.randn(4, 8)
    assert_close(compiled(export(model, (x,)).run_decompositions())(x), model(x))
    try:
        message = refused(export(model, (x,)))
    except SerializeError:
        pytest.skip("this release of torch saves a vmap only after run_decompositions()")
    assert "torch.vmap" in message


def test_a_lack_of_memory_is_not_blamed_on_the_file():
    program = export(nn.Linear(8, 8), (torch.randn(4, 8),), dynamic_shapes=({0: Dim.AUTO},))
    message = refused(
        program,
        "--input",
        f"f32[{1 << 30},8]",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30)),
    )
    assert "not enough memory" in message and "damaged" not in message


@pytest.mark.parametrize("release", ["2.7", "2.8", "2.9", "2.10"])
def test_files_of_earlier_releases(release):
    model = runpy.run_path(str(RELEASES / "make.py"))["Model"]().eval()
    command("compile", RELEASES / f"torch-{release}.pt2", "-o", "model.so", "--input", "f32[5,2,3,3]")
    library, x = braze.load("model.so"), torch.randn(5, 2, 3, 3)
    assert_close(library(x), tuple(model(x, 0.5).values()))
    assert_close(library.state_dict(), model.state_dict())


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_no_code_in_the_pickled_weights_of_an_earlier_release_runs():
    weights = io.BytesIO()
    torch.save({"features.0.weight": Trap()}, weights, pickle_protocol=pickle.DEFAULT_PROTOCOL)
    with zipfile.ZipFile(RELEASES / "torch-2.7.pt2") as old, zipfile.ZipFile("model.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, weights.getvalue() if "state_dict" in name else old.read(name))
    assert "runs no pickle code" in refusal("compile", "model.pt2", "-o", "model.so")
    assert not Path("sprung").exists()


def test_a_damaged_file_of_an_earlier_release():
    contents = (RELEASES / "torch-2.7.pt2").read_bytes()
    Path("model.pt2").write_bytes(contents.replace(b"aten.tanh", b"aten.sinh"))
    assert "damaged" in refusal("compile", "model.pt2", "-o", "model.so")
