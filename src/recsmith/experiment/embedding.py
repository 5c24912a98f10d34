"""`embed`: an item table in, one vector for each item out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recsmith.core.errors import InputError, listed
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.progress import log as notes
from recsmith.data.download import cache_folder
from recsmith.data.item_fields import read_item_fields
from recsmith.data.loading import as_paths
from recsmith.data.vectors import write_vectors
from recsmith.embedding.contrast import train_fusion
from recsmith.embedding.fusion import Fusion, fused
from recsmith.embedding.modalities import gather_blocks, require
from recsmith.embedding.settings import EmbedSettings
from recsmith.embedding.side import describe_fields
from recsmith.experiment.relations import Log, Related
from recsmith.storage.atomic import refuse_to_overwrite, replacing
from recsmith.storage.folders import FUSION

_FREE_WITH_A_FUSION = {"device", "item_column", "text_columns", "image_column"}


def embed(
    items: str | Path,
    out: str | Path,
    *,
    embeddings: str | Path | Sequence[str | Path] = (),
    log: Log | None = None,
    pairs: str | Path | None = None,
    fusion: str | Path | None = None,
    cache: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Write `item_id, embedding` to a Parquet file, and the fusion that made them to a folder beside it.

    With `log` or `pairs`, the fusion learns from co-occurrence. With `fusion`, that earlier one is applied instead,
    so that new items get vectors in the same space as the old.
    """
    path, folder = Path(out), Path(out).with_suffix(".fusion")
    if path.suffix.lower() != ".parquet":
        raise InputError(f"{path}: vectors are written as Parquet. Give --out a name that ends in .parquet.")
    refuse_to_overwrite(path, overwrite)
    if fusion is None:
        FUSION.check_free(folder, overwrite)
        given, options = None, EmbedSettings.checked(settings, "embed")
    else:
        if log is not None or pairs is not None or settings.keys() - _FREE_WITH_A_FUSION:
            raise InputError("--fusion applies a finished fusion: it takes no --log, --pairs or other settings.")
        given = Fusion.load(Path(fusion), settings)
        kinds = {name.partition(" ")[0] for name in given.widths}
        options = given.settings.model_copy(update={"modalities": tuple(kinds)})
    store = cache_folder() / "embed" if cache is None else Path(cache)

    fields = read_item_fields(items, options.item_column, options.image_column, options.side_columns)
    related = Related.read(log, pairs)
    relations = related.among(fields.ids)
    wants_side = not options.modalities or "side" in options.modalities
    side = given.side if given else describe_fields(fields.side) if wants_side else {}
    blocks = gather_blocks(fields, as_paths(embeddings), side, options, store)
    require(blocks, () if given else options.modalities, items)
    related.check(*(block.lineage for block in blocks))
    bare = ~np.any([block.present for block in blocks], axis=0)
    if bare.any():
        notes.warning("With nothing to embed, these items share one vector: %s.", listed(fields.ids.filter(bare), 5))

    model = given or Fusion.untrained(blocks, side, options)
    inputs = model.inputs(blocks)
    training = relations and train_fusion(model, inputs, relations, store)
    lineage = model.lineage.including(*(each for block in blocks for each in block.lineage.behaviour))
    vectors = ItemVectors(fields.ids, fused(model.network, inputs), replace(lineage, space=model.space))
    with replacing(path) as draft:  # the slow part first, so that the two appear together
        write_vectors(draft, vectors)
        if given is None:
            model.save(folder, overwrite)
    return {
        "out": str(path),
        "fusion": str(fusion or folder),
        "items": len(vectors),
        "dim": vectors.width,
        "modalities": {block.name: {"items": len(block.values), "width": block.values.shape[1]} for block in blocks},
        "side_fields": {name: "labels" if quantiles is None else "amount" for name, quantiles in side.items()},
        "items_without_content": int(bare.sum()),
        "training": training,
    }
