"""Matrix products for inference: whole ones, and each query's vector with those of its own candidates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from recsmith.core.arrays import Floats, Ints, chunks, offsets_of
from recsmith.core.kernels import kernel, share_rows

_LEAST_ROWS_FOR_ONEDNN = 32
_VALUES_IN_CACHE = 1 << 16
_LEAST_COLUMNS_A_TILE = 16
_GPU_CHUNK_PAIRS = 1 << 20


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Do what torch's `linear` does, through oneDNN where that is faster.

    torch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors.
    """
    if _suits_onednn(input, weight, bias) and _has_wide_onednn():
        return functional.linear(input.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(input, weight, bias)


def _suits_onednn(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Tell whether this is inference on many rows of plain float32. A user's encoder may pass anything."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or not input.is_cpu or input.is_nested:
        return False
    tensors = (input, weight) if bias is None else (input, weight, bias)
    is_plain = all(each.dtype == torch.float32 and each.layout == torch.strided for each in tensors)
    is_layer = weight.dim() == 2 and weight.numel() > 0 and (bias is None or bias.shape == weight.shape[:1])
    return is_plain and is_layer and input.numel() >= _LEAST_ROWS_FOR_ONEDNN * input.shape[-1]


def _has_wide_onednn() -> bool:
    mkldnn = torch.backends.mkldnn
    return bool(mkldnn.is_available() and mkldnn.enabled and torch.backends.cpu.get_cpu_capability() == "AVX512")


class FasterLinears(TorchFunctionMode):
    """A context in which every linear layer of this thread goes through `linear`, whoever wrote the network."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return (linear if func is functional.linear else func)(*args, **(kwargs or {}))


def sample_products(left: Tensor, right: Tensor, counts: Tensor, columns: Tensor) -> Tensor:
    """Multiply each row i of `left` with the rows of `right` that the next `counts[i]` of `columns` name."""
    if not len(columns):
        return left.new_empty(0)
    if left.is_cpu:
        arrays = (each.detach().contiguous().numpy() for each in (left, right, columns))
        return torch.from_numpy(_sample_on_cpu(offsets_of(counts.numpy()), *arrays))
    owners = torch.repeat_interleave(counts)
    pairs = chunks(len(columns), _GPU_CHUNK_PAIRS)
    return torch.cat([(left[owners[part]] * right[columns[part]]).sum(dim=1) for part in pairs])


def _sample_on_cpu(offsets: Ints, left: Floats, right: Floats, columns: Ints) -> Floats:
    lowest = columns.min()
    highest = columns.max()
    if lowest < 0 or highest >= len(right):
        raise IndexError(f"The indices run from {lowest} to {highest}, but there are {len(right)} vectors.")
    if (len(offsets) - 1, offsets[-1], right.shape[1]) != (len(left), len(columns), left.shape[1]):
        raise ValueError("The vectors, their counts and the columns do not match.")
    products = np.empty(len(columns), left.dtype)
    # A row that meets too few of its columns in a tile spends more on coming back to it than the cache saves.
    tile = max(_VALUES_IN_CACHE // right.shape[1], _LEAST_COLUMNS_A_TILE * len(right) * len(left) // len(columns), 1)

    def multiply(rows: slice) -> None:
        _multiply_by_tiles(left[rows], right, offsets[rows.start : rows.stop + 1], columns, tile, products)

    share_rows(multiply, len(left), len(columns), torch.get_num_threads())
    return products


@kernel
def _multiply_by_tiles(left: Floats, right: Floats, offsets: Ints, columns: Ints, tile: int, products: Floats) -> None:
    """Let every row use one tile of `right` while it is in cache. Columns that do not ascend are only slower."""
    next_places = offsets[:-1].copy()
    for tile_end in range(tile, len(right) + tile, tile):
        for row in range(len(left)):
            place = next_places[row]
            end = offsets[row + 1]
            while place < end and columns[place] < tile_end:
                column = columns[place]
                total = np.float32(0)
                for index in range(left.shape[1]):
                    total += left[row, index] * right[column, index]
                products[place] = total
                place += 1
            next_places[row] = place
