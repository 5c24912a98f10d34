"""Measure `generator` on Amazon Beauty: over three seeds beside `sasrec`, and then on LETTER's SID table."""

import statistics

from harness import RUNS, Verdicts, find_data, find_log, make_data_arguments, make_empty_folder, measure_recsmith

import recsmith

DATA = "amazon14-beauty"
FOLDER = RUNS / "generator-accuracy"


def train_and_test(
    split: recsmith.Split, model: str, name: str, *flags: object, protocols: str = "full,forge"
) -> dict[str, float]:
    """Select a model's weights with the history masked, and test them with it both masked and kept."""
    folder = make_empty_folder(FOLDER / f"{model}-{name}")
    arguments = [*make_data_arguments(DATA), "--models", model, "--protocols", protocols, *flags]
    run = measure_recsmith("run", *arguments, "--out", folder)
    metrics = {row["protocol"]: row["metrics"] for row in run.output["results"] if row["model"] == model}
    kept = recsmith.evaluate(recsmith.load_model(folder / "models" / model), split, "full", keep_seen=True)
    result = {
        "masked": metrics["full"]["NDCG@10"],
        "kept": kept.metrics["NDCG@10"],
        "HR@10": metrics["full"]["HR@10"],
    }
    if "forge" in metrics:
        result["HR@100"] = metrics["forge"]["HR@100"]
    described = ", ".join(f"{key} {value:.4f}" for key, value in result.items())
    print(f"{model}, {name}: {run.seconds:.0f} s, {described}", flush=True)
    return result | {"seconds": run.seconds}


def train_seeds(split: recsmith.Split, model: str) -> list[dict[str, float]]:
    """Train and test a model with seeds 0, 1 and 2."""
    return [train_and_test(split, model, f"seed-{seed}", "--seed", seed) for seed in range(3)]


def average(runs: list[dict[str, float]], key: str) -> float:
    """Return the mean of one figure over the seeds."""
    return statistics.mean(run[key] for run in runs)


def main() -> None:
    split = recsmith.load(find_log(DATA)).leave_one_out()
    generator = train_seeds(split, "generator")
    sasrec = train_seeds(split, "sasrec")

    verdicts = Verdicts()
    verdicts.check_at_least("NDCG@10, history masked", average(generator, "masked"), 0.054)
    verdicts.check_at_least("NDCG@10, history kept", average(generator, "kept"), 0.052)
    verdicts.check_at_least("share of sasrec's HR@100", average(generator, "HR@100") / average(sasrec, "HR@100"), 0.95)
    verdicts.check_at_most("minutes of the slowest run", max(run["seconds"] for run in generator) / 60, 10)

    letter = ["--sids", find_data(DATA) / "letter-sids.csv"]
    train_and_test(split, "generator", "letter", *letter)
    train_and_test(split, "generator", "letter-codes-alone", *letter, "--set", "item_features=false")
    verdicts.exit()


if __name__ == "__main__":
    main()
