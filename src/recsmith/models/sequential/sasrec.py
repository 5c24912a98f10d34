"""SASRec (Kang and McAuley): causal self-attention over the history, with ids alone or with content too."""

from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.models.base import TrainingData
from recsmith.models.dense import MatchSettings
from recsmith.models.sequential.base import ItemTable, SequentialModel, SequentialNetwork, SequentialSettings
from recsmith.nn.hardware import tensor
from recsmith.nn.layers import Transformer
from recsmith.nn.text_encoder import TEXT_ENCODER, text_vectors, whitened
from recsmith.training.settings import TransformerShape


class AttentionSettings(TransformerShape, SequentialSettings):
    pass


class ContentSettings(AttentionSettings, MatchSettings):
    text_encoder: str = Field(default=TEXT_ENCODER, description="a sentence-transformers model, by name or folder")
    content_dim: int = Field(default=384, ge=1, description="the most directions of the content vectors that are kept")
    input_dropout: float = Field(default=0.55, ge=0, lt=1)
    dropout: float = Field(default=0.4, ge=0, lt=1)
    output_dropout: float = Field(default=0.2, ge=0, lt=1)
    id_scale: float = Field(default=0.35, ge=0, description="on id embeddings: below 1, content is learned first")


SettingsT = TypeVar("SettingsT", bound=AttentionSettings, covariant=True)
ContentSettingsT = TypeVar("ContentSettingsT", bound=ContentSettings, covariant=True)


class AttentionModel(SequentialModel[SettingsT], Generic[SettingsT]):
    def _encoder(self) -> nn.Module:
        settings = self.settings
        return Transformer(settings.dim, settings.layers, settings.heads, settings.dropout, settings.max_length)


class SASRec(AttentionModel[AttentionSettings]):
    """Self-attention over item ids."""

    kind = "sasrec"
    settings_type = AttentionSettings


class ContentModel(AttentionModel[ContentSettingsT], Generic[ContentSettingsT]):
    reads_content = True

    def _prepare_features(self, catalogue: Catalogue, workspace: Path | None) -> Catalogue:
        if catalogue.vectors is not None:
            return catalogue
        if catalogue.texts is None:
            raise InputError(f"{self.kind} needs item text or vectors. Give them with --items or --embeddings.")
        return catalogue.with_vectors(text_vectors(catalogue.texts, self.settings.text_encoder, self.device, workspace))

    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], SequentialNetwork]:
        earlier = data.start.network.content if isinstance(data.start, ContentModel) else None
        width = self.settings.content_dim if earlier is None else earlier.shape[1]
        content = whitened(np.asarray(data.catalogue.vectors), width)
        if earlier is not None:  # a smaller catalogue has fewer directions
            content = np.pad(content, ((0, 0), (0, width - content.shape[1])))
        return {}, self._blank({}, {"table.content": tensor(content)})

    def _table(self, content: Tensor | None) -> ItemTable:
        return ItemTable(len(self.catalogue), self.settings.dim, content, self.settings.id_scale)


class SASRecContent(ContentModel[ContentSettings]):
    """SASRec whose item vectors also draw on the catalogue's vectors or, if it has none, on its text."""

    kind = "sasrec-content"
    settings_type = ContentSettings
