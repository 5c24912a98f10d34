"""What a trained SASRec knows about each item, for the models that are built on one."""

from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor
from torch.nn import functional

from recsmith.core.catalogue import Catalogue
from recsmith.models.base import Model, TrainingData
from recsmith.models.sequential.base import SequentialModel
from recsmith.models.sequential.sasrec import SASRec, SASRecContent


def list_sasrec_types(catalogue: Catalogue) -> tuple[type[Model], ...]:
    """Return the SASRec that makes the most of this catalogue, then the other."""
    if catalogue.has_content:
        return (SASRecContent, SASRec)
    return (SASRec, SASRecContent)


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    """A trained model's vectors for each item, on the CPU."""

    vectors: Tensor
    """The table that the model scores with, which it learned from behaviour."""
    content: Tensor | None

    @classmethod
    def from_base(cls, data: TrainingData) -> Self:
        """Take the features of the base model, which is one of `list_sasrec_types`."""
        network = cast(SequentialModel, data.base).network
        content = None if network.content is None else network.content.detach().cpu()
        return cls(network.catalogue_vectors().cpu(), content)

    def concatenate(self) -> Tensor:
        """Return behaviour beside content, each of unit length."""
        behaviour = functional.normalize(self.vectors - self.vectors.mean(dim=0), dim=1)
        return behaviour if self.content is None else torch.cat([behaviour, self.content], dim=1)
