"""P5, as OpenP5 (Xu et al.) has it: a pretrained T5 reads the history as text, and writes the next item's number."""

import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recsmith.core.arrays import Floats
from recsmith.core.catalogue import Catalogue
from recsmith.core.hashing import derive_seed
from recsmith.core.semantic_ids import SemanticIds
from recsmith.core.settings import Settings
from recsmith.core.spectral import embed_pairs
from recsmith.core.split import Queries
from recsmith.data.relations import count_co_occurrences
from recsmith.models.base import TrainingData
from recsmith.models.generative.base import SidModel
from recsmith.models.generative.beam import StepScorer
from recsmith.models.generative.generator_lm import NextTokenObjective
from recsmith.models.generative.language_steps import make_steps
from recsmith.models.generative.worded_t5 import WordedT5Network
from recsmith.models.language.tokens import embed_prompt, embed_words
from recsmith.models.priors import SWITCHED_OFF
from recsmith.models.records import ModelState, Structure
from recsmith.nn import backbone
from recsmith.training.settings import MaxLength

_NUMBERS_IN_A_PIECE = 100
_GRAPH_DIM = 64


class P5Settings(Settings):
    """The pretrained model that `P5` fine-tunes, and how the items are written for it."""

    backbone: str = Field(
        default=backbone.DEFAULT_T5,
        description="A Hugging Face T5, by name or folder. `tiny-random` is untrained, and reads no instruction.",
    )
    layers: int = Field(default=2, ge=1, description="How many of the backbone's layers to keep, in each half.")
    instruction: str = Field(default="Next item after:", description="The text before the history.")
    numbering: Literal["co-occurrence", "random"] = Field(
        default="co-occurrence", description="Whether items that go together share the first pieces of their numbers."
    )
    max_length: Annotated[MaxLength, Field(ge=2)] = 20


class P5(SidModel[WordedT5Network]):
    """A pretrained T5 that reads a history as text, such as `Next item after: 12 7 31 2`, and writes the next item.

    An item is a number in a few pieces, and each piece starts as the T5's own embedding of it. The numbers come from
    training events or from chance, and never from the order of the ids. The catalogue's SIDs are not used.

    Example:
        >>> model = recsmith.P5(backbone="tiny-random", layers=1, max_epochs=1, validation_users=20).fit(split)
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """

    kind = "p5"
    objective_type = NextTokenObjective
    settings_groups = (P5Settings,)
    defaults: ClassVar = {
        "beam_width": 20,
        "input_dropout": 0.1,
        "output_dropout": 0.0,
        "learning_rate": 1e-3,
        "batch_events": 256,
        "averaging_epochs": 1.0,
        "validation_users": 1_000,
        "validation_steps": 150,
        "time_budget": 600.0,
        **SWITCHED_OFF,
    }

    def _get_given_table(self, catalogue: Catalogue) -> SemanticIds | None:
        return None

    def _make_sid_features(self, data: TrainingData) -> Floats:
        items = len(data.catalogue)
        if self.settings.numbering == "random":
            random = np.random.default_rng(derive_seed("numbers", self.settings.seed))
            return random.normal(size=(items, _GRAPH_DIM)).astype(np.float32)
        return embed_pairs(count_co_occurrences(data.histories), items, _GRAPH_DIM, self.settings.seed)

    def _choose_levels(self, items: int) -> str:
        """Take the fewest pieces of about two digits. The suffix is the last of them."""
        pieces = max(2, math.ceil(math.log(items, _NUMBERS_IN_A_PIECE)))
        return f"{pieces - 1}x{max(2, math.ceil(items ** (1 / pieces)))}"

    def _build_network(self, data: TrainingData) -> tuple[Structure, WordedT5Network]:
        settings = self.settings
        structure, codes = self._prepare_table(data)
        pretrained = backbone.load_t5(settings.backbone, settings.layers, self.device)
        vocabulary = backbone.embed_vocabulary(pretrained)
        instruction, numbers = self._embed_text(pretrained, max(structure["levels"]))
        structure["backbone"] = backbone.drop_vocabulary(pretrained)
        network = WordedT5Network(pretrained, codes, structure, settings, instruction)
        start = self._get_start(data)
        network.match_scales(vocabulary, None if start is None else start.network)
        if numbers is not None:
            with torch.no_grad():
                for table in network.code_embeddings:
                    table.copy_(numbers[: len(table)] / network.input_scale)
        return structure, network

    def _embed_text(self, pretrained: Any, largest: int) -> tuple[Tensor, Tensor | None]:
        """Return the vectors of the instruction's tokens, and of the numbers from 1 up, if there is a tokenizer."""
        name = self.settings.backbone
        if name == backbone.RANDOM_BACKBONE:
            return embed_prompt(pretrained, name, ""), None
        numbers = [str(number) for number in range(1, largest + 1)]
        return embed_prompt(pretrained, name, self.settings.instruction), embed_words(pretrained, name, numbers)

    def _rebuild_network(self, state: ModelState[Tensor]) -> WordedT5Network:
        structure, tensors = state
        untrained = backbone.build_backbone(structure["backbone"], self.device)
        return WordedT5Network(untrained, tensors["codes"], structure, self.settings, tensors["instruction"])

    def _make_step_scorer(self, queries: Queries) -> StepScorer:
        return make_steps(self.network, self._cut_histories(queries), queries.text_list())
