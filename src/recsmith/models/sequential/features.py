"""What a trained SASRec knows about each item, for the models that are built on one."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from recsmith.core.catalogue import Catalogue
from recsmith.models.base import Model
from recsmith.models.sequential.base import SequentialModel
from recsmith.models.sequential.sasrec import SASRec, SASRecContent
from recsmith.training.settings import ModelSettings


def sasrec_types(catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
    """The SASRec that makes the most of this catalogue, then the other."""
    return (SASRecContent, SASRec) if catalogue.has_content else (SASRec, SASRecContent)


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    vectors: Tensor
    """The table that the model scores with."""
    content: Tensor | None

    @classmethod
    def of(cls, model: Any) -> "ItemFeatures":
        base: SequentialModel[Any] = model
        content = base.network.content
        return cls(base.network.catalogue_vectors().cpu(), None if content is None else content.detach().cpu())

    def joined(self) -> Tensor:
        """Behaviour beside content, each of unit length."""
        behaviour = torch.nn.functional.normalize(self.vectors - self.vectors.mean(dim=0), dim=1)
        return behaviour if self.content is None else torch.cat([behaviour, self.content], dim=1)
