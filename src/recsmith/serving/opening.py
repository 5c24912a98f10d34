"""Opening a saved model to recommend with, together with what has become known about the items since."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.core.recommender import Recommender
from recsmith.core.wording import count_of
from recsmith.data.items import has_text_column, read_item_ids, with_item_text
from recsmith.io.tables.sources import source_of
from recsmith.models.base import Model
from recsmith.models.loading import load_model
from recsmith.serving.arrivals import reads_content, with_new_items


def open_model(
    folder: Path,
    device: str = "auto",
    model_class: type | str | None = None,
    sids: str | Path | None = None,
    items: str | Path | None = None,
    embeddings: Sequence[str | Path] = (),
    known_only: bool = False,
) -> Recommender:
    """Load a model.

    With `sids`, a generator takes that later state of its table. `items` gives titles and, like `embeddings`, new
    items to a model that reads content, unless it is to recommend `known_only`.
    """
    model = load_model(folder, device, model_class=model_class)
    if sids is not None:
        if not hasattr(model, "with_sids"):
            raise InputError(f"{folder} holds a {model.kind} model, which uses no SIDs. Drop `sids=`.")
        model = model.with_sids(sids)
    if items is not None:
        _update_titles(model, items)
    if known_only or (items is None and not embeddings):
        return model
    if embeddings or reads_content(model):
        return with_new_items(model, items, embeddings=embeddings)
    listed = read_item_ids(source_of(cast(str, items), "items"))
    if unknown := int((~listed.is_in(model.catalogue.ids.implode())).sum()):
        logger.info("%s has %s that this model of ids alone cannot recommend.", items, count_of(unknown, "new item"))
    return model


def _update_titles(model: Model, items: str | Path) -> None:
    """Take titles from a column of a usual name. The table may lack one, or list new items alone."""
    source = source_of(items, "items")
    catalogue = model.catalogue
    if not has_text_column(source) or not read_item_ids(source).is_in(catalogue.ids.implode()).any():
        return
    titles = with_item_text(Catalogue(catalogue.ids), source)[0].titles
    if titles is not None:
        model.catalogue = replace(
            catalogue, titles=titles if catalogue.titles is None else titles.fill_null(catalogue.titles)
        )
