"""`slmrec`: a shallow student that learns from a deep teacher's inner states and item logits (Xu et al.)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.models.base import Model, TrainingData
from recsmith.models.language.distillation import Lessons, teaching
from recsmith.models.language.network import LanguageNetwork, Reading
from recsmith.models.language.settings import SLMRecSettings
from recsmith.models.language.teacher import LanguageModel, Teacher
from recsmith.models.language.terms import block_ends, cosine_term, norm_term
from recsmith.training.batches import Batch, Batches
from recsmith.training.losses import Candidates, item_cross_entropy
from recsmith.training.settings import ModelSettings


class Distillation(nn.Module):
    """The student, its heads for the inner blocks and, if it trains alongside, the teacher."""

    def __init__(
        self, student: LanguageNetwork, teacher: LanguageNetwork, batches: Batches, settings: SLMRecSettings
    ) -> None:
        super().__init__()
        self.student = student
        self.settings = settings
        teacher_layers = teacher.decoder.config.num_hidden_layers
        blocks = settings.block_count
        compares_states = bool(settings.cosine_weight or settings.norm_weight)
        if compares_states and blocks > teacher_layers:
            raise InputError(
                f"slmrec: the teacher's {teacher_layers} layers cannot be cut into {blocks} blocks. Lower blocks."
            )
        if compares_states and teacher.width != student.width:
            raise InputError(
                f"slmrec: states of width {student.width} cannot be compared with the teacher's, of {teacher.width}. "
                "Give both the same backbone, or set cosine_weight and norm_weight to 0."
            )
        self._teacher_depths = block_ends(teacher_layers, blocks) if compares_states else []
        supervised = blocks - 1 if settings.supervision_weight else 0
        self.heads = nn.ModuleList(
            nn.Sequential(nn.RMSNorm(student.width), nn.Linear(student.width, student.table.shape[1], bias=False))
            for _ in range(supervised)
        )
        self.online_teacher = teacher if settings.online_teacher_layers else None
        self._teacher = lambda: teacher  # not an attribute, so that a frozen teacher stays out of training
        self._lessons = None if self.online_teacher else Lessons(teacher, self._teacher_depths, batches)

    @property
    def extra_operations(self) -> float:
        return self._lessons.operations_per_event if self._lessons else self._teacher().operations_per_event()[0]

    def loss(self, batch: Batch) -> Tensor:
        return torch.stack(list(self.terms(batch, self.student.candidates(batch)).values())).sum()

    def terms(self, batch: Batch, candidates: Candidates) -> dict[str, Tensor]:
        """Each weighted term that is switched on."""
        settings = self.settings
        student = self.student
        teacher = self._teacher()
        packed = batch.inputs
        terms: dict[str, Tensor] = {}
        if self._lessons is not None:
            lesson = self._lessons(batch)
        else:
            own = teacher.read(packed, packed.slots, self._teacher_depths)
            terms["teacher"] = item_cross_entropy(teacher.logits(own.states, candidates), candidates, batch.targets)
            lesson = Reading(own.states.detach(), own.blocks.detach())

        reading = student.read(packed, packed.slots, block_ends(settings.layers, settings.block_count))
        taught = teaching(teacher, lesson.states, candidates, settings.logit_share)
        logits = student.logits(reading.states, candidates)
        terms["items"] = item_cross_entropy(logits, candidates, batch.targets, taught)
        if settings.cosine_weight:
            terms["cosine"] = settings.cosine_weight * cosine_term(reading.blocks, lesson.blocks)
        if settings.norm_weight:
            terms["norm"] = settings.norm_weight * norm_term(reading.blocks, lesson.blocks)
        if self.heads:
            inner = (head(reading.blocks[:, block]).float() for block, head in enumerate(self.heads))
            losses = [item_cross_entropy(replace(logits, states=each), candidates, batch.targets) for each in inner]
            terms["blocks"] = settings.supervision_weight * torch.stack(losses).mean()
        return terms


class SLMRec(LanguageModel[SLMRecSettings]):
    """Built on a trained `Teacher`, whose backbone and prompts it takes unless it is given its own."""

    kind = "slmrec"
    settings_type = SLMRecSettings
    inherits = ("backbone", "instruction", "response", "token_dim")

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        return super().base_types(catalogue) if self.settings.online_teacher_layers else (Teacher,)

    def _item_tensors(self, data: TrainingData, decoder: Any) -> dict[str, Tensor]:
        if isinstance(data.base, Teacher):
            return {"features": data.base.network.features.cpu(), "table": data.base.network.table.cpu()}
        return super()._item_tensors(data, decoder)

    def _objective(self, data: TrainingData, batches: Batches) -> tuple[nn.Module, Callable[[Batch], Tensor], float]:
        if isinstance(data.base, Teacher):
            teacher = data.base.network.to(self.device)
        else:
            teacher = self._adapt(data, self.settings.online_teacher_layers or 1, 1).network
        distillation = Distillation(self.network, teacher, batches, self.settings).to(self.device)
        return distillation, distillation.loss, distillation.extra_operations
