import pytest
import torch

import recsmith
from recsmith.models.sequential import base as sequential
from recsmith.models.sequential.base import ItemTable
from recsmith.training.optimiser import Optimiser
from recsmith.training.settings import LoopSettings
from tests.helpers import tiny


@pytest.fixture(autouse=True)
def _every_table_is_large(monkeypatch):
    monkeypatch.setattr(sequential, "_LARGEST_DENSE_TABLE", 0)


def test_only_the_batchs_rows_move_and_the_average_equals_a_plain_one():
    network = torch.nn.ModuleDict({"table": ItemTable(20, 3), "head": torch.nn.Linear(3, 1)})
    optimiser = Optimiser(network, LoopSettings(averaging_epochs=1), 7)
    table = network["table"].ids
    plain = table.detach().clone()
    draws = torch.Generator().manual_seed(0)
    for step in range(1, 60):
        rows = torch.randint(19, (3,), generator=draws)
        before = table.detach().clone()
        network["head"](network["table"](rows)).square().sum().backward()
        optimiser.update(step)
        assert (table != before).any(dim=1).nonzero()[:, 0].tolist() == rows.unique().tolist()
        plain.lerp_(table.detach(), max(1 / 7, 4 / (step + 3)))
        if step % 25 == 0:
            with optimiser.averaged():
                torch.testing.assert_close(table.detach(), plain)


def test_it_trains_as_well_as_dense_updates(split, monkeypatch):
    by_rows = recsmith.evaluate(tiny("sasrec", max_epochs=8).fit(split), split).metrics["MRR"]
    monkeypatch.undo()
    assert by_rows > 0.9 * recsmith.evaluate(tiny("sasrec", max_epochs=8).fit(split), split).metrics["MRR"]
