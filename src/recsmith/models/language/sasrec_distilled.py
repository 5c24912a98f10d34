"""`sasrec-distilled`: a teacher's item logits in a model small enough to serve from a CPU."""

from collections.abc import Callable
from typing import cast

from pydantic import Field
from torch import Tensor, nn

from recsmith.core.catalogue import Catalogue
from recsmith.models.base import Model, TrainingData
from recsmith.models.language.distillation import Lessons, teaching
from recsmith.models.language.teacher import Teacher
from recsmith.models.sequential.sasrec import ContentModel, ContentSettings
from recsmith.training.batches import Batch, Batches
from recsmith.training.losses import item_cross_entropy
from recsmith.training.settings import ModelSettings


class DistilledSettings(ContentSettings):
    logit_share: float = Field(default=0.8, gt=0, le=1, description="the teacher's share of the target")
    input_dropout: float = Field(default=0.2, ge=0, lt=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    output_dropout: float = Field(default=0.1, ge=0, lt=1)
    time_budget: float | None = Field(default=300.0, gt=0, description="seconds of training")


class SASRecDistilled(ContentModel[DistilledSettings]):
    """`SASRecContent`, trained towards a `Teacher`'s distribution over items as well as the true next ones."""

    kind = "sasrec-distilled"
    settings_type = DistilledSettings

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        return (Teacher,)

    def _objective(self, data: TrainingData, batches: Batches) -> tuple[nn.Module, Callable[[Batch], Tensor], float]:
        network = self.network
        teacher = cast(Teacher, data.base).network.to(self.device)
        lessons = Lessons(teacher, [], batches)

        def loss(batch: Batch) -> Tensor:
            candidates = network.candidates(batch)
            taught = teaching(teacher, lessons(batch).states, candidates, self.settings.logit_share)
            logits = network.logits(network.states(batch.inputs), candidates)
            return item_cross_entropy(logits, candidates, batch.targets, taught)

        return network, loss, lessons.operations_per_event
