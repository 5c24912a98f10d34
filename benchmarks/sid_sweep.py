"""A sweep of 12 configurations on Amazon Beauty, beside one training of the generator."""

import shutil
import sys

from harness import RUNS, Verdicts, log_and_items, recsmith

from recsmith.report.grid import as_markdown
from recsmith.report.sids import sweep_grids

FOLDER = RUNS / "sweep"
log, _, items = log_and_items("amazon14-beauty")
shutil.rmtree(FOLDER, ignore_errors=True)
inputs = {FOLDER / "text.parquet": [], FOLDER / "text-i2i.parquet": ["--log", log]}
for file, flags in inputs.items():
    embedded = recsmith("embed", items, *flags, "--cache", FOLDER / "cache", "--out", file)
    print(f"embed, {file.stem}: {embedded.seconds:.0f} s")

grid = ["--quantizers", "rq-kmeans,rq-vae,opq", "--levels", "3x256", "--collisions", "suffix,knn:1"]
sweep = recsmith("sid", "sweep", *inputs, *grid, "--log", log, "--out", FOLDER / "best")
print(*map(as_markdown, sweep_grids(sweep.output)))
flags = ["--sids", FOLDER / "best", "--models", "generator", "--protocols", "full", "--out", FOLDER / "run"]
(generator,) = recsmith("run", log, *flags).output["results"]

rows = sweep.output["results"]
verdicts = Verdicts()
verdicts.at_least("configurations", sum(not row["control"] for row in rows), 12)
verdicts.at_most("seconds, against the generator's own training", sweep.seconds, generator["train_seconds"])
verdicts.at_least("place of the control", [row["control"] for row in rows].index(True) + 1, len(rows))
print(f"The generator on the best table, with a base of ids alone: NDCG@10 {generator['metrics']['NDCG@10']:.4f}")
sys.exit(verdicts.missed)
