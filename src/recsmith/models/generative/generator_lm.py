"""`generator-lm`: FORGE's own design, a pretrained language model that is fine-tuned to produce the next SID."""

from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor

from recsmith.core.catalogue import Catalogue
from recsmith.core.settings import Settings
from recsmith.core.split import Queries
from recsmith.models.base import Model, TrainingData
from recsmith.models.generative.base import SidModel
from recsmith.models.generative.beam import StepScorer
from recsmith.models.generative.language_network import DecoderNetwork, T5Network, TokenNetwork
from recsmith.models.generative.language_steps import make_steps
from recsmith.models.network import Objective
from recsmith.models.priors import SWITCHED_OFF
from recsmith.models.records import ModelState, Structure
from recsmith.models.sequential.features import list_sasrec_types
from recsmith.nn import backbone
from recsmith.training.settings import MaxLength, TrainingSettings


class BackboneSettings(Settings):
    """The pretrained model that `GeneratorLM` fine-tunes."""

    backbone: str = Field(
        default=backbone.DEFAULT_BACKBONE,
        description="A Hugging Face decoder or T5, by name or folder. `tiny-random` needs no download.",
    )
    layers: int = Field(
        default=2, ge=1, description="How many of the backbone's layers to keep; of a T5, in each half."
    )
    max_length: Annotated[MaxLength, Field(ge=2)] = 20


class NextTokenObjective(Objective[TokenNetwork]):
    """The network's own loss, on batches of whole histories: a language model shifts its targets itself."""

    target_shift = 0


class GeneratorLM(SidModel[TokenNetwork]):
    """A pretrained decoder or T5 whose tokens are the codes of Semantic IDs. It has no weights for each item.

    The beam search is recsmith's own, so a checkpoint's generation settings have no effect.

    Example:
        >>> coded = split.with_catalogue(split.catalogue.with_sids(recsmith.SidBundle.load("sids").table))
        >>> model = recsmith.GeneratorLM(backbone="tiny-random", layers=1, max_epochs=1, validation_users=20).fit(coded)
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """

    kind = "generator-lm"
    objective_type = NextTokenObjective
    settings_groups = (BackboneSettings,)
    defaults: ClassVar = {
        "beam_width": 20,
        "input_dropout": 0.3,
        "learning_rate": 2e-3,
        "batch_events": 512,
        "averaging_epochs": 1.0,
        "validation_users": 1_000,
        "time_budget": 900.0,
        **SWITCHED_OFF,
    }

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model], ...]:
        # A base serves only to build SIDs from.
        return list_sasrec_types(catalogue) if catalogue.sids is None else ()

    def _build_network(self, data: TrainingData) -> tuple[Structure, TokenNetwork]:
        settings = self.settings
        structure, codes = self._prepare_table(data)
        pretrained = backbone.load_to_fine_tune(settings.backbone, settings.layers, self.device)
        needed = (settings.max_length + 1) * codes.shape[1]
        if structure["search"]:
            needed += 1  # the query's token
        backbone.check_length(settings.backbone, pretrained.config, needed)
        vocabulary = backbone.embed_vocabulary(pretrained)
        structure["backbone"] = backbone.drop_vocabulary(pretrained)
        network = self._wrap_backbone(pretrained, structure, codes)
        start = self._get_start(data)
        network.match_scales(vocabulary, None if start is None else start.network)
        return structure, network

    def _rebuild_network(self, state: ModelState[Tensor]) -> TokenNetwork:
        untrained = backbone.build_backbone(state.structure["backbone"], self.device)
        return self._wrap_backbone(untrained, state.structure, state.tensors["codes"])

    def _wrap_backbone(self, model: Any, structure: Structure, codes: Tensor) -> TokenNetwork:
        network_type = T5Network if model.config.is_encoder_decoder else DecoderNetwork
        search = structure.get("search", False)
        return network_type(model, codes, structure["levels"], self.settings.select(TrainingSettings), search)

    def _make_step_scorer(self, queries: Queries) -> StepScorer:
        return make_steps(self.network, self._cut_histories(queries), queries.text_list())
