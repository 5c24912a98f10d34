"""The settings of the training loop and of its batches. Nothing here needs torch.

A setting that several groups declare is an `Annotated` type, so that its limits and description are written once.
"""

from typing import Annotated

from pydantic import Field

from recsmith.core.settings import Precision, Settings

Seed = Annotated[int, Field(ge=0, description="The seed of every random choice in training.")]
MaxLength = Annotated[int, Field(ge=1, le=4096, description="How many of the most recent events the model reads.")]
MaxValidationUsers = Annotated[int, Field(ge=1, description="A validation set with more users than this is sampled.")]
InputDropout = Annotated[float, Field(ge=0, lt=1, description="Dropout on the item vectors that the model reads.")]


class LoopSettings(Settings):
    """How the optimiser updates the weights, and when training stops."""

    seed: Seed = 0
    accumulation: int = Field(default=1, ge=1, description="How many batches make one update.")
    learning_rate: float = Field(default=3e-3, gt=0, description="AdamW's learning rate.")
    weight_decay: float = Field(default=0.01, ge=0, description="AdamW's weight decay.")
    averaging_epochs: float = Field(
        default=2.0, ge=0, description="The span, in epochs, of the moving average of the weights. 0 turns it off."
    )
    max_epochs: int = Field(default=200, ge=1, description="Training stops after this many epochs at the latest.")
    patience: int = Field(default=3, ge=1, description="Training stops after this many validations with no gain.")
    validation_steps: int = Field(default=60, ge=1, description="The fewest updates between two validations.")
    time_budget: float | None = Field(default=None, gt=0, description="The most seconds of training, or None.")
    precision: Precision = Field(
        default="auto", description="The number format: `fp32`, `bf16`, or `auto` for bf16 where the hardware has it."
    )


class TrainingSettings(LoopSettings):
    """The loop's settings, and those of every network that learns from histories."""

    max_length: MaxLength = 50
    lookahead: int = Field(default=2, ge=1, le=16, description="How many of the following events are targets.")
    lookahead_decay: float = Field(
        default=0.3, gt=0, le=1, description="The weight of each such target, relative to the one before it."
    )
    batch_events: int = Field(default=2048, ge=1, description="How many events a batch holds; fewer on a small log.")
    validation_users: MaxValidationUsers = 25_000
    input_dropout: InputDropout = 0.6
    output_dropout: float = Field(default=0.3, ge=0, lt=1, description="Dropout on the hidden state that scores items.")
