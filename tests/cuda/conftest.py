import gc

import pytest
import torch
from libraries import EMULATOR, emulator, settings_for

import braze


@pytest.fixture(params=["emulated", "gpu"])
def device(request):
    return request.param


@pytest.fixture
def exported(device, tmp_path):
    """Exports for a GPU and loads. All that a library makes on the emulated one must be gone at the end."""
    if not EMULATOR.exists():
        pytest.skip("Braze was built without the CUDA toolkit")
    if device == "gpu" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")

    def export(function, arguments, mode="reduce-overhead", target="cuda:sm_80"):
        braze.export(function, arguments, tmp_path / "model.so", target=target, mode=mode)
        return braze.load(tmp_path / "model.so")

    torch.manual_seed(0)
    emulator.configure()
    live = emulator.count("live")
    with settings_for(device, tmp_path):
        yield export
    emulator.configure()
    gc.collect()
    assert emulator.count("live") <= live
