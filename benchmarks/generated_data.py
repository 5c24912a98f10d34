"""Seeded vectors, SID tables and predictions of any size, written a million rows at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

ROWS_PER_FILE = 1_000_000
LOG_ROWS = 11_000_000
LOG_USERS = 1_200_000
LOG_ITEMS = 377_000
CODES_PER_LEVEL = 8192
ITEMS_PER_QUERY = 1_000


def split_into_files(rows: int) -> Iterator[tuple[int, range]]:
    """Yield the number of each file and the rows that it holds."""
    for number, start in enumerate(range(0, rows, ROWS_PER_FILE)):
        yield number, range(start, min(start + ROWS_PER_FILE, rows))


def make_ids(rows: range) -> pl.Series:
    """Return the item ids `i0`, `i1` and so on of a range of rows."""
    return "i" + pl.int_range(rows.start, rows.stop, eager=True).cast(pl.String)


def write_part(folder: Path, number: int, table: pl.DataFrame) -> None:
    """Write one Parquet file of a table that is a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    table.write_parquet(folder / f"part-{number}.parquet", compression="lz4")


def write_vectors(folder: Path, items: int, variants: int = 1) -> None:
    """Write 64-d vectors of unit length around 1,000 centres.

    Half of the items come in sets of `variants`, which have one vector, as the sizes of a shirt have one title.
    """
    centres = np.random.default_rng(0).standard_normal((1000, 64), np.float32)
    for number, rows in split_into_files(items):
        random = np.random.default_rng(number + 1)
        vectors = centres[random.integers(len(centres), size=len(rows))]
        vectors += 0.5 * random.standard_normal(vectors.shape, np.float32)
        vectors[: len(rows) // 2] = vectors[np.arange(len(rows) // 2) // variants * variants]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        write_part(folder, number, pl.DataFrame({"item_id": make_ids(rows), "embedding": vectors}))


def draw_codes(seed: int, items: int) -> np.ndarray:
    """Draw codes of shape (3, items), skewed towards 0 so that many items collide."""
    skewed = np.random.default_rng(seed).random((3, items), np.float32) ** 3
    return (skewed * CODES_PER_LEVEL).astype(np.int64).clip(max=CODES_PER_LEVEL - 1)


def write_sid_table(folder: Path, items: int) -> None:
    """Write a SID table of shape 3x8192."""
    for number, rows in split_into_files(items):
        columns = {f"code_{level}": codes for level, codes in enumerate(draw_codes(number, len(rows)))}
        write_part(folder, number, pl.DataFrame({"item_id": make_ids(rows)} | columns))


def make_predictions(queries: range, seed: int) -> pl.DataFrame:
    """Return 1,000 scored items for each query. The first is its target, and tends to score high."""
    random = np.random.default_rng(seed)
    shape = (len(queries), ITEMS_PER_QUERY)
    # Positive steps from a random start keep a query's items distinct.
    items = random.integers(10**5, size=(len(queries), 1)) + random.integers(1, 100, size=shape).cumsum(axis=1)
    scores = random.random(shape)
    scores[:, 0] **= 0.02
    return pl.DataFrame(
        {
            "query_id": "q" + pl.Series(np.repeat(queries, ITEMS_PER_QUERY)).cast(pl.String),
            "item_id": "i" + pl.Series(items.ravel()).cast(pl.String),
            "score": scores.ravel(),
        }
    )


def select_truth(predictions: pl.DataFrame) -> pl.DataFrame:
    """Return the target of each query of `make_predictions`."""
    return predictions.gather_every(ITEMS_PER_QUERY).drop("score")


def write_predictions(predictions: Path, truth: Path, rows: int) -> None:
    """Write a folder of predictions and a folder of their targets."""
    for number, file_rows in split_into_files(rows):
        queries = range(file_rows.start // ITEMS_PER_QUERY, file_rows.stop // ITEMS_PER_QUERY)
        table = make_predictions(queries, seed=number)
        write_part(predictions, number, table)
        write_part(truth, number, select_truth(table))


def write_log(path: Path) -> None:
    """Write an unsorted log in which each user keeps to a band of 100 items, and each filter drops a few rows."""
    random = np.random.default_rng(0)
    regular_users = np.arange(LOG_USERS).repeat(6)
    any_users = random.integers(LOG_USERS + 40_000, size=LOG_ROWS - len(regular_users))
    users = random.permutation(np.concatenate([regular_users, any_users]))
    band_starts = users * 7919 % (LOG_ITEMS // 100) * 100
    offsets = (random.random(LOG_ROWS) ** 1.5 * 100).astype(np.int64)
    log = pl.DataFrame(
        {
            "user_id": "A" + pl.Series(users).cast(pl.String).str.zfill(12),
            "item_id": "B" + pl.Series(band_starts + offsets).cast(pl.String).str.zfill(9),
            "rating": np.where(random.random(LOG_ROWS) < 0.01, 2, 5),
            "timestamp": random.integers(15 * 10**8, 16 * 10**8, size=LOG_ROWS),
        }
    )
    log.write_csv(path)
