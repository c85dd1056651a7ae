import subprocess
from pathlib import Path

import pytest
from launch import program

pytestmark = pytest.mark.usefixtures("exported")


def test_the_packed_folder_checks_its_results(tmp_path):
    folder = tmp_path / "packed"
    program(
        Path(__file__).parents[2] / "tools/gpu-check",
        folder,
        "--cases",
        "kernels",
        "libraries-bfloat16",
        "small-gpt",
    )
    assert program(folder / "run", "1").count(" ok, error") == 6

    data = folder / "small-gpt.bin"
    data.write_bytes(data.read_bytes()[:-4] + bytes(4))
    result = subprocess.run([folder / "run", "1"], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("WRONG")) == (1, 2)
