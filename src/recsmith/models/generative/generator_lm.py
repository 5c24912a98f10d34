"""`generator-lm`: FORGE's own design, a pretrained language model that is fine-tuned to produce the next SID."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recsmith.core.arrays import chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.split import Queries
from recsmith.models.base import Model, TrainingData
from recsmith.models.generative.base import SidModel
from recsmith.models.generative.beam import StepScorer
from recsmith.models.generative.language_network import DecoderNetwork, T5Network, TokenNetwork
from recsmith.models.generative.language_steps import DecoderSteps, T5Steps
from recsmith.models.generative.sid_network import SidSettings
from recsmith.models.sequential.features import sasrec_types
from recsmith.nn import backbone
from recsmith.nn.hardware import tensor
from recsmith.training.settings import ModelSettings

_PREFIXES_AT_ONCE = 2048
_MOST_QUERIES = 64


class GeneratorLMSettings(SidSettings):
    backbone: str = Field(default=backbone.DEFAULT_BACKBONE, description="a decoder or a T5, by name or folder")
    layers: int = Field(default=2, ge=1, description="how many of its layers are kept; for a T5, of each half")
    max_length: int = Field(default=20, ge=2, le=4096)
    beam_width: int = Field(default=20, ge=1)
    input_dropout: float = Field(default=0.3, ge=0, lt=1)
    learning_rate: float = Field(default=2e-3, gt=0)
    batch_events: int = Field(default=512, ge=1)
    averaging_epochs: float = Field(default=1.0, ge=0)
    validation_users: int = Field(default=1_000, ge=1)
    time_budget: float | None = Field(default=900.0, gt=0, description="seconds of training")


class GeneratorLM(SidModel[GeneratorLMSettings, TokenNetwork]):
    """It has no weights per item. The search is our own, so a checkpoint's generation settings have no effect."""

    kind = "generator-lm"
    settings_type = GeneratorLMSettings
    target_shift = 0

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        """A base serves only to build SIDs from."""
        return sasrec_types(catalogue) if catalogue.sids is None else ()

    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], TokenNetwork]:
        (structure, codes) = self._table(data)
        settings = self.settings
        pretrained = backbone.load_to_fine_tune(settings.backbone, settings.layers, self.device)
        needed = (settings.max_length + 1) * codes.shape[1] + structure["search"]
        if needed > (room := getattr(pretrained.config, "max_position_embeddings", needed)):
            raise InputError(f"{settings.backbone} has {room} positions, but max_length needs {needed}. Lower it.")
        vocabulary = pretrained.get_input_embeddings().weight
        structure["backbone"] = backbone.without_vocabulary(pretrained)
        network = self._around(pretrained, structure, codes)
        network.match_scales(vocabulary)
        if isinstance(data.start, GeneratorLM):
            network.scales.copy_(data.start.network.scales)
        return structure, network

    def _blank(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> TokenNetwork:
        return self._around(backbone.blank_decoder(structure["backbone"], self.device), structure, tensors["codes"])

    def _around(self, pretrained: Any, structure: dict[str, Any], codes: Tensor) -> TokenNetwork:
        kind = T5Network if pretrained.config.is_encoder_decoder else DecoderNetwork
        return kind(pretrained, codes, structure["levels"], self.settings.input_dropout, structure.get("search", False))

    def _steps(self, queries: Queries) -> StepScorer:
        kind = T5Steps if isinstance(self.network, T5Network) else DecoderSteps
        return kind(self.network, queries.histories.tail(self.settings.max_length), queries.text_list())

    def _queries_at_once(self, width: int) -> int:
        return min(_MOST_QUERIES, _PREFIXES_AT_ONCE // width)

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        if candidates is None:
            candidates = torch.arange(len(self.catalogue), device=self.device).expand(len(queries), -1)
        scores = torch.empty(candidates.shape, device=self.device)
        order = np.argsort(queries.histories.lengths)
        for columns in chunks(candidates.shape[1], _PREFIXES_AT_ONCE):
            for part in chunks(len(order), self._queries_at_once(columns.stop - columns.start)):
                rows = tensor(order[part], self.device)
                scores[rows, columns] = self.network.follow(
                    self._steps(queries.take(order[part])), candidates[rows, columns]
                )
        return scores
