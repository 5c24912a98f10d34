"""`load`: a log, its item table and its vectors, as one dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recsmith.core.dataset import Dataset
from recsmith.core.lineage import Lineage
from recsmith.data import amazon
from recsmith.data.filters import build_dataset
from recsmith.data.items import with_item_text
from recsmith.data.log import read_events
from recsmith.data.options import DataOptions
from recsmith.data.sid_tables import read_for_history
from recsmith.data.vectors import joined_vectors


def load(
    log: str | Path,
    items: str | Path | None = None,
    *,
    embeddings: str | Path | Sequence[str | Path] = (),
    sids: str | Path | None = None,
    **options: Any,
) -> Dataset:
    """Read a log from a file, a folder of shards or a name such as `amazon18:Gift_Cards`.

    The options are the flags of `recsmith data`: `min_interactions`, `min_rating`, `user_column`, `item_column`,
    `time_column`, `rating_column`, `text_columns`, `date_order`, `format`, `split`, `cutoffs` and `window`.
    """
    paths = {"items": items and str(items), "embeddings": as_paths(embeddings), "sids": sids and str(sids)}
    return load_with(str(log), DataOptions.checked(options | paths, "load"))


def as_paths(files: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(files)] if isinstance(files, str | Path) else list(map(str, files))


def load_with(log: str, options: DataOptions) -> Dataset:
    file: str | Path = log
    items: str | Path | None = options.items
    if log.startswith(amazon.PREFIX):
        file, items = amazon.fetch_reviews(log), items or amazon.fetch_metadata(log)
    dataset = build_dataset(read_events(file, options), log, options.min_interactions, options.min_rating)

    catalogue, counts, lineage = dataset.catalogue, dict[str, int](), Lineage()
    if items is not None:
        catalogue, counts = with_item_text(catalogue, items, options.item_column, options.text_columns)
    if options.embeddings:
        vectors, vector_counts = joined_vectors(catalogue.ids, options.embeddings)
        catalogue, lineage = catalogue.with_vectors(vectors.values), vectors.lineage
        counts |= vector_counts
    if options.sids is not None:
        table = read_for_history(options.sids)
        catalogue, lineage = catalogue.with_sids(table), lineage.including(*table.lineage.behaviour)
        counts["sids_outside_catalogue"] = len(table) - len(catalogue)
    provenance = replace(dataset.provenance, content=counts, lineage=lineage)
    return replace(dataset, catalogue=catalogue, provenance=provenance, splitting=options)
