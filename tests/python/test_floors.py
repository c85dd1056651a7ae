"""tools/check-floors, which tools/lint runs on the frontend."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "tools" / "check-floors"


def check(folder, includes):
    for name, header in includes.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "file.h").write_text(f"#include {header}\n")
    return subprocess.run([CHECK, folder], capture_output=True, text=True)


def test_floors_are_listed_from_the_bottom(tmp_path):
    result = check(tmp_path, {"top": '"frontend/middle/file.h"', "middle": "<braze/options.h>"})
    assert (result.returncode, result.stdout.split()) == (0, ["include", "middle", "top"])


@pytest.mark.parametrize(
    "includes",
    [
        {"a": '"frontend/b/file.h"', "b": '"frontend/a/file.h"'},
        {"a": '"frontend/b/file.h"', "b": '"frontend/c/file.h"', "c": '"../a/file.h"'},
        {"a": "<braze/file.h>", "include/braze": '"frontend/a/file.h"'},
    ],
)
def test_a_circle_fails(tmp_path, includes):
    result = check(tmp_path, includes)
    assert result.returncode == 1 and "include each other" in result.stderr
