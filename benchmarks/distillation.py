"""The studies in examples/ on Amazon Scientific, and what distillation should achieve there.

They share one folder, so a model that two of them need is trained once.
"""

import sys

from harness import ROOT, RUNS, Verdicts, log_and_items, recsmith

FOLDER = RUNS / "scientific"


def study(name: str, out: object) -> list[dict]:
    config = ROOT / "examples" / f"{name}.toml"
    return recsmith("run", *log_and_items("amazon18-scientific"), "--config", config, "--out", out).output["results"]


verdicts = Verdicts()
study("seeds", FOLDER)
models = {model["model"]: model for model in recsmith("compare", FOLDER, "--protocol", "slmrec").output["models"]}
sasrec, content, teacher, student = (models[name] for name in ("sasrec", "sasrec-content", "teacher", "slmrec"))
verdicts.at_least("sasrec, MRR", sasrec["mean"], 0.118)
verdicts.at_least("teacher / sasrec-content, MRR", teacher["mean"] / content["mean"], 1)
verdicts.at_least("slmrec / teacher, MRR", student["mean"] / teacher["mean"], 0.99)
verdicts.at_least("slmrec / sasrec, MRR", student["mean"] / sasrec["mean"], 1.1)
verdicts.at_least("teacher / slmrec, inference time", teacher["inference_seconds"] / student["inference_seconds"], 1.7)

rows = {row["model"]: row for row in study("depth", FOLDER / "seed-0")}
deep = rows["depth-30"]
small = rows["slmrec-2-of-30"]
verdicts.at_least("2 layers / 30, MRR", small["metrics"]["MRR"] / deep["metrics"]["MRR"], 0.99)
verdicts.at_most("2 layers / 30, parameters", small["parameters"] / deep["parameters"], 0.14)
verdicts.at_least("30 layers / 2, inference time", deep["inference_seconds"] / small["inference_seconds"], 8)
verdicts.at_least("30 layers / 2, training time", deep["train_seconds"] / small["train_seconds"], 6.6)

for name in ("all-models", "ablation"):
    study(name, FOLDER / "seed-0")
print(f"The tables: recsmith compare {FOLDER} --protocol slmrec")
sys.exit(verdicts.missed)
