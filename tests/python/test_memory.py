"""Memory that others write is read as it is now, and a long call lets go of what it is done with."""

import multiprocessing
import weakref

import numpy
import pytest
import torch
from support import assert_same, lockstep
from torch import nn

import braze

WIDTH = 256


def by_another_process(layer, folder):
    layer.share_memory()

    def write():
        child = multiprocessing.get_context("fork").Process(target=lambda: layer.weight[101, 37].fill_(5))
        child.start()
        child.join()
        assert child.exitcode == 0

    return write


def through_dlpack(layer, folder):
    view = torch.from_dlpack(layer.weight.detach())
    return lambda: view[101, 37].fill_(5)


def loaded_through_numpy(layer, folder):
    torch.save(layer.state_dict(), folder / "weights.pt")
    layer.load_state_dict(torch.load(folder / "weights.pt"), assign=True)
    array = layer.weight.detach().numpy()
    return lambda: array.__setitem__((101, 37), 5)


def through_the_array_that_it_came_from(layer, folder):
    array = layer.weight.numpy().copy()
    layer.weight.data = torch.from_numpy(array)
    return lambda: array.__setitem__((101, 37), 5)


def through_its_file(layer, folder):
    path = folder / "weight.bin"
    layer.weight.numpy().tofile(path)
    layer.weight.data = torch.from_file(str(path), shared=True, size=WIDTH * WIDTH).view(WIDTH, WIDTH)

    def write():
        with path.open("r+b") as file:
            file.seek(4 * (101 * WIDTH + 37))
            file.write(numpy.float32(5).tobytes())

    return write


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "writer",
    [
        by_another_process,
        through_dlpack,
        loaded_through_numpy,
        through_the_array_that_it_came_from,
        through_its_file,
    ],
)
def test_one_element_of_a_large_weight_changes(mode, writer, tmp_path_factory):
    def make():
        layer = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        write = writer(layer, tmp_path_factory.mktemp("weights"))

        def drive(f, call):
            if call == 10:
                write()
            return f(torch.randn(16, WIDTH))

        return layer, drive

    lockstep(make, mode, 13)


def test_a_long_call_lets_go_of_its_inputs():
    arrays, most_alive = [], 0

    def evaluate():
        nonlocal most_alive
        total = torch.zeros(1024)
        for number in range(24):
            array = numpy.full((8192, 1024), number, numpy.float32)
            arrays.append(weakref.ref(array))
            total = total + torch.from_numpy(array).mean(0)
            most_alive = max(most_alive, sum(reference() is not None for reference in arrays))
        return total

    want, fast = evaluate(), braze.compile(evaluate)
    for _ in range(3):
        assert_same(fast(), want)
    assert most_alive <= 8
    assert braze.stats(fast)["compiled_calls"] > 0
