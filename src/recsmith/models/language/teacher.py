"""`teacher` and its controls: a pretrained decoder, adapted to items with LoRA (the E4SRec design)."""

from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, cast

import torch
from pydantic import Field
from torch import Tensor

from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed
from recsmith.core.recommender import Signal
from recsmith.core.split import Queries
from recsmith.models.base import Model, TrainingData
from recsmith.models.content_signals import infer_content, list_content
from recsmith.models.dense import DenseSettings, MatchSettings, tune_match_weight
from recsmith.models.language.network import FrozenInputs, LanguageNetwork
from recsmith.models.language.tokens import embed_item_texts, embed_prompt
from recsmith.models.neural import NeuralModel
from recsmith.models.records import Details, FitRecord, ModelState, Structure
from recsmith.models.sequential.features import ItemFeatures, list_sasrec_types
from recsmith.models.settings import ModelSettings
from recsmith.nn import backbone
from recsmith.nn.decoding import find_layers
from recsmith.nn.hardware import Hardware, seeded
from recsmith.nn.lora import add_lora
from recsmith.nn.pretrained import Source, loading_pretrained, trying
from recsmith.nn.text_encoder import count_whitened_dims

DecoderLayers = Annotated[int, Field(ge=1, description="How many of the backbone's layers to keep.")]


class LanguageSettings(MatchSettings):
    """The backbone, its prompts and its LoRA adapters."""

    backbone: str = Field(
        default=backbone.DEFAULT_BACKBONE,
        description="A Hugging Face decoder, by name or folder. `tiny-random` is untrained and needs no download.",
    )
    layers: DecoderLayers = 8
    layer_stride: int = Field(default=1, ge=1, description="Keep every n-th layer. 1 keeps the first layers.")
    instruction: str = Field(default="", description="The text before the history.")
    response: str = Field(default="", description="The text after the history, whose last state gives the answer.")
    token_dim: int = Field(
        default=576, ge=0, description="How many directions of the item text's token embeddings to read. 0 reads none."
    )
    lora_rank: int = Field(default=16, ge=1, description="The rank of the LoRA adapters.")
    lora_alpha: float = Field(default=16.0, gt=0, description="The adapters are scaled by this over `lora_rank`.")
    lora_dropout: float = Field(default=0.05, ge=0, lt=1, description="Dropout on the adapters' inputs.")
    gradient_checkpointing: bool = Field(
        default=False, description="Save memory by computing activations again in the backward pass."
    )

    @property
    def reads_tokens(self) -> bool:
        """Whether the embeddings of the item text's tokens are read, where the base has content."""
        return self.token_dim > 0 and self.backbone != backbone.RANDOM_BACKBONE


@dataclass(frozen=True, eq=False)
class AdaptedBackbone:
    """An untrained network, and what is needed to save it."""

    network: LanguageNetwork
    structure: Structure
    adapters: Any
    """peft's handle, which can merge the adapters into the decoder."""


def adapt_backbone(
    settings: ModelSettings,
    data: TrainingData,
    device: torch.device,
    earlier: LanguageNetwork | None = None,
    pretrained: bool = True,
) -> AdaptedBackbone:
    """Load the backbone, and add new adapters. They go on top of an `earlier` network, whose own are merged in.

    Unless it is to be `pretrained`, its layers are drawn at random.
    """
    language = settings.select(LanguageSettings)
    name = language.backbone
    in_bf16 = Hardware.detect(device, settings.precision).bf16
    decoder = backbone.load_decoder(name, language.layers, language.layer_stride, in_bf16, device)
    if not pretrained:
        with seeded(derive_seed("layers", settings.seed), device):  # so the other weights start as a teacher's do
            backbone.redraw_layers(decoder)
    if earlier is not None:
        decoder.load_state_dict(earlier.decoder.state_dict(), strict=False)  # it has no vocabulary

    instruction = embed_prompt(decoder, name, language.instruction)
    response = embed_prompt(decoder, name, language.response)
    needed = settings.max_length + len(instruction) + len(response)
    backbone.check_length(name, decoder.config, needed)
    items = _take_items(language, data, decoder)

    source = Source(name, "backbone")
    with trying(source, f"LoRA cannot be added to a {decoder.config.model_type} model"):
        adapters = add_lora(decoder, language.lora_rank, language.lora_alpha, language.lora_dropout)
    structure = {"decoder": backbone.drop_vocabulary(decoder), "content": items.content}
    if language.gradient_checkpointing:
        with trying(source, "it has no gradient_checkpointing"):
            decoder.activation_checkpointing_enable({"use_reentrant": False})
    network = LanguageNetwork(decoder, FrozenInputs(items.features, items.table, instruction, response), settings)
    return AdaptedBackbone(network, structure, adapters)


@dataclass(frozen=True, eq=False)
class _Items:
    """The item features to read, the item vectors to score, and the content that they were made from."""

    features: Tensor
    table: Tensor
    content: list[Signal]


def _take_items(settings: LanguageSettings, data: TrainingData, decoder: Any) -> _Items:
    """Take the base's item vectors, and add the tokens of the items' text. A teacher passes on what it has."""
    content = list_content(data.base)
    if isinstance(data.base, LanguageModel):
        return _Items(data.base.network.features.cpu(), data.base.network.table.cpu(), content)
    items = ItemFeatures.from_base(data)
    features = items.concatenate()
    texts = data.catalogue.texts
    if settings.reads_tokens and items.content is not None and texts is not None:
        tokens = embed_item_texts(decoder, settings.backbone, texts, settings.token_dim)
        features = torch.cat([features, tokens], dim=1)
        content = sorted({*content, "text"})
    return _Items(features, items.vectors, content)


class LanguageModel(NeuralModel[LanguageNetwork]):
    """A pretrained decoder that reads a trained SASRec's item vectors, unless its objective names another base."""

    _is_pretrained: ClassVar[bool] = True
    _encodes_as_in_training = False
    settings_groups = (DenseSettings, LanguageSettings)
    defaults: ClassVar = {
        "input_dropout": 0.5,
        "learning_rate": 2e-3,
        "batch_events": 512,
        "averaging_epochs": 1.0,
        "patience": 2,
        "validation_users": 4_000,
        "time_budget": 300.0,
    }

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model], ...]:
        return super().base_types(catalogue) or list_sasrec_types(catalogue)

    def _prepare_features(self, catalogue: Catalogue, workspace: Path | None) -> Catalogue:
        with loading_pretrained(self.settings.backbone, "backbone"):
            import_module("peft")  # takes seconds, which would be charged to whichever model came first
        return catalogue

    def _build_network(self, data: TrainingData) -> tuple[Structure, LanguageNetwork]:
        start = self._get_start(data)
        earlier = None if start is None else start.network
        adapted = adapt_backbone(self.settings, data, self.device, earlier, self._is_pretrained)
        self._adapters = adapted.adapters
        return adapted.structure, adapted.network

    def _rebuild_network(self, state: ModelState[Tensor]) -> LanguageNetwork:
        tensors = state.tensors
        frozen = FrozenInputs(tensors["features"], tensors["table"], tensors["instruction"], tensors["response"])
        return LanguageNetwork(backbone.build_backbone(state.structure["decoder"], self.device), frozen, self.settings)

    def _restore(self, state: ModelState[Tensor]) -> None:
        super()._restore(state)
        self._use_full_precision_on_a_cpu()

    def for_validation(self) -> Self:
        """Give a copy that encodes histories in the number format of training, as validation did there."""
        model = copy(self)
        model._encodes_as_in_training = True
        return model

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        with self._hardware.autocast() if self._encodes_as_in_training else nullcontext():
            states = self.hidden_states(queries)
        return self.network.score(states, self._cut_histories(queries), candidates)

    def _list_own_signals(self) -> list[Signal]:
        return ["dense base", "content match"] if self.network.has_content_match else ["dense base"]

    def _infer_content_signals(self) -> list[Signal]:
        content = self.network.content
        if content is None:
            return []
        settings = self.settings.select(LanguageSettings)
        if not settings.reads_tokens or self.catalogue.titles is None:
            return infer_content(self.catalogue, content.shape[1])
        token_width = count_whitened_dims(len(self.catalogue), min(settings.token_dim, self.network.width))
        return ["text", *infer_content(self.catalogue, content.shape[1] - token_width)]

    def _tune_network(self, data: TrainingData, score: float) -> float:
        return tune_match_weight(self, data, score)

    def _prepare_to_serve(self) -> None:
        self._use_full_precision_on_a_cpu()
        self._adapters.merge_and_unload()
        del self._adapters

    def _describe(self) -> Details:
        return self.network.describe()

    def _use_full_precision_on_a_cpu(self) -> None:
        # In bfloat16, a score would depend in its third digit on which other queries shared the batch.
        if self.device.type == "cpu":
            self.network.float()


class Teacher(LanguageModel):
    """A pretrained language model that reads a trained SASRec's item vectors, and scores that model's frozen table.

    It also reads the items' content, if its base does.

    Example:
        >>> base = recsmith.SASRec(dim=16, max_epochs=1).fit(split)
        >>> model = recsmith.Teacher(backbone="tiny-random", layers=1, max_epochs=1).fit(split, base=base)
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """

    kind = "teacher"


class TeacherUntrained(LanguageModel):
    """A `Teacher` whose layers are drawn at random: the control that tells what the pretrained layers add.

    It has the same width, depth, token features and time budget. Only the token embeddings are the backbone's.

    Example:
        >>> base = recsmith.SASRec(dim=16, max_epochs=1).fit(split)
        >>> model = recsmith.TeacherUntrained(backbone="tiny-random", layers=1, max_epochs=1).fit(split, base=base)
        >>> "dense base" in model.reads
        True
    """

    kind = "teacher-untrained"
    _is_pretrained = False


class Student(LanguageModel):
    """A `Teacher` at the student's depth, with no distillation: the control for `SLMRec`.

    Example:
        >>> base = recsmith.SASRec(dim=16, max_epochs=1).fit(split)
        >>> model = recsmith.Student(backbone="tiny-random", max_epochs=1).fit(split, base=base)
        >>> model.settings.layers
        2
    """

    kind = "student"
    defaults: ClassVar = {"layers": 2}


class TeacherInner(LanguageModel):
    """A trained teacher's first `layers` layers, then its own final norm and head. Nothing is trained."""

    kind = "teacher-inner"
    defaults: ClassVar = {"layers": 2}
    inherits = tuple(name for name in Teacher.settings_type.model_fields if name not in ("layers", "seed"))

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model], ...]:
        return (Teacher,)

    def _fit(self, data: TrainingData) -> FitRecord:
        self._cut_teacher(data)
        with self._tuning(data):
            score = self._tune(data, data.validate(self))
        return self._finish(FitRecord(validation_score=score))

    def _refit(self, data: TrainingData, selected: Self) -> FitRecord:
        self._check_refit(data, selected)
        self._cut_teacher(data)
        self._copy_tuning(data, selected)
        return self._finish(FitRecord())

    def _prepare_to_serve(self) -> None:
        """The teacher's adapters are merged already."""

    def _cut_teacher(self, data: TrainingData) -> None:
        teacher = cast(Teacher, data.base)
        layers = self.settings.layers
        if layers > teacher.settings.layers:
            raise InputError(f"{data.label}: the teacher has {teacher.settings.layers} layers, not {layers}.")
        whole = teacher._state()
        source = Source(teacher.settings.backbone, "backbone")
        with seeded(0, self.device), trying(source, f"it cannot be cut off after {layers} layers"):
            decoder = backbone.truncate_config(whole.structure["decoder"], layers)
            structure = {"decoder": decoder, "content": list_content(teacher)}
            network = self._rebuild_network(ModelState(structure, whole.tensors))
            tensors = {name: whole.tensors[name] for name in network.state_dict()}
            find_layers(network.decoder)  # which fails if the config's depth is not what decides
        self._restore(ModelState(structure, tensors))
        # A new tensor, since tuning it in place would change the teacher's too.
        self.network.match_weight = torch.zeros_like(self.network.match_weight)
