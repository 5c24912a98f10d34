"""The map from an item's modalities to its one vector. It has no weights per item, so it serves new items too."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load
from torch import Tensor, nn

from recsmith.core.arrays import Floats, chunks
from recsmith.core.axes import principal_axes, spread
from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed, fingerprint
from recsmith.core.lineage import Lineage
from recsmith.core.progress import logger
from recsmith.embedding.modalities import Block
from recsmith.embedding.settings import EmbedSettings
from recsmith.embedding.side import Fields
from recsmith.evaluation.neighbours import unit_length
from recsmith.io.folders import FUSION, write_arrays
from recsmith.io.manifest import reading_stored
from recsmith.nn.hardware import seeded, tensor
from recsmith.nn.layers import LinearPlusMLP

_WEIGHTS = "weights.safetensors"
_ROWS_AT_ONCE = 1 << 13
_CPU = torch.device("cpu")


class FusionNetwork(LinearPlusMLP):
    """`mean` and `scale` give each modality its weight, and the inputs a variance of about 1."""

    mean: Tensor
    scale: Tensor

    def __init__(self, start: Tensor, settings: EmbedSettings) -> None:
        with seeded(derive_seed("weights", settings.seed), _CPU):
            super().__init__(start, settings.hidden_dim, settings.dropout)
        self.register_buffer("mean", torch.zeros(start.shape[1]))
        self.register_buffer("scale", torch.ones(start.shape[1]))


@torch.no_grad()
def fused(network: nn.Module, inputs: Tensor) -> Floats:
    """Vectors of unit length."""
    device = next(network.parameters()).device
    parts = (network(inputs[rows].to(device)).float().cpu().numpy() for rows in chunks(len(inputs), _ROWS_AT_ONCE))
    return np.concatenate(list(map(unit_length, parts)))


@dataclass(eq=False)
class Fusion:
    settings: EmbedSettings
    widths: dict[str, int]
    """Of each block, by name, in the order that the network reads them."""
    side: Fields
    network: FusionNetwork
    lineage: Lineage

    @classmethod
    def untrained(cls, blocks: Sequence[Block], side: Fields, settings: EmbedSettings) -> "Fusion":
        """The main axes of the blocks side by side."""
        widths = {block.name: block.values.shape[1] for block in blocks}
        weights = np.array([settings.side_weight if name == "side" else 1.0 for name in widths])
        weights *= np.sqrt(sum(widths.values()) / np.square(weights).sum())
        scales = weights / [np.sqrt(spread(block.values)) or 1.0 for block in blocks]
        network = FusionNetwork(torch.zeros(min(settings.dim, sum(widths.values())), sum(widths.values())), settings)
        network.mean.copy_(tensor(np.concatenate([block.values.mean(axis=0, dtype=np.float64) for block in blocks])))
        network.scale.copy_(tensor(np.repeat(scales, list(widths.values()))))
        behaviour = [each for block in blocks for each in block.lineage.behaviour]
        fusion = cls(settings, widths, side, network.eval(), Lineage().including(*behaviour))
        inputs = fusion.inputs(blocks, len(blocks[0].present)).numpy()
        _, squares, axes = (each[..., : settings.dim] for each in principal_axes(inputs))
        matrix = axes / (np.sqrt(max(squares.mean(), 0) / len(inputs)) or 1.0)
        network.direct.weight.data.copy_(tensor(matrix.T))
        return fusion

    def inputs(self, blocks: Sequence[Block], items: int) -> Tensor:
        """What an item lacks counts as the mean, which is zero here."""
        given = {block.name: block for block in blocks}
        if unknown := given.keys() - self.widths.keys():
            raise InputError(f"The fusion was made from {', '.join(self.widths)}, and cannot read {min(unknown)}.")
        inputs = np.zeros((items, len(self.network.mean)), np.float32)
        mean = self.network.mean.cpu().numpy()
        scale = self.network.scale.cpu().numpy()
        start = 0
        for name, width in self.widths.items():
            columns = slice(start, start + width)
            start = start + width
            if name not in given:
                logger.warning("The fusion was made with %s too, which none of these items has.", name)
            elif (found := given[name].values.shape[1]) != width:
                raise InputError(f"The fusion's {name} have {width} values each, and these have {found}.")
            else:
                inputs[given[name].present, columns] = (given[name].values - mean[columns]) * scale[columns]
        return tensor(inputs)

    def _arrays(self) -> dict[str, Floats]:
        return {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}

    @property
    def space(self) -> str:
        return fingerprint(*self._arrays().values())

    def save(self, folder: Path, overwrite: bool) -> None:
        manifest = {
            "settings": self.settings.model_dump(mode="json", exclude={"device"}),
            "widths": self.widths,
            "side": self.side,
            "lineage": asdict(self.lineage),
        }
        with FUSION.writing(folder, manifest, overwrite) as draft:
            write_arrays(draft / _WEIGHTS, self._arrays())

    @classmethod
    def load(cls, folder: Path, changes: dict[str, Any]) -> "Fusion":
        manifest = FUSION.read(folder)
        with reading_stored(folder):
            settings = EmbedSettings.checked(manifest["settings"] | changes, "embed")
            weights = {name: tensor(array) for name, array in load((folder / _WEIGHTS).read_bytes()).items()}
            network = FusionNetwork(weights["direct.weight"], settings)
            network.load_state_dict(weights)
            lineage = Lineage.from_json(manifest["lineage"])
            return cls(settings, manifest["widths"], manifest["side"], network.eval(), lineage)
