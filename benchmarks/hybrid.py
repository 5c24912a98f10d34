"""Measure the hybrid's accuracy on public data, and check that validation chooses it."""

import argparse
import statistics

from harness import RUNS, Verdicts, find_data, find_items, make_data_arguments, make_empty_folder, measure_recsmith

FOLDER = RUNS / "hybrid"
MODELS = "trending,repeat,transitions-content,sasrec-content,hybrid"
BY_TIME = ("--split", "time", "--refit")
PARTS = ("beauty", "scientific", "retail", "movietweetings")


def run_seeds(part: str, seeds: int, *arguments: object) -> tuple[dict[str, float], list[str]]:
    """Return the mean test NDCG@10 under `full` of each model and of the `chosen` one, and each seed's choice.

    As in a default run, `slmrec` selects.
    """
    folder = make_empty_folder(FOLDER / part)
    figures = []
    choices = []
    for seed in range(seeds):
        flags = ["--models", MODELS, "--protocols", "slmrec,full", "--seed", seed, "--out", folder / str(seed)]
        run = measure_recsmith("run", *arguments, *flags).output
        ndcg = {row["model"]: row["metrics"]["NDCG@10"] for row in run["results"] if row["protocol"] == "full"}
        listed = ", ".join(f"{model} {value:.4f}" for model, value in ndcg.items())
        print(f"{part}, seed {seed}: {listed}; chosen: {run['chosen']}", flush=True)
        figures.append(ndcg | {"chosen": ndcg[run["chosen"]]})
        choices.append(run["chosen"])
    return {model: statistics.mean(each[model] for each in figures) for model in figures[0]}, choices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"The parts are {', '.join(PARTS)}.")

    verdicts = Verdicts()
    if "beauty" in options.parts:
        ndcg, choices = run_seeds("beauty", options.seeds, *make_data_arguments("amazon14-beauty"))
        verdicts.check_at_least("Beauty, hybrid, mean NDCG@10", ndcg["hybrid"], 0.080)
        verdicts.check("Beauty, hybrid is chosen with every seed", set(choices) == {"hybrid"})
    if "scientific" in options.parts:
        ndcg, _ = run_seeds("scientific", options.seeds, *make_data_arguments("amazon18-scientific"))
        verdicts.check_at_least("Scientific, hybrid, mean NDCG@10", ndcg["hybrid"], 0.104)
    if "retail" in options.parts:
        data = [find_data("online-retail") / "interactions.csv.gz", "--items", find_items("online-retail")]
        ndcg, _ = run_seeds("retail", options.seeds, *data, *BY_TIME, "--keep-seen")
        verdicts.check_at_least("online-retail, the chosen model, mean NDCG@10", ndcg["chosen"], 0.37)
    if "movietweetings" in options.parts:
        ndcg, _ = run_seeds("movietweetings", options.seeds, *make_data_arguments("movietweetings-50k"), *BY_TIME)
        for model in ("hybrid", "chosen"):
            verdicts.check_at_least(f"MovieTweetings, {model} against trending, NDCG@10", ndcg[model], ndcg["trending"])
    verdicts.exit()


if __name__ == "__main__":
    main()
