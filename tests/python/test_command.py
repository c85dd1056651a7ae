"""The braze command on good files."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from launch import command, program, refusal
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import braze

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture(autouse=True)
def in_a_folder_with_an_awkward_name(tmp_path, monkeypatch):
    (tmp_path / "à b").mkdir()
    monkeypatch.chdir(tmp_path / "à b")


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 20, 4)
    ).eval()


def save(model, *args, path="model.pt2", **options):
    torch.export.save(torch.export.export(model, args, **options), path)
    return path


def test_compile_and_run():
    model, x = cnn(), torch.randn(2, 3, 6, 7)
    command("compile", save(model, x, path="modèle 1.data"), "-o", "modèle 1.so")
    assert "mod__le_1_create" in Path("modèle 1.h").read_text()
    libraries = re.findall(r"^\s*(\S+) => ", program("ldd", "./modèle 1.so"), re.MULTILINE)
    assert set(libraries) <= {"libstdc++.so.6", "libm.so.6", "libmvec.so.1", "libgcc_s.so.1", "libc.so.6"}
    for array in (x.numpy(), np.asfortranarray(x), np.asfortranarray(x).astype(">f4")):
        np.save("x é.npy", array)
        command("run", "modèle 1.so", "--input", "x é.npy", "-o", "y.npy")
        assert_close(torch.from_numpy(np.load("y.npy")), model(x))
    assert re.fullmatch(r"output_0: f32\[2,4\]( \S+){8}\n", command("run", "modèle 1.so", "-i", "x é.npy"))

    other = cnn()
    safetensors.torch.save_file(other.state_dict(), "other.safetensors")
    torch.jit.trace(other, x).save("other.pt")
    for weights in ("other.safetensors", "other.pt", save(other, x)):
        command("run", "modèle 1.so", "--input", "x é.npy", "-o", "y.npy", "--weights", weights)
        assert_close(torch.from_numpy(np.load("y.npy")), other(x))


@pytest.mark.parametrize("start", [b"PK", b"\x80"])
def test_weights_whose_length_looks_like_another_kind_of_file(start):
    other, x = nn.Linear(3, 2), torch.randn(4, 3)
    files = (safetensors.torch.save(other.state_dict(), {"notes": "n" * n}) for n in range(18800, 19400))
    Path("other.safetensors").write_bytes(next(file for file in files if file.startswith(start)))
    np.save("x.npy", x.numpy())
    braze.export(nn.Linear(3, 2), x, "model.so")
    command("run", "model.so", "--weights", "other.safetensors", "--input", "x.npy", "-o", "y.npy")
    assert_close(torch.from_numpy(np.load("y.npy")), other(x))


@pytest.mark.parametrize("convert", [torch.jit.trace, lambda m, x: torch.jit.freeze(torch.jit.script(m))])
def test_torchscript(convert):
    model, x = cnn(), torch.randn(5, 3, 6, 7)
    convert(model, x[:1]).save("model.pt")
    command("compile", "--input", "f32[5, 3, 6, 7]", "model.pt", "-o", "model.so")
    assert_close(braze.load("model.so")(x), model(x))
    assert "carries no shapes" in refusal("compile", "model.pt", "-o", "model.so")
    assert "fails on its inputs" in refusal(
        "compile", "model.pt", "-o", "model.so", "--input", "f32[5,4,6,7]"
    )


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 3), nn.Linear(4, 3)
        self.second.weight = self.first.weight
        self.constant = torch.randn(5, 3)[2]
        self.register_buffer("total", torch.zeros(3), persistent=False)

    def forward(self, x, factor, *, more):
        h = self.first(x) + self.second(x) + self.constant + more[::2, None]
        with torch.no_grad():
            self.total += h.sum(0)
            best = h.max(1).indices
        with torch.autocast("cpu", torch.bfloat16):
            rough = self.first(x)
        left, right = h.split([1, 2], 1)
        return {
            "flat": h.view(x.shape[0] * 3) * factor / x.shape[0] ** 0.5,
            "best": best,
            "nothing": None,
            "rough": rough.masked_fill(h > 0, -torch.inf),
            "picked": right[:, torch.tensor([1])] + left,
            "total": self.total + 0,
        }


@pytest.mark.parametrize("decomposes", [False, True])
def test_dynamic_shapes_state_and_nested_graphs(decomposes):
    model, rows = Varied(), Dim("rows", max=40)
    shapes = {"x": {0: rows}, "factor": None, "more": {0: 2 * rows}}
    exported = torch.export.export(
        model, (torch.randn(5, 4), 2), {"more": torch.randn(10)}, dynamic_shapes=shapes
    )
    torch.export.save(exported.run_decompositions() if decomposes else exported, "model.pt2")
    compile_with = ["compile", "model.pt2", "-o", "model.so", "--input"]
    command(*compile_with, "more=f32[14]", "--input", "f32[7,4]")
    library = braze.load("model.so")
    for _ in range(2):
        x, more = torch.randn(7, 4), torch.randn(14)
        expected = {name: value for name, value in model(x, 2, more=more).items() if value is not None}
        assert_close(
            dict(zip([spec.name for spec in library.outputs], library(x, more), strict=True)), expected
        )

    assert "--input 'more=f32[10]'" in refusal(*compile_with, "f32[7,4]")
    assert "dim 0 of input 'more' is 15" in refusal(*compile_with, "f32[7,4]", "f32[15]")
    assert re.search("allows only . to [48]0", refusal(*compile_with, "f32[41,4]", "f32[82]"))
    assert "the export has f32[5,4]" in refusal(*compile_with, "f32[7,5]", "f32[14]")
    assert "is f64[7,4]" in refusal(*compile_with, "f64[7,4]", "f32[14]")


def test_a_branch_on_a_shape_is_guarded():
    class Branching(nn.Module):
        def forward(self, batch):
            return (
                batch["x"] + 1 if len(batch["x"].unbind(1)) and batch["x"].shape[0] % 3 == 1 else -batch["x"]
            )

    save(Branching(), {"x": torch.ones(4, 2)}, dynamic_shapes=({"x": {0: Dim.AUTO}},))
    command("compile", "model.pt2", "-o", "model.so", "--input", "f32[7,2]")
    assert_close(braze.load("model.so")(torch.ones(7, 2)), torch.full((7, 2), 2.0))
    assert "holds only where" in refusal("compile", "model.pt2", "-o", "model.so", "--input", "f32[6,2]")


def test_text_forms():
    model, x = cnn(), torch.randn(2, 3, 6, 7)
    save(model, x)
    for form, sign in {"llvm": "define void @kernel", "asm": ".globl", "mlir": "braze.contract"}.items():
        command("compile", "model.pt2", "--emit", form, "-o", f"model.{form}")
        assert sign in Path(f"model.{form}").read_text()
    program("cc", "-c", "-x", "assembler", "model.asm")
    command("compile", "model.mlir", "-o", "model.so")
    library = braze.load("model.so")
    assert_close(library(x), model(x))
    assert_close(library.state_dict(), model.state_dict())


def test_a_function_written_by_hand():
    Path("add.txt").write_text("""
        func.func @main(%a: tensor<2x3xf32>, %total: memref<6xf32>) -> tensor<2x3xf32> {
          %old = braze.read %total at 0 by [3, 1] : memref<6xf32> -> tensor<2x3xf32>
          %new = braze.map add %a, %old : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
          braze.write %new, %total at 0 by [3, 1] : tensor<2x3xf32> -> memref<6xf32>
          return %old : tensor<2x3xf32>
        }""")
    command("compile", "add.txt", "-o", "add.so")
    a, total = torch.randn(2, 3), torch.randn(6)
    assert_close(braze.load("add.so")(a, total), (a.flatten() + total, total.view(2, 3)))


HOSTILE = 'a"*/\n#error \\ ??/ é\x1b'


def test_two_objects_in_one_program_check_their_calls():
    class Named(nn.Module):
        def forward(self, x):
            return {HOSTILE: x.sin() * 0 + x}

    command("compile", save(Named(), torch.ones(3)), "--emit", "obj", "-o", "libfirst.o")
    command("compile", save(nn.ReLU(), torch.ones(3)), "--emit", "obj", "-o", "2.o", "--name", "second")
    assert "\x1b" not in command("inspect", "libfirst.o") and "#error" in command("inspect", "libfirst.o")
    Path("main.c").write_text(r"""
        #include <stdio.h>
        #include "libfirst.h"
        #include "2.h"
        int main(void) {
          float x[] = {-1, 2, 3}, y[3], z[3];
          braze_tensor in = first_inputs(NULL)[0], middle = first_outputs(NULL)[0];
          braze_tensor out = second_outputs(NULL)[0];
          braze_model *first = first_create(FIRST_FORMAT, 0), *second = second_create(SECOND_FORMAT, 2);
          if (first_run(first, &in, 1, &middle, 1)) puts(first_error());
          in.data = x, middle.data = y, out.data = z;
          if (first_run(first, &in, 1, &middle, 1) || second_run(second, &middle, 1, &out, 1)) return 1;
          printf("%g %g %g\n", y[0], z[0], z[2]);
          if (second_run(second, &in, 1, &in, 1)) puts(second_error());
          if (second_run(second, &in, 0, &out, 1)) puts(second_error());
          if (second_run(NULL, &in, 1, &out, 1)) puts(second_error());
          if (second_read(second, &in)) puts(second_error());
          if (!second_create(SECOND_FORMAT + 1, 0)) puts(second_error());
          first_destroy(first), second_destroy(second);
          return fputs(FIRST_OUTPUT_0_NAME, stdout) < 0;
        }""")
    program(
        "cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "main.c", "libfirst.o", "2.o", "-lstdc++", "-lm"
    )
    output = program("./a.out")
    signs = ["has no data", "-1 0 3", "overlaps", "has 1 input", "NULL", "no state named 'x'", "has format 1"]
    assert all(sign in line for sign, line in zip(signs, output.splitlines(), strict=False)), output
    assert output.endswith(HOSTILE)


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs x86-64-v3")
@pytest.mark.parametrize(("target", "feature"), [("x86-64-v3", "avx2"), ("x86-64-v4", "avx512f")])
def test_a_library_checks_the_processor(target, feature):
    model, x = cnn(), torch.randn(2, 3, 6, 7)
    command("compile", save(model, x), "-o", "model.so", "--target", target)
    features = json.loads(command("inspect", "model.so", "--json"))["features"]
    assert feature in features and ("avx512f" in features) == (target == "x86-64-v4")
    if feature in Path("/proc/cpuinfo").read_text():
        assert_close(braze.load("model.so")(x), model(x))
    else:
        assert f"needs {feature}, which this processor lacks" in refusal("run", "model.so")


def test_inspect():
    command("compile", save(cnn(), torch.randn(2, 3, 6, 7)), "-o", "model.so")
    of_model, of_library = (json.loads(command("inspect", f"model.{end}", "--json")) for end in ("pt2", "so"))
    assert of_library == of_model | {"name": "model"}
    assert of_model["inputs"] == [{"name": "input", "dtype": "f32", "shape": [2, 3, 6, 7]}]
    assert of_model["state_bytes"] == sum(tensor.nbytes for tensor in cnn().state_dict().values())
    text = command("inspect", "model.so")
    assert all(
        sign in text for sign in ("f32[2,4]", "0.weight", "of convolution", "temporaries", "Fallbacks: none")
    )


def test_an_op_without_code():
    class Sorting(nn.Module):
        def forward(self, x):
            return x.sort()[0].cummax(0)[0] + 1

    save(Sorting(), torch.ones(5))
    assert "cannot generate aten::sort" in refusal("compile", "model.pt2", "-o", "model.so")
    assert re.search("aten::sort.*\n.*aten::cummax", command("inspect", "model.pt2"))
    assert "LibTorch computes aten::sort" in command(
        "bench", "model.pt2", "--mode", "default", "--rounds", "1"
    )


def test_a_training_library_runs():
    model = nn.Linear(3, 1).bfloat16()
    optimizer = torch.optim.SGD(model.parameters())
    braze.export(
        lambda x: (model(x).sum().backward(), optimizer.step(), model.bias + 0),
        torch.ones(2, 3).bfloat16(),
        "step.so",
    )
    np.save("x.npy", np.ones((2, 3), "f4"))
    command("run", "step.so", "--input", "learning_rate=0.5", "--input", "x.npy", "-o", "bias.npy")
    assert np.load("bias.npy").tolist() == (model.bias - 1).tolist()


def test_bench_and_profile(monkeypatch):
    monkeypatch.setenv("BRAZE_TUNE_SECONDS", "1")
    save(cnn(), torch.randn(2, 3, 6, 7))
    report = json.loads(command("bench", "model.pt2", "--rounds", "2", "--json"))
    assert len(report["modes"]) == 3
    assert all(m["compiled_calls"] > 0 and m["largest_difference"] < 1e-5 for m in report["modes"].values())

    text = command("profile", "model.pt2", "--calls", "2", "--trace", "trace.json")
    assert re.search(r"forward +contraction \S+ +aten::convolution", text)
    assert "aten::native_batch_norm, aten::relu" in text
    assert any("convolution" in e["name"] for e in json.loads(Path("trace.json").read_text())["traceEvents"])
