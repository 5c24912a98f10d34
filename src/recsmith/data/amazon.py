"""`amazon18:CATEGORY`: the 5-core reviews of Amazon 2018 (Ni, Li and McAuley) and their metadata."""

import os
from pathlib import Path

from recsmith.core.errors import unknown_name
from recsmith.data.download import cache_folder, download_gzip
from recsmith.data.tables.columns import plain

PREFIX = "amazon18:"
_ADDRESS = "https://mcauleylab.ucsd.edu/public_datasets/data/amazon_v2/"
_ADDRESS_VARIABLE = "RECSMITH_AMAZON18_URL"
_CATEGORIES = (
    "AMAZON_FASHION",
    "All_Beauty",
    "Appliances",
    "Arts_Crafts_and_Sewing",
    "Automotive",
    "Books",
    "CDs_and_Vinyl",
    "Cell_Phones_and_Accessories",
    "Clothing_Shoes_and_Jewelry",
    "Digital_Music",
    "Electronics",
    "Gift_Cards",
    "Grocery_and_Gourmet_Food",
    "Home_and_Kitchen",
    "Industrial_and_Scientific",
    "Kindle_Store",
    "Luxury_Beauty",
    "Magazine_Subscriptions",
    "Movies_and_TV",
    "Musical_Instruments",
    "Office_Products",
    "Patio_Lawn_and_Garden",
    "Pet_Supplies",
    "Prime_Pantry",
    "Software",
    "Sports_and_Outdoors",
    "Tools_and_Home_Improvement",
    "Toys_and_Games",
    "Video_Games",
)


def _fetch(name: str, pattern: str) -> Path:
    asked = name.removeprefix(PREFIX)
    category = next((known for known in _CATEGORIES if plain(known) == plain(asked)), None)
    if category is None:
        raise unknown_name("Amazon 2018 category", asked, _CATEGORIES)
    relative = pattern.format(category)
    base = os.environ.get(_ADDRESS_VARIABLE) or _ADDRESS
    target = cache_folder() / "amazon18" / Path(relative).name
    advice = f"If the files have moved, set {_ADDRESS_VARIABLE} to their new folder, or save this one as {target}."
    return download_gzip(f"{base.rstrip('/')}/{relative}", target, advice)


def fetch_reviews(name: str) -> Path:
    return _fetch(name, "categoryFilesSmall/{}_5.json.gz")


def fetch_metadata(name: str) -> Path:
    return _fetch(name, "metaFiles2/meta_{}.json.gz")
