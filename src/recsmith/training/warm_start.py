"""Carrying a trained network's weights over to a new one, whose catalogue may differ."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import NO_ITEM, Ints
from recsmith.core.errors import InputError
from recsmith.nn.hardware import tensor

_ITEM_TABLES = ("table.ids",)
_GROWING_TABLES = ("code_embeddings.",)
_CONTENT = "table.content"


@torch.no_grad()
def carry_over(network: nn.Module, earlier: Mapping[str, Tensor], rows: Ints, owner: str) -> None:
    """`rows` gives each item's place in the earlier catalogue. Frozen weights come from the new network's own base."""
    known = np.flatnonzero(rows != NO_ITEM)
    own = tensor(known)
    theirs = tensor(rows[known])
    for name, weight in network.named_parameters():
        if name not in earlier or not (weight.requires_grad or name == _CONTENT):
            continue
        old = earlier[name].cpu()
        by_row = name.startswith((*_ITEM_TABLES, *_GROWING_TABLES, _CONTENT))
        if weight.shape[by_row:] != old.shape[by_row:]:
            raise InputError(
                f"{owner}: the model to start from has another shape, in {name}. Give it the same settings."
            )
        if name == _CONTENT:
            weight.copy_(_in_earlier_axes(weight, old, own, theirs))
        elif name in _ITEM_TABLES:
            weight[own] = old[theirs]
        elif by_row:
            weight[: len(old)] = old[: len(weight)]
        else:
            weight.copy_(old)


def _in_earlier_axes(content: Tensor, old: Tensor, own: Tensor, theirs: Tensor) -> Tensor:
    """Content is whitened over the catalogue, so other items give it other axes than the carried weights expect."""
    if len(own) == len(content) == len(old) and torch.equal(content, old[theirs]):
        return content
    shared = content[own].double()
    rotation = torch.linalg.pinv(shared.T @ shared, rtol=1e-6, hermitian=True) @ (shared.T @ old[theirs].double())
    return functional.normalize(content @ rotation.float(), dim=1) * content.norm(dim=1, keepdim=True)
