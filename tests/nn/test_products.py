"""Chosen entries of a product against the whole product."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsmith.core import kernels
from recsmith.nn import products
from recsmith.nn.products import sample_products


@given(st.lists(st.lists(st.integers(0, 3), max_size=9), min_size=1, max_size=5), st.sampled_from([1, 5, 32]))
def test_columns_may_repeat_come_in_any_order_or_be_absent(columns, width):
    random = torch.Generator().manual_seed(0)
    left = torch.randn(len(columns), width, generator=random)
    right = torch.randn(4, width, generator=random)
    flat = torch.tensor([column for row in columns for column in row], dtype=torch.long)
    found = sample_products(left, right, torch.tensor(list(map(len, columns))), flat)
    expected = [float(left[row] @ right[column]) for row, own in enumerate(columns) for column in own]
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


def test_equal_vectors_tie_exactly():
    vectors = torch.randn(2, 70, generator=torch.Generator().manual_seed(0))
    found = sample_products(vectors[:1], vectors[1:].repeat(37, 1), torch.tensor([37]), torch.arange(37))
    assert len(found.unique()) == 1


@pytest.mark.parametrize("column", [-1, 4])
def test_a_column_outside_the_table_is_refused(column):
    with pytest.raises(IndexError, match="there are 4 vectors"):
        sample_products(torch.ones(1, 2), torch.ones(4, 2), torch.tensor([1]), torch.tensor([column]))


@pytest.mark.parametrize("ascending", [False, True])
def test_tiles_and_threads_change_no_product(monkeypatch, ascending):
    random = torch.Generator().manual_seed(0)
    left = torch.randn(7, 40, generator=random)
    right = torch.randn(300, 40, generator=random)
    columns = torch.randint(300, (7, 50), generator=random)
    if ascending:
        columns = columns.sort().values
    whole = sample_products(left, right, torch.full((7,), 50), columns.flatten())
    torch.testing.assert_close(whole.view(7, 50), (left @ right.T).gather(1, columns))
    monkeypatch.setattr(products, "_VALUES_IN_CACHE", 400)
    monkeypatch.setattr(products, "_LEAST_COLUMNS_A_TILE", 1)
    monkeypatch.setattr(kernels, "_LEAST_CELLS_FOR_A_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(sample_products(left, right, torch.full((7,), 50), columns.flatten()), whole)


@pytest.mark.parametrize(("counts", "width"), [([2], 2), ([1, 0], 2), ([1], 3)])
def test_shapes_that_would_make_the_kernel_read_out_of_bounds_are_refused(counts, width):
    with pytest.raises(ValueError, match="do not match"):
        sample_products(torch.ones(1, width), torch.ones(4, 2), torch.tensor(counts), torch.tensor([0]))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("shape", [(40, 70), (5, 9, 70)])
@torch.no_grad()
def test_linear_layers_through_onednn_equal_torchs_own_and_keep_ties(monkeypatch, shape):
    asked = []
    monkeypatch.setattr(products, "_has_wide_onednn", lambda: asked.append(True) or True)
    layer = torch.nn.Linear(70, 37)
    inputs = torch.randn(shape)
    with products.FasterLinears():
        found = layer(inputs)
    assert asked
    torch.testing.assert_close(found, layer(inputs))
    tied = products.linear(inputs, layer.weight[:1].repeat(137, 1))
    assert (tied == tied[..., :1]).all()


@torch.no_grad()
def test_what_onednn_cannot_take_goes_to_torchs_own_linear(monkeypatch):
    monkeypatch.setattr(products, "_has_wide_onednn", lambda: True)
    inputs = torch.randn(40, 6)
    weight = torch.randn(3, 6)
    for arguments in [
        (inputs, weight[0]),
        (inputs, weight, torch.tensor(2.0)),
        (inputs.to_sparse(), weight),
        (inputs.double(), weight.double()),
        (inputs[:, :0], weight[:, :0]),
    ]:
        assert torch.equal(products.linear(*arguments), torch.nn.functional.linear(*arguments))
