"""FORGE's claim: do the direct metrics of a SID table predict the hit rate of a generator that is trained on it?"""

import json
import shutil
import sys
from itertools import permutations, product

from harness import RUNS, Verdicts, log_and_items
from scipy.stats import spearmanr

import recsmith

FOLDER = RUNS / "sid-predictors"
SETS = "amazon18-scientific", "amazon14-beauty"
RECIPES = [
    ("rq-kmeans", "3x256", "suffix"),
    ("rq-kmeans", "3x32", "suffix"),
    ("rq-kmeans", "2x512", "knn:1"),
    ("rq-kmeans", "3x64", "random:1"),
    ("rq-vae", "3x256", "suffix"),
    ("opq", "3x256", "knn:1"),
    ("opq", "4x32", "suffix"),
]
SHORT = {"item_features": False, "max_epochs": 4, "validation_users": 500, "validation_steps": 10_000}
METRICS = {
    "embedding hitrate@20": lambda row: row["embedding_hitrate"]["20"],
    "embedding hitrate@100": lambda row: row["embedding_hitrate"]["100"],
    "quantized hitrate@20": lambda row: row["quantized_hitrate"]["20"],
    "quantized hitrate@100": lambda row: row["quantized_hitrate"]["100"],
    "prefix agreement, lift": lambda row: row["prefix_agreement"][0]["lift"],
    "prefix agreement, share": lambda row: row["prefix_agreement"][0]["related"],
    "variance explained": lambda row: row["variance_explained"],
    "low Gini": lambda row: -(row["before_suffix"] or row)["gini"],
    "few collisions": lambda row: -(row["before_suffix"] or row)["collision_rate"],
}


def study(name: str) -> list[dict]:
    log, _, items = log_and_items(name)
    data = recsmith.load(log)
    rows = []
    inputs = {"text": None, "text-i2i": data}
    for kind, teacher in inputs.items():
        recsmith.embed(items, FOLDER / f"{name}-{kind}.parquet", log=teacher, cache=FOLDER / "cache")
    for kind, (quantizer, levels, policy) in product(inputs, RECIPES):
        vectors = FOLDER / f"{name}-{kind}.parquet"
        bundle = recsmith.build_sids(vectors, quantizer=quantizer, levels=levels, collisions=policy, log=data)
        row = recsmith.inspect_sids(bundle, log=data) | {"input": kind}
        if any(finding["name"] == "collapse" for finding in row["verdict"]["findings"]):
            print(f"{name}, {kind}, {quantizer}, {levels}: left out, since it collapsed")
            continue
        split = data.leave_one_out()
        split = split.with_catalogue(split.catalogue.with_sids(bundle.table))
        model = recsmith.Generator(**SHORT).fit(split, "full", keep_seen=True)
        result = recsmith.evaluate(model, split, "full", on="validation", keep_seen=True)
        rows.append(row | {"HR@100": float(result.per_query("HR@100").mean())})
        print(
            f"{name}, {kind}, {quantizer}, {levels}, {policy}: validation HR@100 {rows[-1]['HR@100']:.4f}", flush=True
        )
    (FOLDER / f"{name}.json").write_text(json.dumps(rows))
    return rows


def correlation(rows: list[dict], metric: str) -> float:
    return spearmanr([METRICS[metric](row) for row in rows], [row["HR@100"] for row in rows]).statistic


shutil.rmtree(FOLDER, ignore_errors=True)
tables = {name: study(name) for name in SETS}
verdicts = Verdicts()
for metric, (name, rows) in product(METRICS, tables.items()):
    within = [correlation([row for row in rows if row["input"] == kind], metric) for kind in ("text", "text-i2i")]
    print(f"{metric}, {name}: {correlation(rows, metric):+.2f}; within each input {within[0]:+.2f}, {within[1]:+.2f}")
for (name, rows), (other, others) in permutations(tables.items()):
    best = max(METRICS, key=lambda metric, rows=rows: correlation(rows, metric))
    verdicts.at_least(f"configurations on {name}", len(rows), 12)
    verdicts.at_least(f"Spearman on {other} of {best}, which is best on {name}", correlation(others, best), 0.8)
sys.exit(verdicts.missed)
