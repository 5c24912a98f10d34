"""Measure the time and peak memory of whole commands on generated data of industrial size."""

import argparse
import statistics
import time
from collections import Counter
from fractions import Fraction
from unittest import mock

import generated_data
import numpy as np
import polars as pl
from harness import RUNS, Verdicts, call_in_subprocess, make_empty_folder, measure_recsmith

import recsmith

FOLDER = RUNS / "scale"
SID_ROWS = 250_000_000
VECTOR_ROWS = 10_000_000
VARIANTS = 16
CATALOGUE_SIZES = (37_700, 377_000, 1_508_000)
BITS_PER_CODE = 13


def count_usage_plainly() -> dict[str, float]:
    """Count the items on each SID of the generated table in memory, as a reference for `sid inspect`."""
    sids = np.empty(SID_ROWS, np.int64)
    for number, rows in generated_data.split_into_files(SID_ROWS):
        first, second, third = generated_data.draw_codes(number, len(rows))
        sids[rows.start : rows.stop] = first << 2 * BITS_PER_CODE | second << BITS_PER_CODE | third
    sids.sort()

    # Counting one first code at a time spares a second copy of the table.
    boundaries = np.searchsorted(sids, np.arange(1, generated_data.CODES_PER_LEVEL) << 2 * BITS_PER_CODE)
    groups_by_size = Counter()
    for part in np.split(sids, boundaries):
        _, group_sizes = np.unique(part, return_counts=True)
        sizes, groups = np.unique(group_sizes, return_counts=True)
        groups_by_size.update(dict(zip(sizes.tolist(), groups.tolist(), strict=True)))

    differences = 0
    for size, groups in groups_by_size.items():
        differences += groups * sum(abs(size - other) * count for other, count in groups_by_size.items())
    return {
        "gini": float(Fraction(differences, 2 * groups_by_size.total() * SID_ROWS)),
        "distinct_sids": groups_by_size.total(),
        "largest_group": max(groups_by_size),
        "items_sharing_a_sid": SID_ROWS - groups_by_size[1],
    }


def check_inspect(verdicts: Verdicts) -> None:
    """Inspect a table of 250M SIDs, and compare the result with a plain count."""
    call_in_subprocess(generated_data.write_sid_table, FOLDER / "table", SID_ROWS)
    expected = call_in_subprocess(count_usage_plainly)
    run = measure_recsmith("sid", "inspect", FOLDER / "table", "--levels", "3x8192", "--scratch", FOLDER)
    print(expected)
    verdicts.check("the usage statistics equal a plain count", {key: run.output[key] for key in expected} == expected)
    verdicts.check_at_most("inspect 250M, seconds", run.seconds, 120)
    verdicts.check_at_most("inspect 250M, GB", run.peak_gigabytes, 6)


def check_build(verdicts: Verdicts) -> None:
    """Build SIDs for 1M vectors and for 10M, both in shards."""
    vectors = FOLDER / "vectors"
    call_in_subprocess(generated_data.write_vectors, vectors, VECTOR_ROWS)
    build = ["sid", "build", "--levels", "3x8192", "--collisions", "knn:5"]
    small = measure_recsmith(*build, vectors / "part-0.parquet", "--shard-rows", 2**18, "--out", FOLDER / "1M")
    large = measure_recsmith(*build, vectors, "--out", FOLDER / "10M")
    for run in (small, large):
        summary = {key: run.output[key] for key in ("items", "mse", "moved_by_policy", "largest_group")}
        print(f"{summary}: {run.seconds:.0f} s, {run.peak_gigabytes:.2f} GB")
    verdicts.check_at_most("build 10M, minutes", large.seconds / 60, 15)
    verdicts.check_at_most("build 10M, GB", large.peak_gigabytes, 3)
    verdicts.check_at_most("10M against 1M", large.seconds / small.seconds, 10)


def check_collisions(verdicts: Verdicts) -> None:
    """Build SIDs for 10M vectors of which a third must move under a cap, and with no cap."""
    vectors = FOLDER / "vectors"
    call_in_subprocess(generated_data.write_vectors, vectors, VECTOR_ROWS, VARIANTS)
    runs = []
    for policy in ("none", "knn:5"):
        flags = ["--levels", "3x8192", "--collisions", policy, "--out", FOLDER / policy.partition(":")[0]]
        run = measure_recsmith("sid", "build", vectors, *flags)
        print(f"{policy}: {run.output['moved_by_policy']:,} moved, {run.seconds:.0f} s, {run.peak_gigabytes:.2f} GB")
        runs.append(run)
    plain, capped = runs
    verdicts.check_at_least("share of the items that moved", capped.output["moved_by_policy"] / VECTOR_ROWS, 1 / 3)
    verdicts.check_at_most("time under knn:5 over that under none", capped.seconds / plain.seconds, 1.5)
    verdicts.check_at_most("knn:5, GB", capped.peak_gigabytes, 3)


def load_log() -> dict[str, int]:
    """Load, filter and split the log, and return its sizes."""
    data = recsmith.load(FOLDER / "log.csv", min_rating=4, min_interactions=5)
    return {"users": len(data.leave_one_out().test), "items": len(data.catalogue), "rows": len(data.histories.values)}


def time_training_step(catalogue_size: int) -> float:
    """Return the median seconds of an update. The log is always the same, and the other items have no events."""
    from recsmith.training.loop import Trainer  # It imports torch, which would count in every command's peak memory.

    update = Trainer._update
    seconds = []

    def update_and_time(trainer: Trainer) -> None:
        started = time.perf_counter()
        update(trainer)
        seconds.append(time.perf_counter() - started)

    users = np.arange(20_000).repeat(12)
    items = np.random.default_rng(0).integers(min(CATALOGUE_SIZES), size=len(users))
    log = pl.DataFrame({"user_id": users, "item_id": items})
    catalogue = pl.DataFrame({"item_id": np.arange(catalogue_size), "title": "x"})
    split = recsmith.load(log, catalogue, all_items=True).leave_one_out()
    with mock.patch.object(Trainer, "_update", update_and_time):
        recsmith.SASRec(max_epochs=1, validation_users=100, validation_steps=1000).fit(split)
    return statistics.median(seconds)


def check_log(verdicts: Verdicts) -> None:
    """Load a log of 11M rows and train on it, and check that a step's cost does not grow with the catalogue."""
    call_in_subprocess(generated_data.write_log, FOLDER / "log.csv")
    started = time.perf_counter()
    sizes = call_in_subprocess(load_log)
    verdicts.check_at_most(f"load, filter and split {sizes}, seconds", time.perf_counter() - started, 30)

    steps = {size: call_in_subprocess(time_training_step, size) for size in CATALOGUE_SIZES}
    spread = max(steps.values()) / min(steps.values())
    verdicts.check_at_most(f"seconds a step by items, {steps}: most against least", spread, 1.25)

    flags = ["--min-rating", 4, "--min-interactions", 5, "--models", "sasrec", "--protocols", "slmrec"]
    run = measure_recsmith("run", FOLDER / "log.csv", *flags, "--set", "max_epochs=1", "--out", FOLDER / "run")
    row = run.output["results"][0]
    summary = {key: row[key] for key in ("queries", "metrics", "train_seconds", "inference_seconds")}
    print(f"{summary}: {run.seconds:.0f} s")
    verdicts.check_at_most("one epoch and every user's evaluation, GB", run.peak_gigabytes, 6)


PARTS = {"inspect": check_inspect, "build": check_build, "collisions": check_collisions, "log": check_log}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts
    if not PARTS.keys() >= set(parts):
        parser.error(f"The parts are {', '.join(PARTS)}.")
    verdicts = Verdicts()
    for part in parts:
        make_empty_folder(FOLDER)
        PARTS[part](verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
