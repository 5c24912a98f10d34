import pytest
import torch
from torch import nn
from torch.nn import functional

import recsmith
from recsmith.models.sequential import base as sequential
from recsmith.nn.hardware import seeded
from recsmith.nn.parameters import ParameterRoles
from recsmith.training.optimiser import Optimiser
from recsmith.training.settings import LoopSettings
from tests.helpers import CPU, tiny


class SparseNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(20, 3))
        self.head = nn.Parameter(torch.randn(3))
        self.parameter_roles = ParameterRoles(sparse=("table",))

    def backpropagate(self, rows):
        outputs = functional.embedding(rows, self.table, sparse=True) @ self.head
        outputs.square().sum().backward()


@pytest.fixture
def network():
    with seeded(0, CPU):
        yield SparseNetwork()


def test_an_update_moves_only_the_rows_of_its_batch(network):
    optimiser = Optimiser(network, LoopSettings(), steps_per_epoch=7)
    for step in range(1, 20):
        rows = torch.randint(20, (3,))
        before = network.table.detach().clone()
        network.backpropagate(rows)
        optimiser.update(step)
        has_moved = (network.table != before).any(dim=1)
        assert has_moved.nonzero()[:, 0].tolist() == rows.unique().tolist()


def test_the_deferred_average_equals_one_taken_at_every_step(network):
    optimiser = Optimiser(network, LoopSettings(averaging_epochs=1), steps_per_epoch=7)
    expected = {name: weight.clone() for name, weight in network.state_dict().items()}
    for step in range(1, 51):
        network.backpropagate(torch.randint(19, (3,)))  # the last row is never used
        optimiser.update(step)
        for name, weight in network.state_dict().items():
            expected[name].lerp_(weight, max(1 / 7, 4 / (step + 3)))
        if step % 25 == 0:
            with optimiser.use_average():
                torch.testing.assert_close(dict(network.state_dict()), expected)


def test_tensors_have_the_names_that_released_checkpoints_use(network):
    tensors = Optimiser(network, LoopSettings(), steps_per_epoch=7).state_dict()
    dense = {f"{kind}/head" for kind in ("weight", "average", "best", "step", "exp_avg", "exp_avg_sq")}
    sparse = {f"{kind}/table" for kind in ("weight", "average", "best", "squares", "updated", "kept", "kept_then")}
    assert set(tensors) == dense | sparse


def test_sparse_updates_train_as_well_as_dense_ones(zoo, split, monkeypatch):
    dense = recsmith.evaluate(zoo["sasrec"], split).metrics["MRR"]
    monkeypatch.setattr(sequential, "_LARGEST_DENSE_TABLE", 0)
    sparse = recsmith.evaluate(tiny("sasrec").fit(split), split).metrics["MRR"]
    assert sparse != dense
    assert sparse > 0.9 * dense
