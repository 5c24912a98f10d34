"""The dot products of chosen pairs of rows, without ever holding a vector for each pair."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recsmith.core.arrays import chunks

_PAIRS_IN_CACHE = 1 << 11
_PAIRS_ON_A_GPU = 1 << 20


class _PairedProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, rows, columns)
        products = left.new_empty(len(rows))
        for part in chunks(len(rows), _PAIRS_IN_CACHE if left.is_cpu else _PAIRS_ON_A_GPU):
            torch.sum(
                left.index_select(0, rows[part]).mul_(right.index_select(0, columns[part])), 1, out=products[part]
            )
        return products

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, Tensor, None, None]:
        left, right, rows, columns = ctx.saved_tensors
        return (
            _sums(right, columns, slopes, rows, len(left)),
            _sums(left, rows, slopes, columns, len(right)),
            None,
            None,
        )


def _sums(vectors: Tensor, chosen: Tensor, weights: Tensor, owners: Tensor, count: int) -> Tensor:
    """For each owner, the weighted sum of its chosen vectors."""
    order = owners.argsort(stable=True)
    sizes = torch.bincount(owners, minlength=count)
    starts = sizes.cumsum(0) - sizes
    return functional.embedding_bag(chosen[order], vectors, starts, mode="sum", per_sample_weights=weights[order])


def paired_products(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`(left[rows] * right[columns]).sum(1)`"""
    return _PairedProducts.apply(left, right, rows, columns)


def grouped_log_softmax(logits: Tensor, group: Tensor, groups: int) -> Tensor:
    """Log-softmax along the first dimension, within each group."""
    if groups == 1:
        return logits.log_softmax(dim=0)
    shape = (groups, *logits.shape[1:])
    index = group.view(-1, *[1] * (logits.dim() - 1)).expand_as(logits)
    peaks = logits.new_full(shape, -torch.inf).scatter_reduce_(0, index, logits.detach(), "amax")
    shifted = logits - peaks.index_select(0, group)
    return shifted - logits.new_zeros(shape).index_add_(0, group, shifted.exp()).log().index_select(0, group)
