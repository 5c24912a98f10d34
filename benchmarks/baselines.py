"""Measure the losses and two baselines on two Amazon sets, and what `tune` changes on the smaller one."""

import argparse
import subprocess

from harness import RECSMITH, RUNS, make_data_arguments, make_empty_folder, measure_recsmith, print_table

FOLDER = RUNS / "baselines"
DATA = {"Multimodal": "amazon18-scientific-multimodal", "Scientific": "amazon18-scientific"}
MODELS = ("sasrec", "hstu", "bert4rec")
"""The other baselines are in slmrec_table.py."""
LOSSES = ("softmax", "bce", "gbce")
TUNED = ("sasrec", "gru4rec", "caser", "hgn", "bert4rec")
TRIALS = 20


def run(label: str, out: str, *flags: object) -> dict[str, float]:
    """Return each model's test MRR."""
    arguments = [*make_data_arguments(DATA[label]), "--protocols", "slmrec", *flags, "--out", FOLDER / out]
    return {row["model"]: row["metrics"]["MRR"] for row in measure_recsmith("run", *arguments).output["results"]}


def measure_defaults() -> None:
    """Train some baselines with their defaults, and `sasrec` with each other loss."""
    flags = ["--models", ",".join([*MODELS, *(f"sasrec-{loss}" for loss in LOSSES)])]
    for loss in LOSSES:
        flags += ["--set", f"sasrec-{loss}.kind=sasrec", "--set", f"sasrec-{loss}.loss={loss}"]
    for label in DATA:
        run(label, label, *flags)
    options = ["--metrics", "HR@1,HR@5,NDCG@5,MRR", "--focus", "sasrec", "--format", "markdown"]
    subprocess.run([*RECSMITH, "table", *(FOLDER / label for label in DATA), *options], check=True)


def measure_tuning() -> None:
    """Tune some baselines, and test them before and after."""
    flags = ["--models", ",".join(TUNED)]
    arguments = [*make_data_arguments(DATA["Multimodal"]), *flags, "--trials", TRIALS, "--out", FOLDER / "tuning"]
    search = measure_recsmith("tune", *arguments).output
    before = run("Multimodal", "Multimodal", *flags)
    after = run("Multimodal", "tuned", "--config", search["config"])
    table = []
    for model, tuned in search["models"].items():
        figures = (tuned["default_score"], tuned["best_score"], before[model], after[model])
        pruned = sum(trial["state"] == "pruned" for trial in tuned["trials"])
        table.append([model, *(f"{figure:.4f}" for figure in figures), pruned, tuned["settings"]])
    print_table(["Model", "Validation", "Tuned", "Test", "Tuned", "Pruned trials", "Settings"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", choices=("defaults", "tuning"), nargs="+", default=("defaults", "tuning"))
    parser.add_argument("--resume", action="store_true", help="Keep the models and the trials that are finished.")
    options = parser.parse_args()

    if not options.resume:
        make_empty_folder(FOLDER)
    if "defaults" in options.parts:
        measure_defaults()
    if "tuning" in options.parts:
        measure_tuning()


if __name__ == "__main__":
    main()
