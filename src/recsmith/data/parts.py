"""A split that comes with the data: in a column, or as one file for each part."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, Ragged
from recsmith.core.dataset import GivenSplit
from recsmith.core.hashing import derive_seed, hash_ids
from recsmith.core.progress import logger

TRAIN, CONTEXT, VALIDATION, TEST, LATER = range(5)
"""Context is the history of a held-out row: a model reads it, and never trains on it."""
PART_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION),
    "history": CONTEXT,
    "test": TEST,
    "later": LATER,
}
_FEWEST_TO_VALIDATE = 1_000


def sibling_parts(path: Path) -> dict[int, Path]:
    """RecBole's and Amazon 2023's layout: NAME.train.EXT beside NAME.valid.EXT and NAME.test.EXT, or their folder."""
    trains = sorted(path.glob("*.train.*")) if path.is_dir() else [path]
    if len(trains) != 1 or not (match := re.fullmatch(r"(.+)\.train\.(.+)", trains[0].name)):
        return {}
    names = {TRAIN: "train", VALIDATION: "valid", TEST: "test"}
    files = {part: trains[0].with_name(f"{match[1]}.{name}.{match[2]}") for part, name in names.items()}
    return {part: file for part, file in files.items() if file.is_file()} if files[TEST].is_file() else {}


def given_split(users: pl.Series, histories: Ragged, parts: Ints) -> GivenSplit:
    """`parts` runs beside the events, and ascends within each user. With no validation part, one is held out."""
    rows = histories.rows
    training, validation, test = (
        np.bincount(rows[parts < part], minlength=len(users)) for part in (CONTEXT, VALIDATION, TEST)
    )
    if (validation == test).all():
        able = np.flatnonzero((training >= 3) & (training == test))
        draws = hash_ids(users[able], derive_seed("validation"))
        chosen = able[np.argsort(draws)[: max(len(able) // 10, _FEWEST_TO_VALIDATE)]]
        training[chosen] -= 1
        validation[chosen] -= 1
        logger.info("With no validation part, the last training event of %s users serves as one.", f"{len(chosen):,}")
    return GivenSplit(training, validation, test)
