"""Accuracy on Amazon Beauty with default settings, and the whole command's time against one epoch of RecTools."""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

from harness import ROOT, RUNS, Verdicts, data_folder, log_and_items, recsmith, timed

TARGETS = {"sasrec": 0.055, "sasrec-content": 0.060}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rectools-python", type=Path, default=ROOT / ".venv-rectools/bin/python")
peer_python = parser.parse_args().rectools_python
if not peer_python.exists():
    sys.exit(f"{peer_python} does not exist. benchmarks/README.md says how to install RecTools.")

shutil.rmtree(RUNS / "beauty", ignore_errors=True)
verdicts = Verdicts()
seconds = {}
for model, target in TARGETS.items():
    runs = []
    for seed in range(3):
        flags = ["--models", model, "--protocols", "full", "--seed", seed, "--out", RUNS / f"beauty/{model}-{seed}"]
        runs.append(recsmith("run", *log_and_items("amazon14-beauty"), *flags))
        metrics = runs[-1].output["results"][0]["metrics"]
        figures = f"NDCG@10 {metrics['NDCG@10']:.4f}, HR@10 {metrics['HR@10']:.4f}"
        print(f"{model}, seed {seed}: {figures}, {runs[-1].seconds:.0f} s")
    mean = statistics.mean(run.output["results"][0]["metrics"]["NDCG@10"] for run in runs)
    verdicts.at_least(f"{model}, mean NDCG@10", mean, target)
    seconds[model] = max(run.seconds for run in runs)

peer = timed(
    peer_python, ROOT / "benchmarks/rectools_epoch.py", data_folder("amazon14-beauty") / "interactions.csv"
).output
verdicts.at_most(
    f"slowest sasrec command against one epoch of RecTools {peer['version']}, seconds",
    seconds["sasrec"],
    peer["seconds"],
)
sys.exit(verdicts.missed)
