"""`teacher` and `student`: a pretrained decoder, adapted to items with LoRA (the E4SRec design)."""

from typing import Any, Generic, TypeVar

from torch import Tensor

from recsmith.core.catalogue import Catalogue
from recsmith.distill import backbone
from recsmith.distill.lora import add_lora
from recsmith.distill.network import LanguageNetwork
from recsmith.distill.settings import StudentSettings, TeacherSettings
from recsmith.models.base import Model, TrainingData
from recsmith.models.dense import DenseModel
from recsmith.models.features import ItemFeatures, sasrec_types
from recsmith.training.settings import ModelSettings

SettingsT = TypeVar("SettingsT", bound=TeacherSettings, covariant=True)


class LanguageModel(DenseModel[SettingsT, LanguageNetwork], Generic[SettingsT]):
    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        return sasrec_types(catalogue)

    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], LanguageNetwork]:
        config, network, self._adapters = self._adapted(self._item_tensors(data), self.settings.layers, self.settings.layer_stride)
        return {"decoder": config}, network

    def _item_tensors(self, data: TrainingData) -> dict[str, Tensor]:
        items = ItemFeatures.of(data.base)
        return {"features": items.joined(), "table": items.vectors}

    def _adapted(self, items: dict[str, Tensor], layers: int, stride: int) -> tuple[dict[str, Any], LanguageNetwork, Any]:
        """The decoder's config, an untrained network around it, and peft's handle on its adapters."""
        settings = self.settings
        decoder = backbone.load_decoder(settings.backbone, layers, stride, self._hardware.bf16, self.device)
        prompts = {
            name: backbone.embed_text(decoder, settings.backbone, getattr(settings, name))
            for name in ("instruction", "response")
        }
        adapters = add_lora(decoder, settings.lora_rank, settings.lora_alpha, settings.lora_dropout)
        config = backbone.without_vocabulary(decoder)
        if settings.gradient_checkpointing:
            decoder.gradient_checkpointing_enable({"use_reentrant": False})
        return config, LanguageNetwork(decoder, items | prompts, settings), adapters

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

    def _restore(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        super()._restore(structure, tensors)
        self._full_precision_on_a_cpu()


class Teacher(LanguageModel[TeacherSettings]):
    """Reads a trained SASRec's item vectors, beside that model's content if it has any, and scores its frozen table."""

    kind = "teacher"
    settings_type = TeacherSettings


class Student(LanguageModel[StudentSettings]):
    """The teacher's recipe at the student's depth, with no distillation: the control for `SLMRec`."""

    kind = "student"
    settings_type = StudentSettings
