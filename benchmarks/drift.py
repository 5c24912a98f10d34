"""Check that `sasrec` and `generator` follow drift and repeats, beside `trending` and beside themselves with no priors.

Each log is split by time, and every model is refitted before it is tested.
"""

import argparse
from statistics import mean

from harness import RUNS, Verdicts, find_data, measure_recsmith, print_table

FOLDER = RUNS / "drift"
LOGS = {
    "movietweetings-50k": ("interactions.csv", []),
    "online-retail": ("interactions.csv.gz", ["--keep-seen"]),
}
"""Each data set's log, and the flags that go with it."""
MODELS = ("sasrec", "generator")
NO_PRIORS = ("--set", "trend_weight=0", "--set", "repeat_weight=0")
LEAST_SHARE_OF_TRENDING = 0.95


def measure_ndcg(name: str, models: tuple[str, ...], seeds: int, label: str, *settings: str) -> dict[str, float]:
    """Return each model's test NDCG@10 under `full`, as the mean over the seeds."""
    log, own_flags = LOGS[name]
    flags = ["--split", "time", "--refit", "--protocols", "full", "--models", ",".join(models), *own_flags, *settings]
    rows = []
    for seed in range(seeds):
        out = FOLDER / f"{name}-{label}-{seed}"
        rows += measure_recsmith("run", find_data(name) / log, *flags, "--seed", seed, "--out", out).output["results"]
    return {model: mean(row["metrics"]["NDCG@10"] for row in rows if row["model"] == model) for model in models}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=LOGS, nargs="+", default=list(LOGS), help="The data sets to run.")
    parser.add_argument("--seeds", type=int, default=3, help="How many seeds to train each model with.")
    parser.add_argument("--no-control", action="store_true", help="Leave out the models with no priors.")
    options = parser.parse_args()

    verdicts = Verdicts()
    for name in options.data:
        found = measure_ndcg(name, ("trending", *MODELS), options.seeds, "default")
        rows = [(model, f"{value:.4f}") for model, value in found.items()]
        if not options.no_control:
            control = measure_ndcg(name, MODELS, options.seeds, "no-priors", *NO_PRIORS)
            rows += [(f"{model}, no priors", f"{value:.4f}") for model, value in control.items()]
        print_table((name, "NDCG@10"), rows)
        for model in MODELS:
            verdicts.check_at_least(f"{name}: {model}", found[model], LEAST_SHARE_OF_TRENDING * found["trending"])
    verdicts.exit()


if __name__ == "__main__":
    main()
