import socket
import subprocess
import sys
from pathlib import Path

import braze

BRAZE = Path(braze.__file__).parents[2] / "bin" / "braze"


def program(*command):
    """Return the output of a program that must succeed."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-6000:]
    return result.stdout


def python(*arguments):
    return program(sys.executable, *arguments)


def command(*arguments):
    return program(BRAZE, *arguments)


def refusal(*arguments, **options):
    """Return the one line with which the braze command must fail."""
    result = subprocess.run(
        [BRAZE, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options
    )
    assert result.returncode in (1, 2) and result.stdout == "", result
    assert result.stderr.startswith("braze: ") and result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    return python(*launcher, *arguments)
