"""`generator` with default settings on Amazon Beauty: three seeds beside `sasrec`, and then on LETTER's table."""

import shutil
import statistics
import sys

from harness import RUNS, Verdicts, data_folder, log_and_items
from harness import recsmith as command

import recsmith

FOLDER = RUNS / "generator-accuracy"
DATA = log_and_items("amazon14-beauty")
split = recsmith.load(DATA[0]).leave_one_out()
verdicts = Verdicts()
shutil.rmtree(FOLDER, ignore_errors=True)


def figures(model: str, name: str, *flags: object) -> dict[str, float]:
    """Selected with the history masked. The same weights are then tested with it kept."""
    run = command("run", *DATA, "--models", model, "--protocols", "full,forge", *flags, "--out", FOLDER / name)
    full, forge = (row["metrics"] for row in run.output["results"])
    trained = recsmith.load_model(FOLDER / name / "models" / model)
    kept = recsmith.evaluate(trained, split, "full", keep_seen=True).metrics["NDCG@10"]
    found = {"masked": full["NDCG@10"], "kept": kept, "HR@10": full["HR@10"], "HR@100": forge["HR@100"]}
    print(f"{model}, {name}: {run.seconds:.0f} s", *(f"{key} {value:.4f}" for key, value in found.items()), flush=True)
    return found | {"seconds": run.seconds}


runs = {
    model: [figures(model, f"seed-{seed}", "--seed", seed) for seed in range(3)] for model in ("generator", "sasrec")
}
means = {model: {key: statistics.mean(run[key] for run in each) for key in each[0]} for model, each in runs.items()}
verdicts.at_least("NDCG@10, history masked", means["generator"]["masked"], 0.054)
verdicts.at_least("NDCG@10, history kept", means["generator"]["kept"], 0.052)
verdicts.at_least("share of sasrec's HR@100", means["generator"]["HR@100"] / means["sasrec"]["HR@100"], 0.95)
verdicts.at_most("minutes of the slowest run", max(run["seconds"] for run in runs["generator"]) / 60, 10)
letter = ["--sids", data_folder("amazon14-beauty") / "letter-sids.csv"]
figures("generator", "letter", *letter)
figures("generator", "letter-codes-alone", *letter, "--set", "item_features=false")
sys.exit(verdicts.missed)
