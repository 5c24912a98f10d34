"""`teacher` and `student`: a pretrained decoder, adapted to items with LoRA (the E4SRec design)."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.models.base import Model, ModelState, TrainingData
from recsmith.models.dense import DenseModel
from recsmith.models.language.network import LanguageNetwork
from recsmith.models.language.settings import StudentSettings, TeacherSettings
from recsmith.models.language.tokens import prompt_vectors, token_features
from recsmith.models.sequential.features import ItemFeatures, sasrec_types
from recsmith.nn import backbone
from recsmith.nn.lora import add_lora
from recsmith.nn.pretrained import loading_pretrained
from recsmith.training.settings import ModelSettings

SettingsT = TypeVar("SettingsT", bound=TeacherSettings, covariant=True)


@dataclass(frozen=True, eq=False)
class Adapted:
    """An untrained network, its decoder's config, and peft's handle on its adapters."""

    network: LanguageNetwork
    config: dict[str, Any]
    adapters: Any


class LanguageModel(DenseModel[SettingsT, LanguageNetwork], Generic[SettingsT]):
    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        return sasrec_types(catalogue)

    def _prepare_features(self, catalogue: Catalogue, workspace: Path | None) -> Catalogue:
        with loading_pretrained(self.settings.backbone, "backbone"):
            import_module("peft")  # takes seconds, which would be charged to whichever model came first
        return catalogue

    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], LanguageNetwork]:
        earlier = data.start.network.decoder if isinstance(data.start, LanguageModel) else None
        adapted = self._adapt(data, self.settings.layers, self.settings.layer_stride, earlier)
        self._adapters = adapted.adapters
        return {"decoder": adapted.config}, adapted.network

    def _item_tensors(self, data: TrainingData, decoder: Any) -> dict[str, Tensor]:
        items = ItemFeatures.of(data.base)
        texts = data.catalogue.texts
        settings = self.settings
        features = items.joined()
        reads_tokens = settings.token_dim and settings.backbone != backbone.RANDOM_BACKBONE
        if reads_tokens and items.content is not None and texts is not None:
            features = torch.cat([features, token_features(decoder, settings.backbone, texts, settings.token_dim)], 1)
        return {"features": features, "table": items.vectors}

    def _adapt(self, data: TrainingData, layers: int, stride: int, earlier: Any = None) -> Adapted:
        """New adapters go on top of the `earlier` decoder, which has its own merged in."""
        settings = self.settings
        name = self.settings.backbone
        decoder = backbone.load_decoder(name, layers, stride, self._hardware.bf16, self.device)
        if earlier is not None:
            decoder.load_state_dict(earlier.state_dict(), strict=False)  # it has no vocabulary
        prompts = {part: prompt_vectors(decoder, name, getattr(settings, part)) for part in ("instruction", "response")}
        needed = settings.max_length + sum(map(len, prompts.values()))
        if needed > (room := getattr(decoder.config, "max_position_embeddings", needed)):
            raise InputError(f"{name} has {room} positions, but max_length and the prompts need {needed}.")
        tensors = self._item_tensors(data, decoder) | prompts
        adapters = add_lora(decoder, settings.lora_rank, settings.lora_alpha, settings.lora_dropout)
        config = backbone.without_vocabulary(decoder)
        if settings.gradient_checkpointing:
            decoder.activation_checkpointing_enable({"use_reentrant": False})
        return Adapted(LanguageNetwork(decoder, tensors, settings), config, adapters)

    def _finish(self) -> None:
        self._full_precision_on_a_cpu()
        self._adapters.merge_and_unload()
        del self._adapters

    def _full_precision_on_a_cpu(self) -> None:
        """In bfloat16, a score would depend in its third digit on which other queries shared the batch."""
        if self.device.type == "cpu":
            self.network.float()

    def _blank(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> LanguageNetwork:
        return LanguageNetwork(backbone.blank_decoder(structure["decoder"], self.device), tensors, self.settings)

    def _restore(self, state: ModelState[Tensor]) -> None:
        super()._restore(state)
        self._full_precision_on_a_cpu()


class Teacher(LanguageModel[TeacherSettings]):
    """Reads a trained SASRec's item vectors, with item content if that model has any, and scores its frozen table."""

    kind = "teacher"
    settings_type = TeacherSettings


class Student(LanguageModel[StudentSettings]):
    """The teacher's recipe at the student's depth, with no distillation: the control for `SLMRec`."""

    kind = "student"
    settings_type = StudentSettings
