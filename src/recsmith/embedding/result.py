"""What `embed` returns. It imports no torch, so that reports can use it."""

from typing import Literal

from typing_extensions import TypedDict

from recsmith.core.training_summary import LoopSummary


class ModalitySummary(TypedDict):
    """One source of what is known about the items, such as their text."""

    items: int
    """How many items have it."""
    width: int
    """How many values it gives each of them."""


class FusionTraining(LoopSummary):
    """How the training of a fusion on co-occurring items went."""

    pairs: int
    """How many pairs it was trained on."""
    validation_pairs: int
    """How many pairs it was validated on."""
    k: int
    """How many nearest neighbours the hitrates look at."""
    hitrate_before: float
    """The validation hitrate of the untrained fusion."""
    hitrate_after: float
    """The best validation hitrate during training."""
    used: bool
    """Whether training raised the hitrate. If it did not, the untrained fusion made the vectors."""


class EmbedResult(TypedDict):
    """What `embed` wrote, and what went into it."""

    out: str
    """The Parquet file of vectors."""
    fusion: str
    """The folder of the fusion that made them."""
    items: int
    """How many items got a vector."""
    dim: int
    """How many values a vector has."""
    modalities: dict[str, ModalitySummary]
    """By name: `vectors 1`, `vectors 2` and so on for ready-made vectors, then `side`, `text` and `image`."""
    side_fields: dict[str, Literal["labels", "amount"]]
    """How each side field was read."""
    items_without_content: int
    """How many items have nothing to embed. They share one vector."""
    training: FusionTraining | None
    """None unless a log or pairs were given."""
