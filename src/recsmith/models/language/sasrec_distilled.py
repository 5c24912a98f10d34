"""`sasrec-distilled`: a teacher's item logits in a model small enough to serve from a CPU."""

from typing import ClassVar

from recsmith.models.language.distillation import LogitDistillation
from recsmith.models.sequential.base import SequentialModel
from recsmith.models.sequential.content import ContentTable
from recsmith.models.sequential.sasrec import SelfAttention


class SASRecDistilled(SequentialModel):
    """`SASRecContent`, trained towards a `Teacher`'s distribution over items as well as the true next ones.

    Example:
        >>> base = recsmith.SASRec(dim=16, max_epochs=1).fit(split)
        >>> teacher = recsmith.Teacher(backbone="tiny-random", layers=1, max_epochs=1).fit(split, base=base)
        >>> model = recsmith.SASRecDistilled(dim=16, max_epochs=1).fit(split, base=teacher)
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """

    kind = "sasrec-distilled"
    encoder_type = SelfAttention
    table_type = ContentTable
    objective_type = LogitDistillation
    defaults: ClassVar = {"input_dropout": 0.2, "dropout": 0.1, "output_dropout": 0.1, "time_budget": 300.0}
