"""The end of `together`, in two real processes under torchrun."""

from tests.training.test_together import run_in_two_processes

TRAIN_THEN_LOOK = """
import json
import weakref

import torch

import recsmith

with recsmith.together() as is_main_process:
    group = weakref.ref(torch.distributed.group.WORLD)
    weight = torch.nn.Parameter(torch.ones(2))
    weight.sum().backward()
    torch.optim.AdamW([weight]).step()
if is_main_process:
    print(json.dumps({"group_is_alive": group() is not None}))
"""


def test_the_process_group_does_not_outlive_the_block(write):
    """The threads of a group that is still alive can abort the process while Python exits."""
    assert run_in_two_processes(write(TRAIN_THEN_LOOK, "script.py")) == {"group_is_alive": False}
