"""Tensor operations for scoring only some entries of a table: dot products of chosen pairs, and their softmaxes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recsmith.nn.products import sample_products

_MIN_PROBABILITY = 1e-30


def safe_log(probabilities: Tensor) -> Tensor:
    """Take logarithms that stay finite where a probability has been rounded to 0."""
    return probabilities.clamp(min=_MIN_PROBABILITY).log_()


def paired_products(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Compute `(left[rows] * right[columns]).sum(1)`, without ever holding a vector for each pair. The rows ascend."""
    return _PairedProducts.apply(left, right, rows, columns)


class _PairedProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, rows, columns)
        return sample_products(left, right, rows.bincount(minlength=len(left)), columns)

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        # A vector's gradient is the sum of its partners, each weighted by the gradient of their product.
        left, right, rows, columns = ctx.saved_tensors
        left_gradients = _sum_partners(rows, len(left), right, columns, gradients)
        right_gradients = _sum_partners(columns, len(right), left, rows, gradients)
        return left_gradients, right_gradients, None, None


def _sum_partners(owners: Tensor, owner_count: int, vectors: Tensor, partners: Tensor, weights: Tensor) -> Tensor:
    """Add `weights[i] * vectors[partners[i]]` into row `owners[i]` of an (owner_count, width) table, for every i."""
    order = owners.argsort(stable=True)
    counts = torch.bincount(owners, minlength=owner_count)
    starts = counts.cumsum(0) - counts
    return functional.embedding_bag(partners[order], vectors, starts, mode="sum", per_sample_weights=weights[order])


def picked_log_softmax(left: Tensor, right: Tensor, bias_cells: Tensor, biases: Tensor, cells: Tensor) -> Tensor:
    """Return some entries of the log-softmax along the rows of `left @ right.T`, after adding a few biases.

    A cell is an index in the flattened product. The product, and its gradient, stay in autocast's format.
    """
    return _PickedLogSoftmax.apply(left, right, bias_cells, biases, cells)


class _PickedLogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias_cells: Tensor, biases: Tensor, cells: Tensor) -> Tensor:
        logits = left @ right.T
        with torch.autocast(left.device.type, enabled=False):
            logits.view(-1)[bias_cells] += biases.to(logits.dtype)
            probabilities = logits.softmax(dim=1)
        ctx.save_for_backward(left.to(logits.dtype), right.to(logits.dtype), bias_cells, cells, probabilities)
        return safe_log(probabilities.take(cells).to(left.dtype))

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, Tensor, None, Tensor, None]:
        left, right, bias_cells, cells, probabilities = ctx.saved_tensors
        by_row = gradients.new_zeros(len(left)).index_add_(0, cells // len(right), gradients)
        of_logits = probabilities * -by_row[:, None].to(probabilities.dtype)
        of_logits.view(-1).index_put_((cells,), gradients.to(of_logits.dtype), accumulate=True)
        return of_logits @ right, of_logits.T @ left, None, of_logits.take(bias_cells), None


def grouped_log_softmax(logits: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """Apply a log-softmax along the first dimension, separately within each group. `groups` gives each row's group."""
    if group_count == 1:
        return logits.log_softmax(dim=0)
    shape_by_group = (group_count, *logits.shape[1:])
    trailing_ones = [1] * (logits.dim() - 1)
    group_of_logit = groups.view(-1, *trailing_ones).expand_as(logits)
    # Subtracting each group's largest logit changes no result, and keeps `exp` from overflowing.
    maxima = logits.new_full(shape_by_group, -torch.inf).scatter_reduce_(0, group_of_logit, logits.detach(), "amax")
    shifted = logits - maxima.index_select(0, groups)
    totals = logits.new_zeros(shape_by_group).index_add_(0, groups, shifted.exp())
    return shifted - totals.log().index_select(0, groups)
