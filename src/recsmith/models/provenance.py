"""What a model's record says of the events that it learned from, and the checks of a warm start and a refit."""

from collections.abc import Collection
from dataclasses import replace

from recsmith.core.arrays import NO_ITEM
from recsmith.core.catalogue import Catalogue, find_indices
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.recommender import Signal
from recsmith.core.split import Split, count_held_out, sample_training_events
from recsmith.models.records import FitRecord


def note_data(record: FitRecord, split: Split, key: str, base: FitRecord | None) -> None:
    """Write into a new model's record what it was trained on, and what its base cost."""
    record.trained_on = split.training
    record.key = key
    record.last_time = None if split.train_times is None else int(split.train_times.max())
    record.events = ""
    if split.users is not None and record.training is not None:
        record.events = sample_training_events(split, split.users)
    record.base_train_seconds = 0.0 if base is None else base.train_seconds + base.base_train_seconds


def record_refit(record: FitRecord, selected: FitRecord, seconds: float) -> FitRecord:
    """Give the record of a refit the validation and the training time of the model that it repeats."""
    return replace(
        record,
        train_seconds=record.train_seconds + seconds + (0.0 if selected.refit_of else selected.train_seconds),
        selected_by=selected.selected_by,
        validation_score=selected.validation_score,
        validation_users=selected.validation_users,
        recipe=selected.recipe if selected.refit_of else fingerprint("refit", selected.recipe),
        refit_of=selected.refit_of or selected.key,
    )


def check_inputs(kind: str, reads: Collection[Signal], split: Split) -> None:
    """Refuse to refit a model without something that its scores depend on."""
    catalogue = split.catalogue
    if "text" in reads and catalogue.texts is None:
        raise InputError(f"This {kind} model reads the items' text. Give their table with `items=`.")
    if "vectors" in reads and catalogue.vectors is None and "text" not in reads:
        raise InputError(f"This {kind} model reads item vectors. Give them with `embeddings=`.")
    if "time" in reads and split.train_times is None:
        raise InputError(f"This {kind} model reads times. Name their column with `time_column=`.")
    if "query" in reads and not split.has_searches:
        raise InputError(f"This {kind} model reads searches. Name their column with `query_column=`.")


def check_as_start(record: FitRecord, catalogue: Catalogue, split: Split, owner: str) -> None:
    """Refuse a model as the warm start on a split whose held-out events it may have been trained on."""
    if record.trained_on in (split.follows, split.training):
        return
    if not record.events or split.users is None:
        raise InputError(f"{owner}: the model to start from keeps no record of its events. Train it again.")
    if (find_indices(catalogue.ids, split.catalogue.ids) == NO_ITEM).all():
        raise InputError(
            f"{owner}: the model to start from knows none of these items. Check that ids are spelled alike."
        )
    if count_held_out(record.events, split, split.users):
        raise InputError(
            f"{owner}: the model to start from was trained on events that are held-out here. "
            "Start from a run on an earlier part of the log."
        )
