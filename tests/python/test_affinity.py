"""Where the threads of a library and of the compiler run when OpenMP has bound the main thread."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from launch import program
from torch import nn

import braze

ALL = sorted(os.sched_getaffinity(0))
FIRST, LAST = ALL[0], ALL[-1]
LISTED = ",".join(map(str, ALL))
VARIABLES = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY", "OMP_NUM_THREADS"]

pytestmark = pytest.mark.skipif(len(ALL) < 2, reason="needs two processors")

# Through the C interface, since braze.load would choose PyTorch's number of threads.
RUN = """
import ctypes, json, os, sys, torch

if len(sys.argv) > 2:
    os.sched_setaffinity(0, [int(sys.argv[2])])
library = ctypes.CDLL(sys.argv[1])
library.model_create.restype = library.model_inputs.restype = library.model_outputs.restype = ctypes.c_void_p
Tensor = ctypes.c_void_p * 4  # A braze_tensor ends with its data.
x, y = (Tensor(*Tensor.from_address(f(None))) for f in (library.model_inputs, library.model_outputs))
buffers = [ctypes.create_string_buffer(100 * 300 * 4) for _ in range(2)]
x[3], y[3] = map(ctypes.addressof, buffers)

def helpers_of(threads):
    before = set(os.listdir("/proc/self/task"))
    model, one = ctypes.c_void_p(library.model_create(1, threads)), ctypes.c_size_t(1)
    assert library.model_run(model, x, one, y, one) == 0
    return [sorted(os.sched_getaffinity(int(task))) for task in set(os.listdir("/proc/self/task")) - before]

helpers, by_default = helpers_of(3), helpers_of(0)
print(json.dumps([sorted(os.sched_getaffinity(0)), helpers, len(by_default) + 1]))
"""

COMPILE = """
import sys, torch, braze

torch.set_num_threads(2)
inputs = tuple(torch.ones(n, 50) for n in range(2, 22))
print(flush=True)
sys.stdin.readline()
braze.export(lambda *xs: [x.softmax(1) for x in xs], inputs, sys.argv[1])
"""


@pytest.fixture(autouse=True)
def without_settings(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("affinity") / "model.so"
    braze.export(nn.Linear(96, 300), torch.ones(100, 96), path, threads=3)
    return path


def python_on(processors, *settings):
    return ["env", *settings, "taskset", "-c", ",".join(map(str, processors)), sys.executable, "-c"]


def run(library, processors, *settings, pin=()):
    """Return the processors of the main thread and of two helpers, and the default number of threads."""
    return json.loads(program(*python_on(processors, *settings), RUN, library, *pin))


@pytest.mark.parametrize(
    "setting", ["OMP_PROC_BIND=true", "OMP_PLACES=threads", f"GOMP_CPU_AFFINITY={LISTED}"]
)
def test_a_library_spreads_as_it_does_unbound(library, setting):
    main, helpers, count = run(library, ALL, setting)
    assert len(main) < len(ALL) and helpers == [ALL, ALL]
    assert run(library, ALL) == [ALL, helpers, count]


@pytest.mark.parametrize("setting", ["OMP_PROC_BIND=false", "OMP_PROC_BIND=true", "OMP_PLACES=cores"])
def test_a_library_stays_inside_taskset(library, setting):
    _, helpers, count = run(library, ALL[1:], setting)
    assert helpers == [ALL[1:]] * 2 and count < len(ALL)


@pytest.mark.parametrize("setting", [f"GOMP_CPU_AFFINITY={LISTED}", f"OMP_PLACES={{{FIRST}}},{{{LAST}}}"])
def test_places_beyond_taskset_are_not_used(library, setting):
    assert run(library, [FIRST], setting) == [[FIRST], [[FIRST]] * 2, 1]


def test_a_thread_that_the_user_moved_keeps_its_helpers(library):
    assert run(library, ALL, "OMP_PLACES=threads", pin=[LAST]) == [[LAST], [[LAST]] * 2, 1]


def allowed_lists(process):
    lists = {}
    for status in Path(f"/proc/{process}/task").glob("*/status"):
        with suppress(FileNotFoundError, ProcessLookupError):
            lists[status] = status.read_text().partition("Cpus_allowed_list:")[2].split()[0]
    return lists


def test_the_compiler_spreads_unless_taskset_forbids_it(library, tmp_path):
    if run(library, ALL)[2] < 2:
        pytest.skip("needs two cores and a quota for them")

    def lists_of_new_threads(processors):
        command = [*python_on(processors, "OMP_PLACES=threads"), COMPILE, tmp_path / "model.so"]
        seen = set()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            old = allowed_lists(child.pid)
            child.stdin.close()
            while child.poll() is None:
                seen |= {allowed for task, allowed in allowed_lists(child.pid).items() if task not in old}
                time.sleep(0.002)
        assert child.returncode == 0
        return seen

    # OpenMP's own threads have one processor each.
    assert any(not allowed.isdigit() for allowed in lists_of_new_threads(ALL))
    assert lists_of_new_threads([LAST]) <= {str(LAST)}
