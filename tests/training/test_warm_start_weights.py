import numpy as np
import pytest
import torch
from torch import nn

from recsmith import InputError
from recsmith.core.arrays import NO_ITEM
from recsmith.nn.layers import freeze
from recsmith.nn.parameters import ParameterRoles
from recsmith.training.warm_start import warm_start

SAME_ITEMS = np.arange(3)


def make_network(roles, **parameters):
    """Build a network whose parameters and roles lie in a submodule called `part`."""
    part = nn.Module()
    for name, parameter in parameters.items():
        setattr(part, name, parameter)
    part.parameter_roles = roles
    return nn.ModuleDict({"part": part})


def make_zeros(*shape):
    return nn.Parameter(torch.zeros(shape))


def test_per_item_rows_follow_their_items():
    network = make_network(ParameterRoles(per_item=("table",)), table=make_zeros(3))
    warm_start(network, {"part.table": torch.tensor([10.0, 11.0])}, np.array([1, NO_ITEM, 0]), "model")
    assert network.part.table.tolist() == [11, 0, 10]


def test_growing_tables_take_the_rows_that_both_have():
    tables = nn.ParameterList([make_zeros(3), make_zeros(1)])
    network = make_network(ParameterRoles(growing=("tables",)), tables=tables)
    earlier = {"part.tables.0": torch.tensor([1.0, 2.0]), "part.tables.1": torch.tensor([3.0, 4.0])}
    warm_start(network, earlier, SAME_ITEMS, "model")
    assert [table.tolist() for table in tables] == [[1, 2, 0], [3]]


def test_content_is_rotated_into_the_axes_that_the_weights_expect():
    generator = torch.Generator().manual_seed(0)
    in_old_axes = torch.randn(30, 4, generator=generator)
    rotation = torch.linalg.qr(torch.randn(4, 4, generator=generator)).Q
    # The new catalogue is in reverse order, and its first five items are new.
    network = make_network(ParameterRoles(content=("content",)), content=freeze(in_old_axes.flip(0) @ rotation))
    earlier_indices = np.array([NO_ITEM] * 5 + list(reversed(range(25))))
    warm_start(network, {"part.content": in_old_axes[:25]}, earlier_indices, "model")
    torch.testing.assert_close(network.part.content.data, in_old_axes.flip(0), atol=1e-4, rtol=0)


def test_other_weights_are_copied_unless_they_are_frozen():
    network = make_network(ParameterRoles(), trained=make_zeros(2), frozen=freeze(torch.zeros(2)))
    warm_start(network, {"part.trained": torch.ones(2), "part.frozen": torch.ones(2)}, SAME_ITEMS, "model")
    assert network.part.trained.tolist() == [1, 1]
    assert network.part.frozen.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("roles", "earlier_shape"), [(ParameterRoles(), (4, 2)), (ParameterRoles(per_item=("table",)), (3, 5))]
)
def test_another_shape_is_refused(roles, earlier_shape):
    network = make_network(roles, table=make_zeros(3, 2))
    with pytest.raises(InputError, match=r"another shape, in part\.table"):
        warm_start(network, {"part.table": torch.ones(earlier_shape)}, SAME_ITEMS, "model")


def test_a_role_for_a_misspelt_parameter_is_an_error():
    network = make_network(ParameterRoles(per_item=("tab",)), table=make_zeros(3))
    with pytest.raises(ValueError, match="'tab', which is no parameter"):
        warm_start(network, {}, SAME_ITEMS, "model")
