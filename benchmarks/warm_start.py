"""Compare a warm start with a cold one on Amazon Scientific. The earlier log lacks each user's last two events."""

import polars as pl
from harness import RUNS, find_log, make_empty_folder, measure_recsmith

import recsmith
from recsmith.report.grid import as_markdown
from recsmith.report.results import headline_grid, warm_start_grids

FOLDER = RUNS / "warm-start"


def main() -> None:
    log = find_log("amazon18-scientific")
    make_empty_folder(FOLDER)
    events = recsmith.load(log).to_frame()
    events.filter(pl.col("split") == "train").drop("split").write_csv(FOLDER / "earlier.csv")
    flags = ["--models", "sasrec,generator", "--protocols", "full"]
    measure_recsmith("run", FOLDER / "earlier.csv", *flags, "--out", FOLDER / "earlier")
    run = measure_recsmith("run", log, *flags, "--warm-start", FOLDER / "earlier", "--out", FOLDER / "warm")
    for table in (headline_grid(run.output), *warm_start_grids(run.output)):
        print(as_markdown(table))


if __name__ == "__main__":
    main()
