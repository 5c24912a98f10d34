"""Chosen entries of a product against the whole product."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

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
    products = sample_products(vectors[:1], vectors[1:].repeat(37, 1), torch.tensor([37]), torch.arange(37))
    assert len(products.unique()) == 1


@pytest.mark.parametrize("column", [-1, 4])
def test_a_column_outside_the_table_is_refused(column):
    with pytest.raises(IndexError, match="there are 4 vectors"):
        sample_products(torch.ones(1, 2), torch.ones(4, 2), torch.tensor([1]), torch.tensor([column]))
