"""Chosen entries of a matrix product, for inference: each query's vector with those of its own candidates."""

import warnings

import torch
from torch import Tensor

from recsmith.core.arrays import chunks

_GPU_CHUNK_PAIRS = 1 << 20


def sample_products(left: Tensor, right: Tensor, counts: Tensor, columns: Tensor) -> Tensor:
    """Multiply each row i of `left` with the rows of `right` that the next `counts[i]` of `columns` name."""
    if not len(columns):
        return left.new_empty(0)
    if not left.is_cpu:  # cuSPARSE needs each row's columns to ascend
        rows = torch.repeat_interleave(counts)
        parts = chunks(len(columns), _GPU_CHUNK_PAIRS)
        return torch.cat([(left[rows[part]] * right[columns[part]]).sum(dim=1) for part in parts])
    lowest, highest = columns.aminmax()
    if lowest < 0 or highest >= len(right):  # the kernel would read whatever lies there
        raise IndexError(f"The indices run from {lowest} to {highest}, but there are {len(right)} vectors.")
    if len(columns) > len(left) * len(right):  # columns may repeat, but a sparse matrix cannot be more than full
        return (left @ right.T)[torch.repeat_interleave(counts), columns]
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        pattern = torch.sparse_csr_tensor(
            offsets, columns.contiguous(), left.new_zeros(len(columns)), (len(left), len(right)), check_invariants=False
        )
    # This reads each vector where it lies. Gathering them first takes three times as long.
    return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values()
