"""The settings that every trained model shares."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from recsmith.core.arrays import Ragged
from recsmith.core.settings import Precision, Settings

MaxValidationUsers = Annotated[int, Field(ge=1, description="A validation set with more users than this is sampled.")]


def _richness(histories: Ragged) -> float:
    """0 where the mean history has ten events or fewer, rising to 1 at a hundred."""
    return min(max(math.log10(histories.lengths[histories.lengths > 0].mean() / 10), 0.0), 1.0)


class ModelSettings(Settings):
    seed: int = Field(default=0, ge=0)

    def suited_to(self, histories: Ragged) -> dict[str, Any]:
        """Defaults that follow from the training histories. They never replace a setting that was given."""
        return {}


class LoopSettings(ModelSettings):
    accumulation: int = Field(default=1, ge=1, description="batches in an update")
    learning_rate: float = Field(default=3e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    averaging_epochs: float = Field(default=2.0, ge=0, description="span of the moving average of the weights")
    max_epochs: int = Field(default=200, ge=1)
    patience: int = Field(default=3, ge=1, description="validations in a row with no gain before training stops")
    validation_steps: int = Field(default=60, ge=1, description="the fewest updates between validations")
    time_budget: float | None = Field(default=None, gt=0, description="seconds of training")
    precision: Precision = "auto"


class TrainingSettings(LoopSettings):
    max_length: int = Field(default=50, ge=1, le=4096, description="the most recent events that the model reads")
    lookahead: int = Field(default=2, ge=1, le=16, description="how many of the following events are targets")
    lookahead_decay: float = Field(default=0.3, gt=0, le=1, description="each one's weight, relative to the one before")
    batch_events: int = Field(default=2048, ge=1, description="events in a batch")
    validation_users: int = Field(default=25_000, ge=1, description="a larger validation set is sampled")
    output_dropout: float = Field(default=0.3, ge=0, lt=1, description="on the state that scores items")


class EncoderShape(TrainingSettings):
    dim: int = Field(default=128, ge=1, le=8192, description="width of item vectors and states")
    input_dropout: float = Field(default=0.6, ge=0, lt=1)
    dropout: float = Field(default=0.5, ge=0, lt=1, description="inside the encoder")

    def suited_to(self, histories: Ragged) -> dict[str, Any]:
        """Long histories get less dropout: the defaults above are for short ones."""
        fields = type(self).model_fields
        richness = _richness(histories)
        rates = ("input_dropout", "dropout", "output_dropout")
        return {name: round(fields[name].default * (1 - 0.55 * richness), 2) for name in rates}


class StackShape(EncoderShape):
    layers: int = Field(default=1, ge=1, le=64)

    def suited_to(self, histories: Ragged) -> dict[str, Any]:
        """Long histories also get one more layer."""
        layers = type(self).model_fields["layers"].default + (_richness(histories) > 0.3)
        return super().suited_to(histories) | {"layers": layers}


class TransformerShape(StackShape):
    heads: int = Field(default=2, ge=1)

    @model_validator(mode="after")
    def _heads_divide_dim(self) -> Self:
        if self.dim % self.heads:
            raise ValueError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")
        return self
