"""`teacher-inner`: a trained teacher read at one of its inner layers, for the depth study."""

from typing import cast

import torch

from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.models.base import FitRecord, Model, ModelState, TrainingData
from recsmith.models.language.settings import StudentSettings
from recsmith.models.language.teacher import LanguageModel, Teacher
from recsmith.nn.backbone import first_layers_config
from recsmith.nn.hardware import seeded
from recsmith.training.settings import ModelSettings


class TeacherInner(LanguageModel[StudentSettings]):
    """The teacher's first `layers` layers, then its own final norm and head. Nothing is trained."""

    kind = "teacher-inner"
    settings_type = StudentSettings
    inherits = tuple(name for name in StudentSettings.model_fields if name not in ("layers", "seed"))

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        return (Teacher,)

    def _fit(self, data: TrainingData) -> FitRecord:
        teacher = cast(Teacher, data.base)
        layers = self.settings.layers
        if layers > teacher.settings.layers:
            raise InputError(f"{data.label}: the teacher has {teacher.settings.layers} layers, not {layers}.")
        structure, tensors = teacher._state()
        structure = {"decoder": first_layers_config(structure["decoder"], layers)}
        with seeded(0, self.device):
            kept = self._blank(structure, tensors).state_dict()
            self._restore(ModelState(structure, {name: tensors[name] for name in kept}))
        with self._hardware.autocast():
            self.network.match_weight = torch.zeros_like(self.network.match_weight)  # not the teacher's own tensor
            score = self._tune(data, data.validate(self))
        self.network.eval()
        parameters = sum(weight.numel() for weight in self.network.parameters())
        return FitRecord(parameters=parameters, validation_score=score, details=self._details())
