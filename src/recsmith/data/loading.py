"""`load`: a log, its item table and its vectors, as one dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recsmith.core.dataset import Dataset
from recsmith.data import amazon
from recsmith.data.filters import build_dataset
from recsmith.data.items import with_item_text
from recsmith.data.log import read_events
from recsmith.data.options import DataOptions
from recsmith.data.vectors import with_vectors


def load(
    log: str | Path,
    items: str | Path | None = None,
    *,
    embeddings: str | Path | Sequence[str | Path] = (),
    **options: Any,
) -> Dataset:
    """Read a log from a file, a folder of shards or a name such as `amazon18:Gift_Cards`.

    The options are the flags of `recsmith data`: `min_interactions`, `min_rating`, `user_column`, `item_column`,
    `time_column`, `rating_column`, `text_columns`, `date_order` and `format`.
    """
    files = [embeddings] if isinstance(embeddings, str | Path) else embeddings
    paths = {"items": items and str(items), "embeddings": [str(file) for file in files]}
    return load_with(str(log), DataOptions.checked(options | paths, "load"))


def load_with(log: str, options: DataOptions) -> Dataset:
    file: str | Path = log
    items: str | Path | None = options.items
    if log.startswith(amazon.PREFIX):
        file, items = amazon.fetch_reviews(log), items or amazon.fetch_metadata(log)
    dataset = build_dataset(read_events(file, options), log, options.min_interactions, options.min_rating)

    catalogue, counts = dataset.catalogue, dict[str, int]()
    if items is not None:
        catalogue, counts = with_item_text(catalogue, items, options.item_column, options.text_columns)
    if options.embeddings:
        catalogue, vector_counts = with_vectors(catalogue, options.embeddings)
        counts |= vector_counts
    return replace(dataset, catalogue=catalogue, provenance=replace(dataset.provenance, content=counts))
