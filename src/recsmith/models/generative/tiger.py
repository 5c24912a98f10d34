"""TIGER (Rajput et al.): a small encoder-decoder, trained from scratch on Semantic IDs of the items' content."""

from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recsmith.core.arrays import Floats
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.recommender import Signal
from recsmith.core.settings import Settings
from recsmith.core.split import Queries, Split
from recsmith.models.base import Model, TrainingData
from recsmith.models.generative.base import SidModel
from recsmith.models.generative.beam import StepScorer
from recsmith.models.generative.generator_lm import NextTokenObjective
from recsmith.models.generative.language_steps import make_steps
from recsmith.models.generative.worded_t5 import WordedT5Network
from recsmith.models.priors import SWITCHED_OFF
from recsmith.models.records import ModelState, Structure
from recsmith.models.sequential.content import ContentTable, TextEncoder
from recsmith.models.sequential.sasrec import AttentionSettings
from recsmith.nn import backbone
from recsmith.nn.text_encoder import TEXT_ENCODER
from recsmith.training.settings import MaxLength

_LARGEST_LEVEL = 256
_ITEMS_PER_FIRST_CODE = 8


class TigerSettings(Settings):
    """What `Tiger` has besides the settings of attention, or describes in another way."""

    layers: int = Field(default=2, ge=1, le=64, description="How many layers the encoder and the decoder each have.")
    max_length: Annotated[MaxLength, Field(ge=2)] = 20
    text_encoder: TextEncoder = TEXT_ENCODER


class Tiger(SidModel[WordedT5Network]):
    """The reference generator: a small T5, trained from scratch, that reads and writes one token for each code.

    If the catalogue has no SIDs, it builds them from the items' content alone, with no part for behaviour.

    Example:
        >>> model = recsmith.Tiger(dim=16, layers=1, max_epochs=1, validation_users=20).fit(split)
        >>> model.reads
        ['ids', 'vectors']
    """

    kind = "tiger"
    objective_type = NextTokenObjective
    settings_groups = (AttentionSettings, TigerSettings)
    defaults: ClassVar = {
        "beam_width": 20,
        "input_dropout": 0.1,
        "dropout": 0.1,
        "output_dropout": 0.0,
        "learning_rate": 7e-4,  # at 3e-3, it stalled on a real log having learned little but popularity
        "batch_events": 1024,
        "validation_users": 2_000,
        "validation_steps": 300,
        "time_budget": 900.0,
        **SWITCHED_OFF,
    }

    def resolve_settings(self, split: Split, base: Model | None, start: Model | None) -> None:
        if split.catalogue.sids is None and not split.catalogue.has_content:
            raise InputError(
                "tiger needs item text, vectors or SIDs. Give them with `items=`, `embeddings=` or `sids=`."
            )
        super().resolve_settings(split, base, start)

    def _prepare_features(self, catalogue: Catalogue, workspace: Path | None) -> Catalogue:
        if catalogue.sids is not None:
            return catalogue
        return ContentTable.prepare_features(catalogue, self.settings, self.device, workspace)

    def _hash_item_inputs(self, catalogue: Catalogue) -> str | None:
        return super()._hash_item_inputs(catalogue) or catalogue.content_fingerprint

    def _make_sid_features(self, data: TrainingData) -> Floats:
        return np.asarray(data.catalogue.vectors, np.float32)

    def _choose_levels(self, items: int) -> str:
        return f"3x{np.clip(items // _ITEMS_PER_FIRST_CODE, 2, _LARGEST_LEVEL)}"

    def _list_content(self, data: TrainingData) -> list[Signal]:
        if data.catalogue.sids is not None:
            return []
        return ["text" if self.catalogue.vectors is None else "vectors"]

    def _build_network(self, data: TrainingData) -> tuple[Structure, WordedT5Network]:
        settings = self.settings
        structure, codes = self._prepare_table(data)
        untrained = backbone.make_t5(settings.dim, settings.layers, settings.heads, settings.dropout, self.device)
        vocabulary = backbone.embed_vocabulary(untrained)
        structure["backbone"] = backbone.drop_vocabulary(untrained)
        network = WordedT5Network(untrained, codes, structure, settings, torch.empty(0, settings.dim))
        start = self._get_start(data)
        network.match_scales(vocabulary, None if start is None else start.network)
        return structure, network

    def _rebuild_network(self, state: ModelState[Tensor]) -> WordedT5Network:
        structure, tensors = state
        untrained = backbone.build_backbone(structure["backbone"], self.device)
        return WordedT5Network(untrained, tensors["codes"], structure, self.settings, tensors["instruction"])

    def _make_step_scorer(self, queries: Queries) -> StepScorer:
        return make_steps(self.network, self._cut_histories(queries), queries.text_list())
