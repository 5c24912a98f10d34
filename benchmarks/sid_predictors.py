"""Test FORGE's claim that the direct metrics of a SID table predict the hit rate of a generator trained on it."""

import json
from itertools import permutations, product

from harness import RUNS, Verdicts, find_items, find_log, make_empty_folder
from scipy.stats import spearmanr

import recsmith

FOLDER = RUNS / "sid-predictors"
DATA_SETS = ("amazon18-scientific", "amazon14-beauty")
INPUTS = ("text", "text-i2i")
RECIPES = [
    {"quantizer": "rq-kmeans", "levels": "3x256", "collisions": "suffix"},
    {"quantizer": "rq-kmeans", "levels": "3x32", "collisions": "suffix"},
    {"quantizer": "rq-kmeans", "levels": "2x512", "collisions": "knn:1"},
    {"quantizer": "rq-kmeans", "levels": "3x64", "collisions": "random:1"},
    {"quantizer": "rq-vae", "levels": "3x256", "collisions": "suffix"},
    {"quantizer": "opq", "levels": "3x256", "collisions": "knn:1"},
    {"quantizer": "opq", "levels": "4x32", "collisions": "suffix"},
]
SHORT_TRAINING = {"item_features": False, "max_epochs": 4, "validation_users": 500, "validation_steps": 10_000}
DIRECT_METRICS = {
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


def train_generator(data: recsmith.Dataset, table: recsmith.SemanticIds) -> float:
    """Train a generator of codes alone on a table, and return its validation HR@100."""
    split = data.leave_one_out()
    split = split.with_catalogue(split.catalogue.with_sids(table))
    model = recsmith.Generator(**SHORT_TRAINING).fit(split, "full", keep_seen=True)
    result = recsmith.evaluate(model, split, "full", on="validation", keep_seen=True)
    return float(result.per_query("HR@100").mean())


def study_tables(data_set: str) -> list[dict]:
    """Build every table of one data set, and return its inspection together with its generator's hit rate."""
    data = recsmith.load(find_log(data_set))
    vectors = {name: FOLDER / f"{data_set}-{name}.parquet" for name in INPUTS}
    recsmith.embed(find_items(data_set), vectors["text"], cache=FOLDER / "cache")
    recsmith.embed(find_items(data_set), vectors["text-i2i"], log=data, cache=FOLDER / "cache")
    rows = []
    for name, recipe in product(INPUTS, RECIPES):
        label = ", ".join([data_set, name, *recipe.values()])
        bundle = recsmith.build_sids(vectors[name], log=data, **recipe)
        inspection = recsmith.inspect_sids(bundle, log=data)
        if any(finding["name"] == "collapse" for finding in inspection["verdict"]["findings"]):
            print(f"{label}: left out, since it collapsed")
            continue
        hit_rate = train_generator(data, bundle.table)
        print(f"{label}: validation HR@100 {hit_rate:.4f}", flush=True)
        rows.append(inspection | {"input": name, "HR@100": hit_rate})
    (FOLDER / f"{data_set}.json").write_text(json.dumps(rows))
    return rows


def correlate(rows: list[dict], metric: str) -> float:
    """Return Spearman's correlation of a direct metric with the trained hit rate."""
    return spearmanr([DIRECT_METRICS[metric](row) for row in rows], [row["HR@100"] for row in rows]).statistic


def main() -> None:
    make_empty_folder(FOLDER)
    studies = {data_set: study_tables(data_set) for data_set in DATA_SETS}
    correlations = {data_set: {} for data_set in DATA_SETS}
    for metric, data_set in product(DIRECT_METRICS, DATA_SETS):
        rows = studies[data_set]
        correlations[data_set][metric] = correlate(rows, metric)
        print(f"{metric}, {data_set}: {correlations[data_set][metric]:+.2f}")
        for name in INPUTS:
            within = correlate([row for row in rows if row["input"] == name], metric)
            print(f"  among the tables of {name}: {within:+.2f}")

    verdicts = Verdicts()
    for chosen_on, judged_on in permutations(DATA_SETS):
        best = max(DIRECT_METRICS, key=correlations[chosen_on].get)
        verdicts.check_at_least(f"tables on {chosen_on}", len(studies[chosen_on]), 12)
        what = f"Spearman on {judged_on} of {best}, which is best on {chosen_on}"
        verdicts.check_at_least(what, correlations[judged_on][best], 0.8)
    verdicts.exit()


if __name__ == "__main__":
    main()
