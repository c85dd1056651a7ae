"""Builds Braze for another torch and Python, and packs it with its checks for a machine with those."""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
MOST_BYTES = 50_000_000
TARGETS = ("braze_extension", "braze-emulator", "braze-emulator-aten", "braze-emulator-cudart")
SOURCES = (
    "pyproject.toml",
    "benchmarks/python/workloads.py",
    "tests/conformance",
    "tests/cuda",
    "tests/python",
)
# For pictures' files, and for builds against these packages.
UNUSED = shutil.ignore_patterns(
    "__pycache__", "*.a", "*.pyi", "_avif*", "image.so", "libavif*", "libnvjpeg*", "include", "tests"
)
LIBRARIES = ("kernels", "libraries-float16", "libraries-bfloat16", "small-resnet", "small-gpt")


def call(*command, output=None, **variables):
    subprocess.run(list(map(str, command)), check=True, cwd=ROOT, stdout=output, env=os.environ | variables)


def install(build, torch, python):
    """Return the interpreter, and the folder of what the other machine lacks."""
    interpreter, extras = build / "venv/bin/python", build / "extras"
    if not interpreter.exists():
        call(f"python{python}", "-m", "venv", build / "venv", PYENV_VERSION=python)
    pip = (interpreter, "-m", "pip", "install", "--quiet")
    call(*pip, f"torch=={torch}")
    if not extras.exists():
        pins = re.findall("^(?:expecttest|pytest)==.*", (ROOT / "tools/requirements.txt").read_text(), re.M)
        vision = f"torchvision==0.{int(torch.split('.')[1]) + 15}.*"
        with tempfile.TemporaryDirectory() as folder:
            call(*pip, "--target", folder, "numpy", "pillow", *pins)
            call(*pip, "--target", folder, "--no-deps", vision)
            shutil.copytree(folder, extras, ignore=UNUSED)
    return interpreter, extras


def compile_braze(build, interpreter, python):
    settings = {
        "TORCH_ROOT": build / f"venv/lib/python{python}/site-packages/torch",
        "Python_EXECUTABLE": interpreter,
        "BRAZE_BUILD_PYTHON": "ON",
        "BRAZE_STATIC_LLVM": "ON",
        "Boost_USE_STATIC_LIBS": "ON",
    }
    call(
        *(
            "cmake",
            "-S",
            ROOT,
            "-B",
            build,
            "-G",
            "Ninja",
            "--log-level=WARNING",
            "-Ccmake/Development.cmake",
        ),
        *(f"-D{name}={value}" for name, value in settings.items()),
    )
    call("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)), "--target", *TARGETS)


def gather(build, interpreter, extras, stage):
    without_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(extras, stage / "python", ignore=without_caches)
    shutil.copytree(build / "python", stage / "python", ignore=without_caches, dirs_exist_ok=True)
    shutil.copytree(build / "lib", stage / "lib", symlinks=True)
    call("strip", *(stage / "lib").glob("*.so"), *(stage / "python/braze").glob("*.so"))
    for name in SOURCES:
        (stage / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, stage / name, ignore=without_caches)
        else:
            shutil.copy(ROOT / name, stage / name)
    # Linked here, since the other machine may have no C compiler.
    call(
        *(interpreter, ROOT / "tests/cuda/pack.py", stage / "libraries", "--cases", *LIBRARIES),
        output=subprocess.DEVNULL,
        PYTHONPATH=os.pathsep.join(map(str, (build / "python", extras, ROOT / "benchmarks/python"))),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--torch", required=True, help="its release there, such as 2.11.0")
    parser.add_argument("--python", required=True, help="its version there, such as 3.12")
    arguments = parser.parse_args()
    folder, torch, python = arguments.folder.resolve(), arguments.torch, arguments.python
    if not re.fullmatch(r"2\.\d+\.\d+", torch) or not re.fullmatch(r"3\.\d+", python):
        parser.error("give the versions as in --torch 2.11.0 --python 3.12")
    if not shutil.which(f"python{python}"):
        parser.error(f"python{python} is not on PATH. Install it, with its headers.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} is not an empty folder")

    build = ROOT / f"build-torch-{torch}-python-{python}"
    interpreter, extras = install(build, torch, python)
    compile_braze(build, interpreter, python)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as stage:
        gather(build, interpreter, extras, Path(stage))
        # The dictionary spans the emulator's copy of LLVM and Braze's own.
        call(
            *("tar", "--sort=name", "-cJf", folder / "braze.tar.xz", "-C", stage, "."),
            XZ_OPT="--x86 --lzma2=preset=6,dict=192MiB",
        )
    commit = subprocess.run(
        ["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True
    )
    facts = {"torch": torch, "python": python, "commit": commit.stdout.strip()}
    (folder / "facts.json").write_text(json.dumps(facts))
    shutil.copy(ROOT / "tests/cuda/bundle_runner.py", folder / "run")
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"{folder} has {size / 1e6:.0f} MB. Copy it to the other machine, and start its `run SECONDS`.")
    if size > MOST_BYTES:
        raise SystemExit("That is more than the 50 MB that it may have.")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        raise SystemExit(f"This failed: {' '.join(error.cmd)}") from None
