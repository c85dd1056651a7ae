import os

import pytest
import torch

# A failure of the compiler must not pass as a run in eager.
os.environ["BRAZE_STRICT"] = "1"
# Each run tests the compiler itself.
os.environ["BRAZE_CACHE_MB"] = "0"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["default", "reduce-overhead"])
def mode(request):
    return request.param


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)
