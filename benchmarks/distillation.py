"""Run the studies in examples/ on Amazon Scientific, and check what distillation should achieve there.

The studies share one folder, so a model that two of them need is trained once.
"""

from pathlib import Path

from harness import ROOT, RUNS, Verdicts, make_data_arguments, measure_recsmith

FOLDER = RUNS / "scientific"


def run_study(name: str, out: Path) -> dict[str, dict]:
    """Run one config file of examples/, and return its rows by model."""
    config = ROOT / "examples" / f"{name}.toml"
    run = measure_recsmith("run", *make_data_arguments("amazon18-scientific"), "--config", config, "--out", out)
    return {row["model"]: row for row in run.output["results"]}


def check_seeds(verdicts: Verdicts) -> None:
    """Compare SASRec, the teacher and the distilled student over three seeds."""
    run_study("seeds", FOLDER)
    models = measure_recsmith("compare", FOLDER, "--protocol", "slmrec").output["models"]
    mrr = {model["model"]: model["mean"] for model in models}
    seconds = {model["model"]: model["inference_seconds"] for model in models}
    verdicts.check_at_least("sasrec, MRR", mrr["sasrec"], 0.118)
    verdicts.check_at_least("teacher / sasrec-content, MRR", mrr["teacher"] / mrr["sasrec-content"], 1)
    verdicts.check_at_least("slmrec / teacher, MRR", mrr["slmrec"] / mrr["teacher"], 0.99)
    verdicts.check_at_least("slmrec / sasrec, MRR", mrr["slmrec"] / mrr["sasrec"], 1.1)
    verdicts.check_at_least("teacher / slmrec, inference time", seconds["teacher"] / seconds["slmrec"], 1.7)


def check_depth(verdicts: Verdicts) -> None:
    """Compare two distilled layers with their teacher of thirty."""
    rows = run_study("depth", FOLDER / "seed-0")
    teacher = rows["depth-30"]
    student = rows["slmrec-2-of-30"]
    inference_speedup = teacher["inference_seconds"] / student["inference_seconds"]
    verdicts.check_at_least("2 layers / 30, MRR", student["metrics"]["MRR"] / teacher["metrics"]["MRR"], 0.99)
    verdicts.check_at_most("2 layers / 30, parameters", student["parameters"] / teacher["parameters"], 0.14)
    verdicts.check_at_least("30 layers / 2, inference time", inference_speedup, 8)
    verdicts.check_at_least("30 layers / 2, training time", teacher["train_seconds"] / student["train_seconds"], 6.6)


def main() -> None:
    verdicts = Verdicts()
    check_seeds(verdicts)
    check_depth(verdicts)
    run_study("all-models", FOLDER / "seed-0")
    run_study("ablation", FOLDER / "seed-0")
    print(f"The tables: recsmith compare {FOLDER} --protocol slmrec")
    verdicts.exit()


if __name__ == "__main__":
    main()
