"""The braze command on bad input: one line, a failure, and no damage."""

import io
import json
import os
import pickle
import re
import resource
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from launch import command, refusal
from torch import nn


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    torch.export.save(torch.export.export(nn.Linear(3, 2), (torch.ones(4, 3),)), folder / "model.pt2")
    command("compile", folder / "model.pt2", "-o", folder / "model.so")
    return folder


@pytest.fixture(autouse=True)
def earlier_output_survives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").write_text("earlier")
    yield
    assert Path("out").read_text() == "earlier" and not list(tmp_path.glob(".*"))


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def edited(good, ending, edit):
    def write(file):
        with zipfile.ZipFile(good / "model.pt2") as old, zipfile.ZipFile(file, "w") as new:
            for name in old.namelist():
                new.writestr(name, edit(old.read(name)) if name.endswith(ending) else old.read(name))

    return saved(write)


def replaced(good, ending, old, new):
    return edited(good, ending, lambda text: text.replace(old.encode(), new.encode()))


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


BAD_MODELS = {
    "is empty": lambda good: b"",
    "archive is truncated": lambda good: (good / "model.pt2").read_bytes()[:-30],
    "state_dict": lambda good: saved(lambda file: torch.save(nn.Linear(1, 1).state_dict(), file)),
    "another pickle": lambda good: pickle.dumps(Trap()),
    "ONNX": lambda good: b"\x08\x0a\x12\x07pytorch\x1a\x032.0",
    "safetensors": lambda good: safetensors.torch.save({"a": torch.ones(1)}),
    "not a model": lambda good: saved(lambda file: np.save(file, [1])),
    "zip file": lambda good: saved(lambda file: np.savez(file, a=[1])),
    "compiled library": lambda good: (good / "model.so").read_bytes(),
    "no .pt2": lambda good: b"some text",
    "no valid graph.*line": lambda good: b"func.func @main() { braze.nothing }",
    "schema 9.*newer": lambda good: replaced(good, "model.json", '"major": 8', '"major": 9'),
    "format is newer": lambda good: edited(good, "archive_version", lambda _: b"1"),
    "export is damaged": lambda good: edited(good, "model.json", lambda text: text[:100]),
    "nested more than": lambda good: edited(good, "model.json", lambda _: b"[" * 100000),
    "reaches outside its 20 bytes": lambda good: edited(good, "weight_0", lambda data: data[:20]),
    "limit is 64 GiB": lambda good: replaced(good, "model.json", '"as_int": 4}', '"as_int": 4000000000000}'),
    "runs no pickle": lambda good: replaced(good, "config.json", '"use_pickle": false', '"use_pickle": true'),
    "cannot generate torch.ops.mine.linear": lambda good: replaced(
        good, "model.json", "ops.aten", "ops.mine"
    ),
    "cannot generate aten::from_file": lambda good: replaced(
        good, "model.json", "aten.linear", "aten.from_file"
    ),
}


@pytest.mark.parametrize("message", BAD_MODELS)
def test_a_bad_model(good, message):
    Path("model.pt2").write_bytes(BAD_MODELS[message](good))
    assert re.match(f"braze: model.pt2: .*{message}", refusal("compile", "model.pt2", "-o", "out"))


def test_no_pickle_in_an_export_runs(good):
    Path("model.pt2").write_bytes(edited(good, "model.pt", lambda _: pickle.dumps(Trap())))
    assert json.loads(command("inspect", "model.pt2", "--json"))["kernels"] > 0
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("name a command", ""),
        ("not expected", "compil x"),
        ("--output is required", "compile MODEL"),
        ("--emit", "compile MODEL -o out --emit exe"),
        ("No such file", "compile missing -o out"),
        ("Is a directory", "compile . -o out"),
        ("cannot write 'missing/out'", "compile MODEL -o missing/out"),
        ("would replace", "compile MODEL -o MODEL"),
        ("neither a file nor a type", "compile MODEL -o out --input f32[4;3]"),
        ("the export has f32[4,3]", "compile MODEL -o out --input f32[5,3]"),
        ("the inputs are: input", "compile MODEL -o out --input f32[4,3] --input f32[4,3]"),
        ("Make one of it with `braze compile`", "run MODEL -o out"),
        ("input 'input' is missing", "run LIBRARY -o out"),
        ("has 1 outputs", "run LIBRARY -o out -o more"),
        ("Pass the .pt2", "bench LIBRARY"),
    ],
)
def test_bad_arguments(good, message, arguments):
    paths = {"MODEL": good / "model.pt2", "LIBRARY": good / "model.so"}
    assert message in refusal(*(paths.get(word, word) for word in arguments.split()))


@pytest.mark.parametrize(
    ("message", "array", "length"),
    [
        ("is f32[3,4], but the library has f32[4,3]", np.ones((3, 4), "f4"), None),
        ("is f64[4,3]", np.ones((4, 3)), None),
        ("the type '|O'", np.array([None]), None),
        ("truncated", np.ones((4, 3), "f4"), -1),
        ("empty", np.ones(1), 0),
    ],
)
def test_a_bad_array(good, message, array, length):
    Path("x.npy").write_bytes(saved(lambda file: np.save(file, array))[:length])
    assert message in refusal("run", good / "model.so", "--input", "x.npy", "-o", "out")


def test_a_bad_library(good):
    library = (good / "model.so").read_bytes()
    for message, contents in {
        "truncated": library[: len(library) // 2],
        "format 3, from a newer Braze": library.replace(b'"format":1', b'"format":3'),
        "not from Braze": Path("/bin/sh").read_bytes(),
    }.items():
        Path("model.so").write_bytes(contents)
        assert message in refusal("run", "model.so", "-o", "out") and message in refusal(
            "inspect", "model.so"
        )


def test_without_a_linker(good):
    environment = {key: value for key, value in os.environ.items() if key != "CC"} | {"PATH": "/nowhere"}
    assert "there is no linker" in refusal("compile", good / "model.pt2", "-o", "out", env=environment)
    assert "failed" in refusal("compile", good / "model.pt2", "-o", "out", env=os.environ | {"CC": "false"})


def test_a_header_of_the_user_stays(good):
    Path("out.h").write_text("int mine;")
    assert "not from Braze" in refusal("compile", good / "model.pt2", "-o", "out")
    assert Path("out.h").read_text() == "int mine;"


def test_a_full_disk(good):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    for form in ("so", "mlir"):
        assert "room" in refusal(
            "compile", good / "model.pt2", "-o", "out", "--emit", form, preexec_fn=limit_files
        )
