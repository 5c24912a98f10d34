"""A warm start on Amazon Scientific: the earlier run knows each user's history less its last two events."""

import shutil

import polars as pl
from harness import RUNS, log_and_items
from harness import recsmith as command

import recsmith
from recsmith.report.grid import as_markdown
from recsmith.report.results import headline_grid, warm_start_grids

FOLDER = RUNS / "warm-start"
log = log_and_items("amazon18-scientific")[0]
shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir(parents=True)
recsmith.load(log).to_frame().filter(pl.col("split") == "train").drop("split").write_csv(FOLDER / "earlier.csv")
flags = "--models", "sasrec,generator", "--protocols", "full"
command("run", FOLDER / "earlier.csv", *flags, "--out", FOLDER / "earlier")
run = command("run", log, *flags, "--warm-start", FOLDER / "earlier", "--out", FOLDER / "warm").output
print(*map(as_markdown, (headline_grid(run), *warm_start_grids(run))))
