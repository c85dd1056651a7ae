"""Runs cases as exported libraries: on the processor, on a GPU, or on the emulated one."""

import contextlib
import ctypes
import functools
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

import torch
from harness import difference, fresh
from torch.utils._pytree import tree_leaves, tree_map_only

import braze

TARGETS = {"host": "host", "emulated": "cuda:sm_80", "gpu": "cuda:sm_80"}
EMULATOR = Path(braze.__file__).parents[2] / "lib" / "libbraze-emulator.so"
_REFUSAL = re.compile(
    "cannot generate|the host code|cannot hold|a library cannot|dense CPU|another in each call"
)


SWITCHES = {
    "clusters_follow_addresses",
    "dry",
    "more_blocks_are_slower",
    "other_dropout",
    "refuses_child_updates",
    "refuses_strides",
    "wrong_sine",
}


class Emulator:
    @functools.cached_property
    def _library(self):
        library = ctypes.CDLL(str(EMULATOR))
        library.emulator_count.restype = ctypes.c_int64
        return library

    def count(self, name):
        return self._library.emulator_count(name.encode())

    def configure(self, *, architecture=90, runs_backward=False, failing_call="", **switches):
        assert switches.keys() <= SWITCHES
        self._library.emulator_configure(architecture, runs_backward, failing_call.encode())
        for name in filter(switches.get, switches):
            self._library.emulator_turn_on(name.encode())


emulator = Emulator()


def is_emulated():
    return "BRAZE_CUDA_LIBRARY" in os.environ


@contextlib.contextmanager
def settings_for(device, folder):
    """Eager on the processor is the reference, so TF32 is off."""
    variables = (
        {"BRAZE_CUDA_LIBRARY": str(EMULATOR), "BRAZE_DUMP": str(folder)} if device == "emulated" else {}
    )
    with mock.patch.dict(os.environ, variables), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def _dense(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format).requires_grad_(tensor.requires_grad)


def _results(function, arguments):
    results = function(*tree_map_only(torch.Tensor, _dense, arguments))
    return [_dense(leaf).detach() for leaf in tree_leaves(results) if torch.is_tensor(leaf)]


def check_library(verdict, label, make_function, calls, device):
    """Export for the first of the calls' arguments. Every other emulated call runs its threads backward."""
    eager, exported = make_function(None), make_function(None)
    try:
        wanted = [_results(eager, arguments) for arguments in calls]
    except Exception:
        return
    verdict.cases += 1
    with tempfile.TemporaryDirectory() as folder, settings_for(device, folder):
        try:
            braze.export(
                exported, calls[0], f"{folder}/case.so", target=TARGETS[device], mode="reduce-overhead"
            )
            library = braze.load(f"{folder}/case.so")
            if "random_state" in library.state_dict():
                return
            for number, (arguments, want) in enumerate(zip(calls, wanted, strict=True)):
                if device == "emulated":
                    emulator.configure(runs_backward=number % 2 == 1)
                got = library(*(leaf for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)))

                def find_truth(number=number):
                    wide = make_function(torch.float64)
                    with contextlib.suppress(Exception):
                        return [_results(wide, fresh(each, torch.float64)) for each in calls[: number + 1]][
                            -1
                        ]

                if fault := difference(tree_leaves(got), want, functools.cache(find_truth)):
                    verdict.faults.append(f"{label}, call {number}: {fault}")
                    return
            verdict.compiled += 1
        except (RuntimeError, TypeError) as error:
            if _REFUSAL.search(str(error)):
                verdict.fallbacks.add("refused")
            else:
                verdict.faults.append(f"{label}: {error!s:.300}")
