"""A split that comes with the data: in a column, or as one file for each part."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, Ragged
from recsmith.core.dataset import GivenSplit
from recsmith.core.errors import InputError, format_values
from recsmith.core.hashing import derive_seed, hash_ids
from recsmith.core.progress import logger
from recsmith.data.options import DataOptions
from recsmith.io.tables.sources import File, Source
from recsmith.io.tables.table import Table

# The parts, numbered in the order in which they follow each other in a history.
TRAIN = 0
CONTEXT = 1
"""The history of a held-out row: a model reads it, and never trains on it."""
VALIDATION = 2
TEST = 3
LATER = 4

_PART_BY_NAME = {
    "train": TRAIN,
    "training": TRAIN,
    "history": CONTEXT,
    "validation": VALIDATION,
    "valid": VALIDATION,
    "val": VALIDATION,
    "dev": VALIDATION,
    "test": TEST,
    "later": LATER,
}
_FILE_NAME_BY_PART = {TRAIN: "train", VALIDATION: "valid", TEST: "test"}
_FEWEST_USERS_TO_VALIDATE = 1_000


def find_part_sources(
    log: Source, validation: Source | None, test: Source | None, options: DataOptions
) -> dict[int, Source]:
    """Return the table of each part: as the user gave them, as they lie side by side, or the log alone."""
    if validation is None and test is None:
        siblings = _find_siblings(log) if isinstance(log, File) else {}
        if not siblings:
            return {TRAIN: log}
        logger.info("Reading the parts of a split: %s.", format_values(file.path.name for file in siblings.values()))
        return dict(siblings)
    if test is None or options.overrides_given_split:
        raise InputError("`validation=` goes with `test=`, and both give the split: they take no other `split=`.")
    if validation is None:
        return {TRAIN: log, TEST: test}
    return {TRAIN: log, VALIDATION: validation, TEST: test}


def _find_siblings(log: File) -> dict[int, File]:
    """Find NAME.train.EXT, NAME.valid.EXT and NAME.test.EXT, as RecBole and Amazon 2023 name them."""
    trains = list(log.path.glob("*.train.*")) if log.path.is_dir() else [log.path]
    if len(trains) != 1:
        return {}
    match = re.fullmatch(r"(?P<name>.+)\.train\.(?P<ending>.+)", trains[0].name)
    if match is None:
        return {}
    files = {}
    for part, word in _FILE_NAME_BY_PART.items():
        path = trains[0].with_name(f"{match['name']}.{word}.{match['ending']}")
        if path.is_file():
            files[part] = replace(log, name=path)
    return files if TRAIN in files and TEST in files else {}


def read_part_column(table: Table, options: DataOptions) -> pl.Series | None:
    """Read the column `split` as parts. It gives None if another split was asked for, or if it means something else."""
    if "part" not in table or options.overrides_given_split:
        return None
    parts = table.texts("part").str.to_lowercase().replace_strict(_PART_BY_NAME, default=None, return_dtype=pl.Int8)
    if options.split != "given" and parts.count() == 0:
        return None
    table.refuse(parts.is_null(), "part", "is not train, validation or test. Repair it, or choose another `split=`.")
    return parts


def build_given_split(users: pl.Series, histories: Ragged, parts: Ints) -> GivenSplit:
    """Find where the parts meet in each history, given each event's part. If none is for validation, hold some out."""
    rows = histories.rows

    def count_before(part: int) -> Ints:
        return np.bincount(rows[parts < part], minlength=len(users))

    training = count_before(CONTEXT)
    validation = count_before(VALIDATION)
    test = count_before(TEST)
    if (validation == test).all():
        eligible = np.flatnonzero((training >= 3) & (training == test))
        draws = hash_ids(users[eligible], derive_seed("validation"))
        count = max(len(eligible) // 10, _FEWEST_USERS_TO_VALIDATE)
        chosen = eligible[np.argsort(draws)[:count]]
        training[chosen] -= 1
        validation[chosen] -= 1
        logger.info("With no validation part, the last training event of %s users serves as one.", f"{len(chosen):,}")
    return GivenSplit(training, validation, test)
