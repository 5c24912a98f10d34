"""Settings of the language models and of distillation."""

from typing import Self

from pydantic import Field, model_validator

from recsmith.models.dense import DenseSettings, MatchSettings
from recsmith.nn.backbone import DEFAULT_BACKBONE


class TeacherSettings(DenseSettings, MatchSettings):
    backbone: str = Field(default=DEFAULT_BACKBONE, description="a Hugging Face decoder, by name or folder")
    layers: int = Field(default=8, ge=1, description="how many of its layers are kept")
    layer_stride: int = Field(default=1, ge=1, description="1 keeps the first layers; k keeps every k-th")
    instruction: str = Field(default="", description="text before the history")
    response: str = Field(default="", description="text after the history, whose last state gives the answer")
    token_dim: int = Field(default=576, ge=0, description="directions kept of the item text's tokens; 0 for none")
    lora_rank: int = Field(default=16, ge=1)
    lora_alpha: float = Field(default=16.0, gt=0)
    lora_dropout: float = Field(default=0.05, ge=0, lt=1)
    gradient_checkpointing: bool = False
    input_dropout: float = Field(default=0.5, ge=0, lt=1)
    output_dropout: float = Field(default=0.3, ge=0, lt=1)
    learning_rate: float = Field(default=2e-3, gt=0)
    batch_events: int = Field(default=512, ge=1)
    averaging_epochs: float = Field(default=1.0, ge=0)
    patience: int = Field(default=2, ge=1)
    validation_users: int = Field(default=4_000, ge=1)
    time_budget: float | None = Field(default=300.0, gt=0, description="seconds of training")


class StudentSettings(TeacherSettings):
    layers: int = Field(default=2, ge=1)


class SLMRecSettings(StudentSettings):
    blocks: int | None = Field(default=None, ge=1, description="by default, one for each of the student's layers")
    cosine_weight: float = Field(default=1.0, ge=0)
    norm_weight: float = Field(default=0.1, ge=0)
    block_weight: float | None = Field(default=None, ge=0, description="by default 0.1, or 0 with a single block")
    logit_share: float = Field(default=0.5, ge=0, le=1, description="the teacher's share of the target")
    online_teacher_layers: int | None = Field(default=None, ge=1, description="train a teacher this deep alongside")

    @property
    def block_count(self) -> int:
        return self.blocks or self.layers

    @property
    def supervision_weight(self) -> float:
        return self.block_weight if self.block_weight is not None else 0.1 * (self.block_count > 1)

    @model_validator(mode="after")
    def _terms_can_be_computed(self) -> Self:
        if self.block_count > self.layers:
            raise ValueError(f"{self.layers} layers cannot be cut into {self.blocks} blocks")
        if self.block_weight and self.block_count == 1:
            raise ValueError("block_weight supervises every block but the last, so it needs two blocks or more")
        return self
