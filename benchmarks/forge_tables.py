"""FORGE's tables by input, quantizer, shape and collision policy, from examples/forge-tables.toml."""

import argparse
import statistics
from collections import defaultdict

from harness import ROOT, RUNS, find_data, find_items, find_log, make_empty_folder, measure_recsmith, print_table

DATA = "amazon18-scientific-multimodal"
FOLDER = RUNS / "forge-tables"
CUTOFFS = (20, 100, 500, 1000)


def embed_inputs(seed: int) -> list[str]:
    """Write a file of vectors for each input, and return their paths. The others are variations on the first."""
    text, image = (["--embeddings", find_data(DATA) / f"{name}.parquet"] for name in ("text", "image"))
    log = ["--log", find_log(DATA)]
    inputs = {
        "text and image, with i2i": [*text, *image, "--modalities", "vectors", *log],
        "text": [*text, "--modalities", "vectors"],
        "image": [*image, "--modalities", "vectors"],
        "text and image": [*text, *image, "--modalities", "vectors"],
        "i2i alone": ["--modalities", "i2i", *log],
    }
    paths = [str(FOLDER / str(seed) / f"{name}.parquet") for name in inputs]
    for path, flags in zip(paths, inputs.values(), strict=True):
        measure_recsmith("embed", find_items(DATA), *flags, "--seed", seed, "--out", path)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()

    make_empty_folder(FOLDER)
    figures = defaultdict(list)
    for seed in range(options.seeds):
        flags = ["--log", find_log(DATA), "--config", ROOT / "examples/forge-tables.toml", "--seed", seed]
        for row in measure_recsmith("sid", "sweep", *embed_inputs(seed), *flags).output["results"]:
            recipe = (
                row["input"].rpartition("/")[2].removesuffix(".parquet"),
                row["quantizer"],
                row["shape"],
                row["collisions"],
            )
            direct = [100 * row["embedding_hitrate"]["20"], 100 * row["quantized_hitrate"]["20"], row["gini"]]
            figures[recipe].append(direct + [100 * row["trained"]["metrics"][f"HR@{k}"] for k in CUTOFFS])
            print(seed, recipe, figures[recipe][-1], flush=True)

    rows = []
    for recipe, seeds in sorted(figures.items()):
        embedding, quantized, gini, *trained = map(statistics.mean, zip(*seeds, strict=True))
        rows.append(
            [*recipe, f"{embedding:.1f}", f"{quantized:.1f}", f"{gini:.3f}", *(f"{each:.1f}" for each in trained)]
        )
    header = ["Input", "Quantizer", "Shape", "Policy", "Embedding hitrate@20", "Quantized", "Gini"]
    print_table([*header, *(f"HR@{k}" for k in CUTOFFS)], rows)


if __name__ == "__main__":
    main()
