"""Warm start: a new network begins from a trained one's weights, although its catalogue may differ."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import NO_ITEM, Ints
from recsmith.core.errors import InputError
from recsmith.nn.hardware import to_tensor
from recsmith.nn.parameters import collect_roles


@torch.no_grad()
def warm_start(network: nn.Module, earlier: Mapping[str, Tensor], earlier_indices: Ints, label: str) -> None:
    """Copy an earlier network's weights into `network`, each as its `ParameterRoles` role requires.

    Frozen weights are not copied: they come from the new network's own base.

    Args:
        network: The new network, on the CPU.
        earlier: The `state_dict` of the trained network.
        earlier_indices: Each item's index in the earlier catalogue, or `NO_ITEM` for a new item.
        label: What to call the model in an error.
    """
    roles = collect_roles(network)
    may_differ_in_rows = {*roles.per_item, *roles.growing, *roles.content}
    common_items = np.flatnonzero(earlier_indices != NO_ITEM)
    new_rows = to_tensor(common_items)
    old_rows = to_tensor(earlier_indices[common_items])
    for name, weight in network.named_parameters():
        if name not in earlier or not (weight.requires_grad or name in roles.content):
            continue
        old = earlier[name].cpu()
        fits = weight.shape[1:] == old.shape[1:] if name in may_differ_in_rows else weight.shape == old.shape
        if not fits:
            raise InputError(
                f"{label}: the model to start from has another shape, in {name}. Give it the same settings."
            )
        if name in roles.content:
            weight.copy_(_rotate_to_earlier_axes(weight, old, new_rows, old_rows))
        elif name in roles.per_item:
            weight[new_rows] = old[old_rows]
        elif name in roles.growing:
            common_rows = min(len(weight), len(old))
            weight[:common_rows] = old[:common_rows]
        else:
            weight.copy_(old)


def _rotate_to_earlier_axes(content: Tensor, old: Tensor, new_rows: Tensor, old_rows: Tensor) -> Tensor:
    """Map content into the earlier table's axes, by least squares on the items of both. Each row keeps its length.

    Content is whitened over the catalogue, so another catalogue gives it other axes than the copied weights expect.
    """
    same_items = len(new_rows) == len(content) == len(old)
    if same_items and torch.equal(content, old[old_rows]):
        return content
    source = content[new_rows].double()
    target = old[old_rows].double()
    rotation = torch.linalg.pinv(source.T @ source, rtol=1e-6, hermitian=True) @ (source.T @ target)
    directions = functional.normalize(content @ rotation.float(), dim=1)
    return directions * content.norm(dim=1, keepdim=True)
