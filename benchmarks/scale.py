"""Generated data of industrial size: time and peak memory of whole commands. Name the parts to run, or none for all."""

import json
import shutil
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
from harness import RUNS, Verdicts, recsmith, timed

FOLDER = RUNS / "scale"
MILLION = 1_000_000
verdicts = Verdicts()


def shards(name: str, parts: Iterator[pl.DataFrame]) -> Path:
    (FOLDER / name).mkdir(parents=True)
    for number, part in enumerate(parts):
        part.write_parquet(FOLDER / name / f"part-{number}.parquet", compression="lz4")
    return FOLDER / name


def ids(part: int) -> pl.Series:
    return "i" + pl.int_range(part * MILLION, (part + 1) * MILLION, eager=True).cast(pl.String)


def codes(part: int) -> np.ndarray:
    """Skewed, so that millions of items collide."""
    return (np.random.default_rng(part).random((3, MILLION), np.float32) ** 3 * 8192).astype(np.int64).clip(max=8191)


def write_table() -> dict[str, float]:
    """Also counts the table plainly, in memory."""
    keys = np.empty((250, MILLION), np.int64)

    def parts() -> Iterator[pl.DataFrame]:
        for part in range(len(keys)):
            drawn = codes(part)
            keys[part] = drawn[0] << 26 | drawn[1] << 13 | drawn[2]
            yield pl.DataFrame({"item_id": ids(part)} | {f"code_{level}": each for level, each in enumerate(drawn)})

    shards("table", parts())
    keys = keys.ravel()
    sizes = Counter()
    keys.sort()
    for part in np.split(keys, np.searchsorted(keys, np.arange(1, 8192) << 26)):
        sizes.update(dict(enumerate(np.bincount(np.unique(part, return_counts=True)[1]).tolist())))
    sizes, groups = +sizes, sizes.total()
    gaps = sum(abs(one - other) * sizes[one] * sizes[other] for one in sizes for other in sizes)
    gini = float(Fraction(gaps, 2 * groups * len(keys)))
    return {
        "gini": gini,
        "distinct_sids": groups,
        "largest_group": max(sizes),
        "items_sharing_a_sid": len(keys) - sizes[1],
    }


def inspect() -> None:
    expected = timed(sys.executable, __file__, "write_table").output
    run = recsmith("sid", "inspect", FOLDER / "table", "--levels", "3x8192", "--scratch", FOLDER)
    print(expected)
    verdicts.at_most("figures that differ from a plain count", sum(run.output[k] != v for k, v in expected.items()), 0)
    verdicts.at_most("inspect 250M, seconds", run.seconds, 120)
    verdicts.at_most("inspect 250M, GB", run.peak_gigabytes, 6)


def write_vectors() -> None:
    centres = np.random.default_rng(0).standard_normal((1000, 64), np.float32)
    for part in range(10):
        random = np.random.default_rng(part + 1)
        vectors = centres[random.integers(1000, size=MILLION)] + 0.5 * random.standard_normal((MILLION, 64), np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        shards(f"vectors/{part}", iter([pl.DataFrame({"item_id": ids(part), "embedding": vectors})]))


def build() -> None:
    timed(sys.executable, __file__, "write_vectors")
    flags = "--levels", "3x8192", "--collisions", "knn:5", "--shard-rows", 1 << 18
    small = recsmith("sid", "build", FOLDER / "vectors/0", *flags, "--out", FOLDER / "1M")
    large = recsmith("sid", "build", FOLDER / "vectors", *flags[:4], "--out", FOLDER / "10M")
    for run in (small, large):
        figures = {key: run.output[key] for key in ("items", "mse", "moved_by_policy", "largest_group")}
        print(f"{figures}: {run.seconds:.0f} s, {run.peak_gigabytes:.2f} GB")
    verdicts.at_most("build 10M, minutes", large.seconds / 60, 15)
    verdicts.at_most("build 10M, GB", large.peak_gigabytes, 3)
    verdicts.at_most("10M against 1M", large.seconds / small.seconds, 10)


def write_log() -> None:
    """Unsorted. Users keep to a band of the catalogue, and a few rows fall to each filter."""
    random = np.random.default_rng(0)
    users = 1_200_000
    items = 377_000
    rows = 11 * MILLION
    user = random.permutation(
        np.concatenate([np.arange(users).repeat(6), random.integers(users + 40_000, size=rows - 6 * users)])
    )
    item = (user * 7919 % (items // 100) * 100 + (random.random(rows) ** 1.5 * 100).astype(np.int64)) % items
    rating = np.where(random.random(rows) < 0.01, 2, 5)
    moment = random.integers(15 * 10**8, 16 * 10**8, size=rows)
    log = pl.DataFrame({"user_id": user, "item_id": item, "rating": rating, "timestamp": moment})
    FOLDER.mkdir(parents=True, exist_ok=True)
    spelled = log.with_columns(
        user_id="A" + pl.col("user_id").cast(str).str.zfill(12), item_id="B" + pl.col("item_id").cast(str).str.zfill(9)
    )
    spelled.write_csv(FOLDER / "log.csv")


def load_log() -> dict[str, int]:
    import recsmith as library

    data = library.load(FOLDER / "log.csv", min_rating=4, min_interactions=5)
    return {"users": len(data.leave_one_out().test), "items": len(data.catalogue), "rows": len(data.histories.values)}


def step_seconds() -> dict[int, float]:
    """The median update, with the same histories in catalogues that differ only in items that nobody has."""
    import recsmith as library
    from recsmith.training.loop import Trainer

    random = np.random.default_rng(0)
    update = Trainer._update
    medians = {}
    log = pl.DataFrame({"user_id": np.arange(20_000).repeat(12), "item_id": random.integers(37_700, size=240_000)})
    for items in (37_700, 377_000, 1_508_000):
        times = []

        def timed_update(trainer: Trainer, times: list[float] = times) -> None:
            started = time.perf_counter()
            update(trainer)
            times.append(time.perf_counter() - started)

        Trainer._update = timed_update
        data = library.load(log, pl.DataFrame({"item_id": np.arange(items), "title": "x"}), all_items=True)
        library.SASRec(max_epochs=1, validation_users=100, validation_steps=1000).fit(data.leave_one_out())
        medians[items] = statistics.median(times)
    return medians


def log() -> None:
    timed(sys.executable, __file__, "write_log")
    loaded = timed(sys.executable, __file__, "load_log")
    verdicts.at_most(f"load, filter and split {loaded.output}, seconds", loaded.seconds, 30)
    steps = timed(sys.executable, __file__, "step_seconds").output
    verdicts.at_most(
        f"seconds a step by items, {steps}: most against least", max(steps.values()) / min(steps.values()), 1.25
    )
    flags = "--min-rating", 4, "--min-interactions", 5, "--models", "sasrec", "--protocols", "slmrec"
    run = recsmith("run", FOLDER / "log.csv", *flags, "--set", "max_epochs=1", "--out", FOLDER / "run")
    (row,) = run.output["results"]
    print(
        {key: row[key] for key in ("queries", "metrics", "train_seconds", "inference_seconds")}, f"{run.seconds:.0f} s"
    )
    verdicts.at_most("one epoch and every user's evaluation, GB", run.peak_gigabytes, 6)


HELPERS = {each.__name__: each for each in (write_table, write_vectors, write_log, load_log, step_seconds)}
PARTS = {each.__name__: each for each in (inspect, build, log)}
if sys.argv[1:] and sys.argv[1] in HELPERS:  # in a process of its own, whose memory no later command inherits
    print(json.dumps(HELPERS[sys.argv[1]]()))
else:
    for name in sys.argv[1:] or PARTS:
        shutil.rmtree(FOLDER, ignore_errors=True)
        PARTS[name]()
    sys.exit(verdicts.missed)
