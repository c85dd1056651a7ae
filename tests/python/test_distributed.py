from pathlib import Path

import pytest
from launch import torchrun


@pytest.mark.parametrize("kind", ["pytorch", "lightning"])
def test_two_ranks_end_as_in_eager(kind):
    assert torchrun(Path(__file__).with_name("distributed_worker.py"), kind).count("ranks agree") == 2
