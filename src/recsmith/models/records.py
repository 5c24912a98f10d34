"""What is stored of a trained model: its state, the record of its training, and its manifest."""

from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, NotRequired, TypeAlias

from pydantic import JsonValue
from typing_extensions import TypedDict, TypeVar

from recsmith.core.training_summary import TrainingSummary

TensorT = TypeVar("TensorT")

Structure: TypeAlias = dict[str, Any]
"""The JSON values that a model needs, besides its settings, to make sense of its tensors. Each kind has its own."""
Details: TypeAlias = dict[str, Any]
"""The JSON values that a kind reports about a trained model, such as what validation chose."""


class ModelState(NamedTuple, Generic[TensorT]):
    """What a model has learned, in the form in which it is stored."""

    structure: Structure
    tensors: dict[str, TensorT]


class BaseRecipe(TypedDict):
    """All that it takes to train a base model again, without its weights."""

    kind: str
    settings: dict[str, JsonValue]
    choices: Structure
    """The part of its structure that validation decided."""
    record: dict[str, Any]
    """Its `FitRecord`, without the sample of events, the learning curve and its own bases."""


@dataclass
class FitRecord:
    """How a model was trained, what that cost, and how well it did on validation.

    Example:
        >>> record = recsmith.ItemKNN().fit(split).record
        >>> record.selected_by
        'validation MRR under slmrec'
    """

    parameters: int = 0
    """How many numbers the model holds."""
    trained_parameters: int = 0
    """How many numbers training updated, including those that are dropped afterwards."""
    training: TrainingSummary | None = None
    """The training loop's summary. A model without one has no weights that a warm start could use."""
    train_seconds: float = 0.0
    """The training time, without downloads and the encoding of text."""
    base_train_seconds: float = 0.0
    """The training time of its base, that model's base, and so on."""
    peak_memory_bytes: int | None = None
    """The most memory that training used. Only a run measures it."""
    selected_by: str | None = None
    """The metric and the protocol of validation, or None if the model had nothing to choose."""
    validation_score: float | None = None
    """That metric's value for the model that was kept."""
    validation_users: int | None = None
    """How many users it was measured on."""
    trained_on: str = ""
    """The fingerprint of the catalogue and the training histories."""
    events: str = field(default="", repr=False)
    """A sample of hashes of its training events, so that a warm start can be checked for leaks."""
    key: str = ""
    """The cache key: a fingerprint of everything that the weights depend on."""
    recipe: str = ""
    """The same without seeds and data: equal for models that are repeats of one another."""
    details: Details = field(default_factory=dict)
    """What is particular to the kind."""
    last_time: int | None = None
    """The time of the last training event, if the log had times."""
    bases: list[BaseRecipe] = field(default_factory=list, repr=False)
    """Its base, that model's base, and so on. A model from version 0.1 lists none."""
    refit_of: str = ""
    """For a refitted model, the cache key of the model that validation chose."""


class StoredRecord(TypedDict):
    """A `FitRecord` as JSON. Only what is read without loading the model is declared."""

    key: str
    refit_of: NotRequired[str]


class ModelManifest(TypedDict):
    """The content of a saved model's `model.json`."""

    kind: str
    settings: dict[str, JsonValue]
    structure: Structure
    catalogue: str
    """The fingerprint of the ids in `items.parquet`."""
    record: StoredRecord
