"""`amazon18:CATEGORY` and `amazon23:CATEGORY`: 5-core reviews and their metadata, from the McAuley lab.

The 2018 release is by Ni, Li and McAuley, and the 2023 one by Hou et al.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from recsmith.core.errors import unknown_name
from recsmith.io.download import cache_folder, download_gzip
from recsmith.io.tables.columns import plain

_ADDRESS = "https://mcauleylab.ucsd.edu/public_datasets/data/"
_IN_BOTH = """
    All_Beauty Arts_Crafts_and_Sewing Automotive Books CDs_and_Vinyl Cell_Phones_and_Accessories
    Clothing_Shoes_and_Jewelry Electronics Gift_Cards Grocery_and_Gourmet_Food Home_and_Kitchen
    Industrial_and_Scientific Kindle_Store Magazine_Subscriptions Movies_and_TV Musical_Instruments Office_Products
    Patio_Lawn_and_Garden Pet_Supplies Software Sports_and_Outdoors Tools_and_Home_Improvement Toys_and_Games
    Video_Games
"""
_ONLY_2018 = """
    AMAZON_FASHION Appliances Digital_Music Luxury_Beauty Prime_Pantry
"""
_ONLY_2023 = "Baby_Products Beauty_and_Personal_Care Health_and_Household Unknown"


@dataclass(frozen=True)
class _Release:
    year: int
    folder: str
    reviews: str
    metadata: str
    own_categories: str


_RELEASES = {
    "amazon18": _Release(
        2018, "amazon_v2", "categoryFilesSmall/{}_5.json.gz", "metaFiles2/meta_{}.json.gz", _ONLY_2018
    ),
    "amazon23": _Release(
        2023, "amazon_2023", "benchmark/5core/rating_only/{}.csv.gz", "raw/meta_categories/meta_{}.jsonl.gz", _ONLY_2023
    ),
}


def is_named(log: object) -> bool:
    return str(log).startswith(tuple(f"{name}:" for name in _RELEASES))


def _fetch(name: str, metadata: bool) -> Path:
    prefix, _, asked = name.partition(":")
    release = _RELEASES[prefix]
    variable = f"RECSMITH_{prefix.upper()}_URL"
    categories = sorted(f"{_IN_BOTH} {release.own_categories}".split())
    category = next((known for known in categories if plain(known) == plain(asked)), None)
    if category is None:
        raise unknown_name(f"Amazon {release.year} category", asked, categories)
    relative = (release.metadata if metadata else release.reviews).format(category)
    base = os.environ.get(variable) or _ADDRESS + release.folder
    target = cache_folder() / prefix / Path(relative).name
    advice = f"If the files have moved, set {variable} to their new folder, or save this one as {target}."
    return download_gzip(f"{base.rstrip('/')}/{relative}", target, advice)


def fetch_reviews(name: str) -> Path:
    return _fetch(name, metadata=False)


def fetch_metadata(name: str) -> Path:
    return _fetch(name, metadata=True)
