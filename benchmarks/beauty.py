"""Measure SASRec's accuracy on Amazon Beauty, and time its whole command against one epoch of RecTools."""

import argparse
import statistics
import sys
from pathlib import Path

from harness import (
    ROOT,
    RUNS,
    Measurement,
    Verdicts,
    find_log,
    make_data_arguments,
    make_empty_folder,
    measure,
    measure_recsmith,
)

DATA = "amazon14-beauty"
FOLDER = RUNS / "beauty"
NDCG_TARGETS = {"sasrec": 0.055, "sasrec-content": 0.060}


def train(model: str, seed: int) -> Measurement:
    """Run one model with its default settings, and print its test metrics."""
    flags = ["--models", model, "--protocols", "full", "--seed", seed, "--out", FOLDER / f"{model}-{seed}"]
    run = measure_recsmith("run", *make_data_arguments(DATA), *flags)
    metrics = run.output["results"][0]["metrics"]
    print(f"{model}, seed {seed}: NDCG@10 {metrics['NDCG@10']:.4f}, HR@10 {metrics['HR@10']:.4f}, {run.seconds:.0f} s")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rectools-python", type=Path, default=ROOT / ".venv-rectools/bin/python")
    rectools_python = parser.parse_args().rectools_python
    if not rectools_python.exists():
        sys.exit(f"{rectools_python} does not exist. benchmarks/README.md says how to install RecTools.")

    make_empty_folder(FOLDER)
    verdicts = Verdicts()
    slowest_seconds = {}
    for model, target in NDCG_TARGETS.items():
        runs = [train(model, seed) for seed in range(3)]
        mean = statistics.mean(run.output["results"][0]["metrics"]["NDCG@10"] for run in runs)
        verdicts.check_at_least(f"{model}, mean NDCG@10", mean, target)
        slowest_seconds[model] = max(run.seconds for run in runs)

    epoch = measure(rectools_python, ROOT / "benchmarks/rectools_epoch.py", find_log(DATA)).output
    what = f"slowest sasrec command against one epoch of RecTools {epoch['version']}, seconds"
    verdicts.check_at_most(what, slowest_seconds["sasrec"], epoch["seconds"])
    verdicts.exit()


if __name__ == "__main__":
    main()
