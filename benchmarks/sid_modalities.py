"""Text, image, both, and both with co-occurrence, on Amazon Scientific's multimodal subset: direct and trained."""

import numpy as np
from harness import RUNS, data_folder

import recsmith
from recsmith.evaluation.statistics import paired_difference
from recsmith.report.grid import Grid, as_markdown

DATA = data_folder("amazon18-scientific-multimodal")
FOLDER = RUNS / "modalities"
LEVELS = "3x64"
SEEDS = (0, 1, 2)
TEXT = DATA / "text.parquet"
IMAGE = DATA / "image.parquet"
log = recsmith.load(DATA / "interactions.csv")
split = log.leave_one_out()
INPUTS = {
    "text": {"embeddings": [TEXT]},
    "image": {"embeddings": [IMAGE]},
    "both": {"embeddings": [TEXT, IMAGE]},
    "both with i2i": {"embeddings": [TEXT, IMAGE], "log": log},
    "random codes": {"embeddings": [TEXT]},
}

direct = {name: [] for name in INPUTS}
trained = {name: [] for name in INPUTS}
for seed in SEEDS:
    base = recsmith.SASRec(seed=seed).fit(split, "forge")  # ids alone: content reaches a generator only by its SIDs
    for name, options in INPUTS.items():
        vectors = FOLDER / f"{name}.parquet"
        recsmith.embed(DATA / "items.csv", vectors, modalities=["vectors"], seed=seed, overwrite=True, **options)
        quantizer = "random" if name == "random codes" else "rq-kmeans"
        bundle = recsmith.build_sids(vectors, levels=LEVELS, quantizer=quantizer, seed=seed)
        found = recsmith.inspect_sids(bundle, log=log)
        hitrates = found["embedding_hitrate"]["20"], found["quantized_hitrate"]["20"]
        direct[name].append([*hitrates, found["prefix_agreement"][0]["lift"], found["before_suffix"]["gini"]])
        given = split.with_catalogue(split.catalogue.with_sids(bundle.table))
        result = recsmith.evaluate(recsmith.Generator(seed=seed).fit(given, "forge", base=base), given, "forge")
        trained[name].append([result.per_query(metric) for metric in ("HR@20", "HR@100")])

rows = []
control = np.mean(trained["random codes"], axis=0)
for name in INPUTS:
    given, quantized, lift, gini = np.mean(direct[name], axis=0)
    row = [name, f"{given:.1%}", f"{quantized:.1%}", f"{lift:.1f}x", f"{gini:.3f}"]
    for hits, chance in zip(np.mean(trained[name], axis=0), control, strict=True):
        gain = paired_difference(hits, chance)
        row.append(f"{hits.mean():.2%} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})")
    rows.append(row)
header = ["Input", "Hitrate@20", "Quantized", "Prefix agreement", "Gini", "Test HR@20", "Test HR@100"]
note = "In brackets: the 95% interval of the gain over random codes, in points."
print(as_markdown(Grid(f"{LEVELS}, mean of seeds {SEEDS}", header, rows, [note])))
