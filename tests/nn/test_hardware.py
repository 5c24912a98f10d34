import pytest
import torch

from recsmith import InputError
from recsmith.nn.hardware import resolve_device, seeded
from tests.helpers import CPU


@pytest.mark.parametrize("name", ["gpu", "cpu:1", "cuda:x", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(InputError, match=name):
        resolve_device(name)


def test_a_seeded_block_is_repeatable_and_restores_the_random_state():
    with seeded(1, CPU):
        first = torch.rand(3)
    torch.rand(3)
    before = torch.get_rng_state()
    with seeded(1, CPU):
        second = torch.rand(3)
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), before)
