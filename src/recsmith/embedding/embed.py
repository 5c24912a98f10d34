"""`embed`: an item table in, one vector for each item out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recsmith.core.errors import InputError
from recsmith.data.loading import as_sources
from recsmith.data.related import Log, Related
from recsmith.data.vectors import write_vectors
from recsmith.embedding.fusion import Fusion
from recsmith.embedding.large_embedding import check_room, in_shards
from recsmith.embedding.recipe import Recipe, as_fitted
from recsmith.embedding.settings import EmbedSettings
from recsmith.io.atomic import refuse_to_overwrite, replacing
from recsmith.io.download import cache_folder
from recsmith.io.folders import FUSION
from recsmith.io.tables.sources import TableLike, source_of
from recsmith.parallel.job import Job
from recsmith.parallel.sizing import streams

_FREE_WITH_A_FUSION = {"device", "item_column", "text_columns", "image_column"}
_ITEMS_IN_MEMORY = 1_000_000


def embed(
    items: TableLike,
    out: str | Path,
    *,
    embeddings: TableLike | Sequence[TableLike] = (),
    log: Log | None = None,
    pairs: TableLike | None = None,
    fusion: str | Path | None = None,
    cache: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Write `item_id, embedding` to a Parquet file, and the fusion that made them to a folder beside it.

    With `log` or `pairs`, the fusion learns from co-occurrence. With `fusion`, that earlier one is applied instead,
    so that new items get vectors in the same space as the old.
    """
    path = Path(out)
    folder = Path(out).with_suffix(".fusion")
    if path.suffix.lower() != ".parquet":
        raise InputError(f"{path}: vectors are written as Parquet. Give --out a name that ends in .parquet.")
    if fusion is not None and (log is not None or pairs is not None or settings.keys() - _FREE_WITH_A_FUSION):
        raise InputError("--fusion applies a finished fusion: it takes no --log, --pairs or other settings.")
    given = None if fusion is None else Fusion.load(Path(fusion), settings)
    options = EmbedSettings.checked(settings, "embed") if given is None else as_fitted(given)
    tables = [source_of(items, "items"), *as_sources(embeddings, "embeddings")]
    recipe = Recipe(
        options, given, Related.read(log, pairs), cache_folder() / "embed" if cache is None else Path(cache)
    )
    job = None
    if streams(*tables, most_rows=_ITEMS_IN_MEMORY):
        key = options.model_dump(mode="json"), given and given.space, recipe.related.fingerprint
        job = Job(list(map(str, tables)), key, path)
        overwrite |= job.was_publishing
    refuse_to_overwrite(path, overwrite)
    if given is None:
        FUSION.check_free(folder, overwrite)

    if job is not None:
        check_room(job, tables, recipe, path)
        with job.running():
            result = in_shards(job, tables, recipe, path)
    else:
        model, vectors, result = recipe.apply(tables[0], tables[1:])
        with replacing(path) as draft:  # the slow part first, so that the two appear together
            write_vectors(draft, vectors)
            if given is None:
                model.save(folder, overwrite)
    return {"out": str(path), "fusion": str(fusion or folder), **result}
