"""Compare SIDs of text, of images, of both, and of both with co-occurrence, by direct metrics and by a generator."""

from collections import defaultdict

import numpy as np
from harness import RUNS, find_data, find_items, find_log, make_empty_folder, print_table

import recsmith
from recsmith.evaluation.statistics import paired_difference

DATA = "amazon18-scientific-multimodal"
FOLDER = RUNS / "modalities"
LEVELS = "3x64"
SEEDS = (0, 1, 2)
CONTROL = "random codes"
TRAINED_METRICS = ("HR@20", "HR@100")


def build_bundles(data: recsmith.Dataset, seed: int) -> dict[str, recsmith.SidBundle]:
    """Build a SID table from each input."""
    text = find_data(DATA) / "text.parquet"
    image = find_data(DATA) / "image.parquet"
    inputs = {
        "text": {"embeddings": [text]},
        "image": {"embeddings": [image]},
        "both": {"embeddings": [text, image]},
        "both with i2i": {"embeddings": [text, image], "log": data},
        CONTROL: {"embeddings": [text]},
    }
    bundles = {}
    for name, options in inputs.items():
        vectors = FOLDER / f"{name}-{seed}.parquet"
        recsmith.embed(find_items(DATA), vectors, modalities=["vectors"], seed=seed, **options)
        quantizer = "random" if name == CONTROL else "rq-kmeans"
        bundles[name] = recsmith.build_sids(vectors, levels=LEVELS, quantizer=quantizer, seed=seed)
    return bundles


def format_direct_metrics(inspections: list[dict]) -> list[str]:
    """Format the mean over seeds of both hitrates, the prefix agreement and the Gini."""
    hitrate = np.mean([each["embedding_hitrate"]["20"] for each in inspections])
    quantized = np.mean([each["quantized_hitrate"]["20"] for each in inspections])
    lift = np.mean([each["prefix_agreement"][0]["lift"] for each in inspections])
    gini = np.mean([each["before_suffix"]["gini"] for each in inspections])
    return [f"{hitrate:.1%}", f"{quantized:.1%}", f"{lift:.1f}x", f"{gini:.3f}"]


def format_gain(results: list[recsmith.Evaluation], controls: list[recsmith.Evaluation], metric: str) -> str:
    """Format a test metric with the interval of its gain over the control, each user averaged over seeds."""
    values = np.mean([result.per_query(metric) for result in results], axis=0)
    control_values = np.mean([control.per_query(metric) for control in controls], axis=0)
    gain = paired_difference(values, control_values)
    return f"{values.mean():.2%} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"


def main() -> None:
    data = recsmith.load(find_log(DATA))
    split = data.leave_one_out()
    make_empty_folder(FOLDER)
    inspections = defaultdict(list)
    results = defaultdict(list)
    for seed in SEEDS:
        # The base reads ids alone, so that content reaches a generator only through its SIDs.
        base = recsmith.SASRec(seed=seed).fit(split, "forge")
        for name, bundle in build_bundles(data, seed).items():
            inspections[name].append(recsmith.inspect_sids(bundle, log=data))
            coded_split = split.with_catalogue(split.catalogue.with_sids(bundle.table))
            generator = recsmith.Generator(seed=seed).fit(coded_split, "forge", base=base)
            results[name].append(recsmith.evaluate(generator, coded_split, "forge"))

    rows = []
    for name in inspections:
        gains = [format_gain(results[name], results[CONTROL], metric) for metric in TRAINED_METRICS]
        rows.append([name, *format_direct_metrics(inspections[name]), *gains])
    print(f"{LEVELS}, mean of seeds {SEEDS}. In brackets is the 95% interval of the gain over {CONTROL}, in points.")
    print_table(["Input", "Hitrate@20", "Quantized", "Prefix agreement", "Gini", "Test HR@20", "Test HR@100"], rows)


if __name__ == "__main__":
    main()
