"""Measure what `fit` gains, how well items that arrive later are found, and the memory of many users' lists."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from harness import (
    RUNS,
    Verdicts,
    call_in_subprocess,
    find_items,
    find_log,
    make_empty_folder,
    measure_recsmith,
    print_table,
)

import recsmith
from recsmith.core.hashing import hash_ids
from recsmith.evaluation.statistics import paired_difference

FOLDER = RUNS / "shipping"
DRIFTING = "movietweetings-50k"
WITH_TEXT = "amazon18-scientific"
USER_COUNTS = (100_000, 300_000, 1_000_000)
GENERATED_ITEMS = 2_000
EVENTS_PER_USER = 5


def score_lists(model: recsmith.Recommender, histories: pl.DataFrame, truth: pl.DataFrame) -> recsmith.Evaluation:
    """Judge a model's top ten for the users of the truth. Each model has a catalogue of its own, so ids are used."""
    own_users = histories.filter(pl.col("user_id").is_in(truth["user_id"].implode()))
    recsmith.write_recommendations(model, own_users, FOLDER / "lists.parquet", overwrite=True)
    return recsmith.score(FOLDER / "lists.parquet", truth.select("user_id", "item_id"), k=[10])


def measure_fit(verdicts: Verdicts) -> None:
    """Run on the first nine tenths of a log, fit on them all, and test both models on the last tenth."""
    log = pl.read_csv(find_log(DRIFTING), schema_overrides={"user_id": pl.String, "item_id": pl.String})
    is_known = pl.col("timestamp") < log["timestamp"].quantile(0.9)
    past = log.filter(is_known)
    truth = log.filter(~is_known, pl.col("user_id").is_in(past["user_id"].implode()))
    data = recsmith.load(past, split="time")
    models = ["popularity", "trending", "transitions", "sasrec", "hybrid"]
    run = recsmith.run(data, models, protocols="full", out=FOLDER / "run")
    rows = []
    for name in models:
        stopped = recsmith.load_model(FOLDER / "run/models" / name)
        fitted = recsmith.fit(FOLDER / "run/models" / name, data, FOLDER / name)
        before, after = (score_lists(model, past, truth).per_query("NDCG@10") for model in (stopped, fitted))
        gain = paired_difference(after, before)
        rows.append(
            [
                f"`{name}`",
                f"{before.mean():.4f}",
                f"{after.mean():.4f}",
                f"{gain.mean:+.4f} ({gain.low:+.4f} to {gain.high:+.4f})",
            ]
        )
        if name == run["chosen"]:
            verdicts.check(f"fit beats the run's own {name}, which was chosen, on {len(after):,} users", gain.low > 0)
    print_table(["Model", "The run's model", "After `fit`", "Gain"], rows)


def measure_arrivals(_: Verdicts) -> None:
    """Train without a tenth of the items, and give them to the trained models with the item table."""
    log = pl.read_csv(find_log(WITH_TEXT), infer_schema=False)
    log = log.with_columns(
        is_new=hash_ids(log["item_id"]) % np.uint64(10) == 0, is_last=pl.col("user_id").is_last_distinct()
    )
    past = log.filter(~pl.col("is_last"), ~pl.col("is_new")).select("user_id", "item_id")
    truth = log.filter("is_last", pl.col("user_id").is_in(past["user_id"].implode()))
    split = recsmith.load(past, find_items(WITH_TEXT)).leave_one_out()
    base = recsmith.SASRecContent().fit(split, "full", workspace=RUNS / "encoded")
    rows = []
    for model in (recsmith.ContentKNN().fit(split, "full"), base, recsmith.Hybrid().fit(split, "full", base=base)):
        extended = recsmith.with_new_items(model, find_items(WITH_TEXT))
        new, others = truth.filter("is_new"), truth.filter(~pl.col("is_new"))
        tests = [(extended, new), (extended, others), (model, others)]
        rows.append(
            [f"`{model.kind}`", *(f"{score_lists(each, past, part).metrics['HR@10']:.3f}" for each, part in tests)]
        )
    print(f"{len(new):,} users have a new target, and {len(others):,} another.")
    print_table(["Model", "New items", "Others", "Others, with no new item given"], rows)


def write_generated_log(path: Path, users: int) -> None:
    """Write a log of uniform events, in which each user's rows lie all over the file."""
    random = np.random.default_rng(0)
    events = users * EVENTS_PER_USER
    columns = {"user_id": random.permutation(events) % users, "item_id": random.integers(GENERATED_ITEMS, size=events)}
    pl.DataFrame(columns | {"timestamp": 1_700_000_000 + np.arange(events)}).write_csv(path)


def measure_many_users(verdicts: Verdicts) -> None:
    """Write lists for more and more generated users."""
    log = FOLDER / "generated.csv"
    call_in_subprocess(write_generated_log, log, 5_000)
    small = ["--set", "max_epochs=1", "--set", "dim=32", "--protocols", "full"]
    measure_recsmith("run", log, "--models", "sasrec", *small, "--out", FOLDER / "generated")
    peaks = []
    for users in USER_COUNTS:
        call_in_subprocess(write_generated_log, log, users)
        out = ["--out", FOLDER / "lists.parquet", "--overwrite"]
        written = measure_recsmith("recommend", FOLDER / "generated/models/sasrec", "--histories", log, *out)
        print(
            f"{written.output['queries']:,} users: {written.seconds:.0f} s, {written.peak_gigabytes:.2f} GB", flush=True
        )
        peaks.append(written.peak_gigabytes)
    verdicts.check_at_most("peak memory of the most users over that of the fewest", peaks[-1] / peaks[0], 1.2)


PARTS = {"users": measure_many_users, "fit": measure_fit, "arrivals": measure_arrivals}
"""The first measures memory, and a command starts with the peak of this process."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS))
    options = parser.parse_args()

    make_empty_folder(FOLDER)
    verdicts = Verdicts()
    for name, measure in PARTS.items():
        if name in options.parts:
            measure(verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
