"""`load`: a log, its item table and its vectors, as one dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ragged, sorted_set
from recsmith.core.catalogue import indices_in
from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError, listed
from recsmith.core.lineage import Lineage
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import SemanticIds
from recsmith.data import amazon
from recsmith.data.examples import events_of
from recsmith.data.filters import build_dataset
from recsmith.data.items import read_item_ids, with_item_text
from recsmith.data.log import read_events, read_negatives
from recsmith.data.options import DataOptions
from recsmith.data.parts import TEST, TRAIN, VALIDATION, sibling_parts
from recsmith.data.prompts import with_items_for_sids
from recsmith.data.sid_tables import FORGE_LEVELS, read_for_history
from recsmith.data.vectors import joined_vectors
from recsmith.io.tables.sources import File, Source, TableLike, is_frame, path_of, source_of

_TABLES = ("items", "sids", "validation", "test", "given_negatives")


def load(
    log: TableLike,
    items: TableLike | None = None,
    *,
    embeddings: TableLike | Sequence[TableLike] = (),
    sids: TableLike | None = None,
    **options: Any,
) -> Dataset:
    """Read a log from a file, a folder of shards, a polars or pandas frame, or a name such as `amazon18:Gift_Cards`.

    The options are the flags of `recsmith data`, such as `min_interactions`, `user_column`, `split` and `test`.
    """
    options |= {"items": items, "sids": sids}
    tables = {name: source_of(options[name], name) for name in _TABLES if options.get(name) is not None}
    vectors = as_sources(embeddings, "embeddings")
    named = {name: str(each) for name, each in tables.items()} | {"embeddings": list(map(str, vectors))}
    return _load(source_of(log, "log"), DataOptions.checked(options | named, "load"), tables, vectors)


def as_sources(given: TableLike | Sequence[TableLike], what: str) -> list[Source]:
    if isinstance(given, str | Path | File) or is_frame(given):
        return [source_of(given, what)]
    return [source_of(each, f"{what} {number}") for number, each in enumerate(given, 1)]


def load_with(log: str, options: DataOptions) -> Dataset:
    return _load(log, options, options.model_dump(include=set(_TABLES), exclude_none=True), options.embeddings)


def _load(log: Source, options: DataOptions, tables: Mapping[str, Source], embeddings: Sequence[Source]) -> Dataset:
    file = log
    items = tables.get("items")
    if amazon.is_named(log):
        file = amazon.fetch_reviews(str(log))
        items = items or amazon.fetch_metadata(str(log))
    if (options.drop_uncoded and "sids" not in tables) or (options.all_items and not (items or "sids" in tables)):
        raise InputError("--drop-uncoded goes with --sids, and --all-items with --items or --sids.")
    sids = read_for_history(tables["sids"]) if "sids" in tables else None
    events, prompted = _events(file, options, tables)
    if prompted:
        events, sids = with_items_for_sids(events, sids, options.sid_levels or FORGE_LEVELS, log)
    more = None
    if options.all_items or prompted:  # K counts items, so those that share a prompt's SID must compete
        more = sids.ids if sids is not None else read_item_ids(items or "", options.item_column)
    allowed = sids.ids if sids is not None and options.drop_uncoded else None
    dataset = build_dataset(
        events, str(log), options.min_interactions, options.min_rating, allowed=allowed, more_items=more
    )
    del events
    dataset = _with_content(dataset, options, items, embeddings, sids)
    if "given_negatives" in tables:
        dataset = _with_negatives(dataset, tables["given_negatives"])
    return replace(dataset, splitting=options.model_copy(update={"split": "given"}) if dataset.given else options)


def _events(log: Source, options: DataOptions, tables: Mapping[str, Source]) -> tuple[pl.DataFrame, bool]:
    """The events of every part, and whether they came from prompts."""
    names = {VALIDATION: "validation", TEST: "test"}
    path = path_of(log)
    files: Mapping[int, Source] = {TRAIN: log} | {part: tables[name] for part, name in names.items() if name in tables}
    asked_for_another = "split" in options.model_fields_set and options.split != "given"
    if len(files) > 1 and (TEST not in files or asked_for_another):
        raise InputError("--validation goes with --test, and both give the split: they take no other --split.")
    if len(files) == 1 and path is not None and (siblings := sibling_parts(path)):
        files = siblings
        logger.info("Reading the parts of a split: %s.", listed(file.name for file in siblings.values()))
    frames = {part: read_events(file, options) for part, file in files.items()}
    for part, frame in frames.items():
        if differing := (set(frame.columns) ^ set(frames[TRAIN].columns)) - {"query"}:
            raise InputError(f"{files[part]} and {files[TRAIN]} differ in layout, in {listed(sorted(differing))}.")
    examples = "targets" in frames[TRAIN].columns
    if len(frames) == 1 and not examples:
        return frames[TRAIN], False
    marked = [frame.with_columns(part=pl.lit(part, pl.Int8)) for part, frame in frames.items()]
    rows = pl.concat(marked, how="diagonal")
    events = events_of(rows) if examples else rows
    return events.drop("part") if len(frames) == 1 or asked_for_another else events, examples and rows["prompted"].any()


def _with_content(
    dataset: Dataset, options: DataOptions, items: Source | None, embeddings: Sequence[Source], sids: SemanticIds | None
) -> Dataset:
    catalogue = dataset.catalogue
    counts = dict[str, int]()
    lineage = Lineage()
    if items is not None:
        catalogue, counts = with_item_text(catalogue, items, options.item_column, options.text_columns)
    if embeddings:
        vectors, vector_counts = joined_vectors(catalogue.ids, embeddings)
        catalogue = catalogue.with_vectors(vectors.values)
        lineage = vectors.lineage
        counts |= vector_counts
    if sids is not None:
        catalogue = catalogue.with_sids(sids)
        lineage = lineage.including(*sids.lineage.behaviour)
        counts["sids_outside_catalogue"] = len(sids) - len(catalogue)
    provenance = replace(dataset.provenance, content=counts, lineage=lineage)
    return replace(dataset, catalogue=catalogue, provenance=provenance)


def _with_negatives(dataset: Dataset, source: Source) -> Dataset:
    given = read_negatives(source)
    size = len(dataset.catalogue)
    users = indices_in(dataset.users, given["user"])
    items = indices_in(dataset.catalogue.ids, given["item"])
    known = (users != NO_ITEM) & (items != NO_ITEM)
    negatives = Ragged.from_rows(*np.divmod(sorted_set(users[known] * size + items[known]), size), len(dataset.users))
    counts = {"negatives_outside_catalogue": int(((users != NO_ITEM) & ~known).sum())}
    provenance = replace(dataset.provenance, content={**dataset.provenance.content, **counts})
    return replace(dataset, negatives=negatives, provenance=provenance)
