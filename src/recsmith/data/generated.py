"""A generated shop, for trying recsmith with no data and no network."""

from dataclasses import replace

import numpy as np
import polars as pl

from recsmith.core.catalogue import find_indices
from recsmith.core.dataset import Dataset, Provenance
from recsmith.data.filters import build_dataset

_AISLE_PAIRS = (
    ("tent", "lantern"),
    ("kettle", "teapot"),
    ("easel", "brush"),
    ("trowel", "planter"),
    ("helmet", "saddle"),
    ("lens", "tripod"),
)
_AISLES = tuple(aisle for pair in _AISLE_PAIRS for aisle in pair)
_STYLES = ("Alpine", "Coastal", "Desert", "Forest", "Harbour", "Meadow", "Polar", "Urban")
_VECTOR_WIDTH = 32
_SOURCE = "generated shop"


def generate_shop(users: int = 2_500, items: int = 1_500, seed: int = 0) -> Dataset:
    """Generate a log whose shoppers keep to a style, and mostly stay in an aisle or move to the one paired with it.

    An item's vector is a noisy sum of its aisle's and its style's, so content helps most with rare items.
    """
    random = np.random.default_rng(seed)
    aisle = random.integers(len(_AISLES), size=items)
    style = random.integers(len(_STYLES), size=items)
    appeal = random.lognormal(sigma=0.8, size=items)
    in_aisle = np.where(aisle == np.arange(len(_AISLES))[:, None], 1.0, 0.004)
    in_style = np.where(style == np.arange(len(_STYLES))[:, None], 1.0, 0.04)

    rows: list[tuple[str, str]] = []
    for user in range(users):
        liking = appeal * in_style[random.integers(len(_STYLES))]
        current_aisle = int(random.integers(len(_AISLES)))
        for _ in range(min(items, 3 + random.geometric(0.2))):
            chances = np.cumsum(liking * in_aisle[current_aisle])
            item = int(np.searchsorted(chances, random.random() * chances[-1], side="right"))
            rows.append((f"shopper-{user}", f"item-{item}"))
            liking[item] = 0
            current_aisle = int(aisle[item])
            if random.random() < 0.7:
                current_aisle ^= 1  # the other aisle of its pair

    dataset = build_dataset(pl.DataFrame(rows, schema=["user", "item"], orient="row"), _SOURCE)
    vectors = 0.6 * random.normal(size=(items, _VECTOR_WIDTH))
    vectors += random.normal(size=(len(_AISLES), _VECTOR_WIDTH))[aisle]
    vectors += random.normal(size=(len(_STYLES), _VECTOR_WIDTH))[style]
    sold = find_indices(pl.Series([f"item-{item}" for item in range(items)]), dataset.catalogue.ids)
    titles = pl.Series([f"{_STYLES[style[item]]} {_AISLES[aisle[item]]} no. {item}" for item in sold])
    catalogue = replace(dataset.catalogue, titles=titles, vectors=vectors[sold])
    return replace(dataset, catalogue=catalogue, provenance=Provenance(_SOURCE, generated=True))
