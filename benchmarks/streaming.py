"""Train and test `generator` on streamed FORGE files: generated ones up to 250M items, and real ones beside `load`.

The part `large` needs 60 GB of disk.
"""

import argparse
import shutil
from pathlib import Path

import generated_data
import numpy as np
import polars as pl
from harness import (
    RUNS,
    Measurement,
    Verdicts,
    call_in_subprocess,
    find_data,
    find_log,
    make_empty_folder,
    measure_recsmith,
)

FOLDER = RUNS / "streaming"
HISTORY = 20
PROMPTS_A_FILE = 250_000
TEST_PROMPTS = 500
RUN = 20
"""A generated user stays among this many items, which share a first code."""
BUDGET = 120
GENERATOR = ("--models", "generator", "--set", "item_features=false")
REAL_DATA = "amazon14-beauty"


def make_prompts(count: int, seed: int, answers: str) -> pl.DataFrame:
    """Draw prompts about the first million items of the generated table. `answers` is `sid` or `id`."""
    codes = generated_data.draw_codes(0, generated_data.ROWS_PER_FILE)
    tokens = [pl.Series(level + depth * generated_data.CODES_PER_LEVEL) for depth, level in enumerate(codes)]
    names = pl.select(sid=pl.format("C{}C{}C{}", *tokens), id=generated_data.make_ids(range(codes.shape[1])))
    names = names[np.argsort(codes[0], kind="stable")]
    random = np.random.default_rng(seed)
    runs = len(names) // RUN
    popular = np.random.default_rng(0).permutation(runs)[(runs ** random.random(count)).astype(np.int64) - 1]
    items = RUN * popular[:, None] + random.integers(RUN, size=(count, HISTORY + 1))
    histories = names["sid"].gather(items[:, :-1].ravel()).reshape((count, HISTORY)).arr.join("")
    return pl.select(system=pl.lit("Recommend."), user="History: " + histories, answer=names[answers][items[:, -1]])


def write_prompts(folder: Path, count: int) -> None:
    """Write the training prompts as a folder of CSV files, and a test file beside it."""
    folder.mkdir()
    for number, start in enumerate(range(0, count, PROMPTS_A_FILE)):
        make_prompts(min(PROMPTS_A_FILE, count - start), number + 1, "sid").write_csv(folder / f"part-{number}.csv")
    make_prompts(TEST_PROMPTS, 0, "id").write_csv(folder.with_name("test.csv"))


def train(prompts: int, label: str) -> Measurement:
    """Run the command on some prompts, and print what it cost."""
    log = FOLDER / f"prompts-{prompts}"
    if not log.exists():
        call_in_subprocess(write_prompts, log, prompts)
    files = ["--sids", FOLDER / "table", "--test", FOLDER / "test.csv", "--scratch", FOLDER, "--out", FOLDER / "run"]
    settings = ["--set", f"time_budget={BUDGET}", "--set", "beam_widths=300,600,1200"]
    run = measure_recsmith("run", log, *files, *GENERATOR, *settings, "--protocols", "forge", "--test-users", 200)
    shutil.rmtree(FOLDER / "run")
    (row,) = run.output["results"]
    print(
        f"{label}: {run.output['data']['items']:,} items, {prompts:,} prompts, {run.seconds:.0f} s, "
        f"{run.peak_gigabytes:.2f} GB; {row['training']['steps']} updates in {row['train_seconds']:.0f} s; "
        f"{row['queries'] / row['inference_seconds']:.1f} users a second, beam {row['beam_width']}, {row['metrics']}",
        flush=True,
    )
    return run


def check_small(verdicts: Verdicts) -> None:
    """Use a table of 20M rows, with more and more prompts."""
    call_in_subprocess(generated_data.write_sid_table, FOLDER / "table", 20_000_000)
    first = train(100_000, "With the index to build")
    verdicts.check_at_most("20M items and 100,000 prompts, GB", first.peak_gigabytes, 2)
    few, many = (train(prompts, "With the index built") for prompts in (200_000, 2_000_000))
    verdicts.check_at_most("memory with ten times the prompts", many.peak_gigabytes / few.peak_gigabytes, 1.1)


def check_large(verdicts: Verdicts) -> None:
    """Use a table of 250M rows, with 10M prompts."""
    call_in_subprocess(generated_data.write_sid_table, FOLDER / "table", 250_000_000)
    run = train(10_000_000, "With the index to build")
    verdicts.check_at_most("250M items and 10M prompts, GB", run.peak_gigabytes, 12)
    verdicts.check_at_most("training over its budget", run.output["results"][0]["train_seconds"] / BUDGET, 1.1)


def compare_accuracy(_: Verdicts) -> None:
    """Write real histories as FORGE's sequences, and train on them both streamed and loaded."""
    events = pl.read_csv(find_log(REAL_DATA), infer_schema=False)
    items = events.group_by("user_id", maintain_order=True).agg("item_id")["item_id"].list.reverse()
    for name, later in (("test", 0), ("train", 1)):
        rows = {"user_history": items.list.slice(later + 1).list.join(";"), "target_item": items.list.get(later)}
        pl.DataFrame(rows).write_csv(FOLDER / f"{name}.csv")
    files = [FOLDER / "train.csv", "--test", FOLDER / "test.csv", "--sids", find_data(REAL_DATA) / "letter-sids.csv"]
    for name, flags in {"streamed": ("--shard-rows", 32_768, "--scratch", FOLDER), "loaded": ("--all-items",)}.items():
        run = measure_recsmith("run", *files, *GENERATOR, *flags, "--protocols", "full", "--out", FOLDER / name)
        (row,) = run.output["results"]
        print(f"{name}: {run.seconds:.0f} s, {row['metrics']}, {row['intervals']['NDCG@10']}", flush=True)


PARTS = {"small": check_small, "large": check_large, "accuracy": compare_accuracy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS))
    verdicts = Verdicts()
    for part in parser.parse_args().parts:
        make_empty_folder(FOLDER)
        PARTS[part](verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
