"""Kill each sharded command at random moments until it finishes, and compare its result with an unbroken run's."""

import random
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
from harness import RECSMITH, RUNS, Verdicts, make_empty_folder, measure_recsmith

import recsmith

FOLDER = RUNS / "interruptions"
SCRATCH = FOLDER / "scratch"
ROWS = 30_000
SHARD_FLAGS = ["--shard-rows", 1000, "--scratch", SCRATCH]
MAX_KILLS = 8
MAX_ATTEMPTS = 20


def write_inputs() -> None:
    """Write generated vectors and predictions."""
    draws = np.random.default_rng(0)
    vectors = pl.DataFrame({"item_id": np.arange(ROWS), "embedding": draws.standard_normal((ROWS, 16), np.float32)})
    vectors.write_parquet(FOLDER / "all.parquet")
    vectors.head(ROWS // 2).write_parquet(FOLDER / "half.parquet")
    predictions = pl.DataFrame(draws.integers([500, 200, 50], size=(ROWS, 3)), ["query_id", "item_id", "score"])
    predictions.write_parquet(FOLDER / "predictions.parquet")
    predictions.head(900).write_csv(FOLDER / "truth.csv")


def fingerprint(output: Path) -> object:
    """Return a hash of a bundle's SID table, or of a file of vectors."""
    if output.is_dir():
        return recsmith.SidBundle.load(output).table.fingerprint
    return pl.read_parquet(output).hash_rows().sum()


def is_finished(output: Path) -> bool:
    """Tell whether a command has written its output and deleted its shards."""
    return output.exists() and not any(SCRATCH.glob("*.work"))


def run_and_kill(arguments: list[object], unbroken_seconds: float, moments: random.Random) -> bool:
    """Start a command and send it SIGKILL part of the way through. Return False if it finished first."""
    timeout = moments.uniform(0.2, 0.7) * unbroken_seconds
    try:
        subprocess.run([*RECSMITH, *map(str, arguments)], capture_output=True, timeout=timeout, check=True)
    except subprocess.TimeoutExpired:
        return True
    return False


def check_written_result(name: str, command: list[object], moments: random.Random, verdicts: Verdicts) -> None:
    """Check that a command's output is absent or right after each kill, and right at the end."""
    unbroken_output = FOLDER / f"unbroken-{name}"
    output = FOLDER / f"interrupted-{name}"
    unbroken = measure_recsmith(*command, *SHARD_FLAGS, "--out", unbroken_output)
    arguments = [*command, *SHARD_FLAGS, "--out", output]
    fingerprints = set()
    kills = 0
    while kills < MAX_KILLS and not is_finished(output):
        if run_and_kill(arguments, unbroken.seconds, moments):
            kills += 1
        if output.exists():
            fingerprints.add(fingerprint(output))
    if not is_finished(output):
        measure_recsmith(*arguments)
    fingerprints.add(fingerprint(output))
    verdicts.check_at_least(f"{name}: kills", kills, 1)
    verdicts.check(f"{name}: the output equals the unbroken one", fingerprints == {fingerprint(unbroken_output)})


def check_printed_result(name: str, command: list[object], moments: random.Random, verdicts: Verdicts) -> None:
    """Check that a command which writes no file prints the unbroken result after three kills."""
    arguments = [*command, *SHARD_FLAGS]
    unbroken = measure_recsmith(*arguments)
    kills = 0
    for _ in range(MAX_ATTEMPTS):
        if run_and_kill(arguments, unbroken.seconds, moments):
            kills += 1
        if kills == 3:
            break
    verdicts.check_at_least(f"{name}: kills", kills, 1)
    is_equal = measure_recsmith(*arguments).output == unbroken.output
    verdicts.check(f"{name}: the result equals the unbroken one", is_equal)


def main() -> None:
    make_empty_folder(FOLDER)
    write_inputs()
    moments = random.Random(0)
    verdicts = Verdicts()
    writing = {
        "build": ["sid", "build", FOLDER / "half.parquet", "--levels", "2x64", "--collisions", "knn:5"],
        "append": ["sid", "append", FOLDER / "unbroken-build", FOLDER / "all.parquet", "--no-refit"],
        "embed.parquet": ["embed", FOLDER / "all.parquet"],
    }
    printing = {
        "inspect": ["sid", "inspect", FOLDER / "unbroken-append"],
        "score": ["score", FOLDER / "predictions.parquet", "--truth", FOLDER / "truth.csv"],
    }
    for name, command in writing.items():
        check_written_result(name, command, moments, verdicts)
    for name, command in printing.items():
        check_printed_result(name, command, moments, verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
