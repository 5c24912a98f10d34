"""Time a sweep of twelve SID tables on Amazon Beauty beside one training of the generator."""

from harness import RUNS, Verdicts, find_items, find_log, make_empty_folder, measure_recsmith

from recsmith.report.grid import as_markdown
from recsmith.report.sids import sweep_grids

DATA = "amazon14-beauty"
FOLDER = RUNS / "sweep"


def main() -> None:
    log = find_log(DATA)
    make_empty_folder(FOLDER)
    inputs = {FOLDER / "text.parquet": [], FOLDER / "text-i2i.parquet": ["--log", log]}
    for vectors, flags in inputs.items():
        embedding = measure_recsmith("embed", find_items(DATA), *flags, "--cache", FOLDER / "cache", "--out", vectors)
        print(f"embed, {vectors.stem}: {embedding.seconds:.0f} s")

    grid = ["--quantizers", "rq-kmeans,rq-vae,opq", "--levels", "3x256", "--collisions", "suffix,knn:1"]
    sweep = measure_recsmith("sid", "sweep", *inputs, *grid, "--log", log, "--out", FOLDER / "best")
    for table in sweep_grids(sweep.output):
        print(as_markdown(table))
    flags = ["--sids", FOLDER / "best", "--models", "generator", "--protocols", "full", "--out", FOLDER / "run"]
    (generator,) = measure_recsmith("run", log, *flags).output["results"]
    print(f"The generator on the best table, with a base of ids alone: NDCG@10 {generator['metrics']['NDCG@10']:.4f}")

    is_control = [row["control"] for row in sweep.output["results"]]
    verdicts = Verdicts()
    verdicts.check_at_least("tables", is_control.count(False), 12)
    verdicts.check_at_most("seconds, against the generator's own training", sweep.seconds, generator["train_seconds"])
    verdicts.check("the control ranks last", is_control[-1])
    verdicts.exit()


if __name__ == "__main__":
    main()
