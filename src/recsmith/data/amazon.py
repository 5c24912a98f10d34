"""`amazon18:CATEGORY` and `amazon23:CATEGORY`: 5-core reviews and their metadata, from the McAuley lab.

The 2018 release is by Ni, Li and McAuley, and the 2023 one by Hou et al.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from recsmith.core.errors import unknown_name
from recsmith.io.download import download_gzip
from recsmith.io.tables.columns import normalise_heading

_ADDRESS = "https://mcauleylab.ucsd.edu/public_datasets/data/"
_IN_BOTH = """
    All_Beauty Arts_Crafts_and_Sewing Automotive Books CDs_and_Vinyl Cell_Phones_and_Accessories
    Clothing_Shoes_and_Jewelry Electronics Gift_Cards Grocery_and_Gourmet_Food Home_and_Kitchen
    Industrial_and_Scientific Kindle_Store Magazine_Subscriptions Movies_and_TV Musical_Instruments Office_Products
    Patio_Lawn_and_Garden Pet_Supplies Software Sports_and_Outdoors Tools_and_Home_Improvement Toys_and_Games
    Video_Games
"""
_ONLY_2018 = "AMAZON_FASHION Appliances Digital_Music Luxury_Beauty Prime_Pantry"
_ONLY_2023 = "Baby_Products Beauty_and_Personal_Care Health_and_Household Unknown"


@dataclass(frozen=True)
class _Release:
    """One year's files. In their paths, `{}` stands for the category."""

    year: int
    folder: str
    reviews: str
    metadata: str
    categories: str


_RELEASES = {
    "amazon18": _Release(
        year=2018,
        folder="amazon_v2",
        reviews="categoryFilesSmall/{}_5.json.gz",
        metadata="metaFiles2/meta_{}.json.gz",
        categories=f"{_IN_BOTH} {_ONLY_2018}",
    ),
    "amazon23": _Release(
        year=2023,
        folder="amazon_2023",
        reviews="benchmark/5core/rating_only/{}.csv.gz",
        metadata="raw/meta_categories/meta_{}.jsonl.gz",
        categories=f"{_IN_BOTH} {_ONLY_2023}",
    ),
}


@dataclass(frozen=True)
class Category:
    """One category of one release, with where to fetch its files and where to keep them."""

    name: str
    release: _Release
    base_url: str
    url_variable: str
    """The environment variable that can replace `base_url`."""
    cache: Path

    def fetch_reviews(self) -> Path:
        """Download the reviews unless they are cached, and return their path."""
        return self._fetch(self.release.reviews.format(self.name))

    def fetch_metadata(self) -> Path:
        """Download the item table unless it is cached, and return its path."""
        return self._fetch(self.release.metadata.format(self.name))

    def _fetch(self, relative_url: str) -> Path:
        target = self.cache / Path(relative_url).name
        advice = f"If the files have moved, set {self.url_variable} to their new folder, or save this one as {target}."
        return download_gzip(f"{self.base_url.rstrip('/')}/{relative_url}", target, advice)


def is_named(log: object) -> bool:
    """Tell whether a log is given by a name such as `amazon18:Gift_Cards`, and not by a path."""
    return str(log).startswith(tuple(f"{prefix}:" for prefix in _RELEASES))


def find_category(log: str, cache: Path, environment: Mapping[str, str]) -> Category:
    """Look up a name such as `amazon18:Gift_Cards`, whatever the case and the spacing of its category."""
    prefix, _, asked = log.partition(":")
    release = _RELEASES[prefix]
    known = sorted(release.categories.split())
    name = next((each for each in known if normalise_heading(each) == normalise_heading(asked)), None)
    if name is None:
        raise unknown_name(f"Amazon {release.year} category", asked, known)
    url_variable = f"RECSMITH_{prefix.upper()}_URL"
    base_url = environment.get(url_variable) or _ADDRESS + release.folder
    return Category(name, release, base_url, url_variable, cache / prefix)
