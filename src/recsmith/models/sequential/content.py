"""An item table that also draws on the items' text or vectors. It can go under any encoder."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recsmith.core.catalogue import Catalogue
from recsmith.models.dense import MatchSettings
from recsmith.models.sequential.base import ItemTable
from recsmith.models.settings import ModelSettings
from recsmith.nn.encoders import releasing_encoders
from recsmith.nn.hardware import to_tensor
from recsmith.nn.layers import freeze, make_small_weights
from recsmith.nn.text_encoder import TEXT_ENCODER, encode_texts, whiten

TextEncoder = Annotated[str, Field(description="The sentence-transformers model for item text, by name or folder.")]


class ContentSettings(MatchSettings):
    """The settings of `ContentTable`."""

    text_encoder: TextEncoder = TEXT_ENCODER
    content_dim: int = Field(default=384, ge=1, description="The most principal directions of the content to keep.")
    id_scale: float = Field(
        default=0.35, ge=0, description="The factor on id embeddings. Below 1, the content is learned first."
    )


class ContentTable(ItemTable):
    """An item table in which an item's vector is its id embedding plus a linear map of its content.

    The content is the catalogue's vectors or, if it has none, its encoded text. It is whitened, and not trained. Name
    this class as a model's `table_type`, and the model builds it. The model gains the settings `text_encoder`,
    `content_dim`, `id_scale` and `match_weight`.

    Args:
        content: Each item's whitened content vector.
        dim: The width of the item vectors.
        id_scale: The factor on the id embeddings.

    Example:
        >>> class ContentHGN(recsmith.SequentialModel):
        ...     kind = "hgn-content"
        ...     encoder_type = recsmith.HGN.encoder_type
        ...     table_type = recsmith.ContentTable
        >>> model = ContentHGN(dim=8, content_dim=4, max_epochs=1).fit(split)
        >>> model.network.table.content.shape[1]
        4
    """

    settings_type = ContentSettings
    reads_content = True
    content: Tensor

    def __init__(self, content: Tensor, dim: int, id_scale: float) -> None:
        super().__init__(len(content), dim, freeze(content))
        self.content_map = make_small_weights(dim, content.shape[1])
        self.id_scale = id_scale

    @classmethod
    def prepare_features(
        cls, catalogue: Catalogue, settings: ModelSettings, device: torch.device, workspace: Path | None
    ) -> Catalogue:
        if catalogue.vectors is None and catalogue.texts is not None:
            with releasing_encoders():
                return catalogue.with_vectors(encode_texts(catalogue.texts, settings.text_encoder, device, workspace))
        return catalogue

    @classmethod
    def build(cls, catalogue: Catalogue, settings: ModelSettings, earlier: Self | None) -> Self:
        width = settings.content_dim if earlier is None else earlier.content.shape[1]
        content = whiten(np.asarray(catalogue.vectors), width)
        if earlier is not None:  # a smaller catalogue has fewer directions
            content = np.pad(content, ((0, 0), (0, width - content.shape[1])))
        return cls(to_tensor(content), settings.dim, settings.id_scale)

    @classmethod
    def rebuild(cls, tensors: dict[str, Tensor], settings: ModelSettings) -> Self:
        return cls(tensors["content"], settings.dim, settings.id_scale)

    def forward(self, items: Tensor) -> Tensor:
        from_id = super().forward(items) * self.id_scale
        return from_id + functional.linear(functional.embedding(items, self.content), self.content_map)

    @torch.no_grad()
    def move(self, items: Tensor, offsets: Tensor) -> None:
        if self.id_scale > 0:  # otherwise a vector follows from the content alone
            self.ids[items] += offsets / self.id_scale
