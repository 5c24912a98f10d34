"""`embed`: an item table in, one vector for each item out.

The inputs are stored by parts (inputs.py). A sample of the items is encoded, a fusion is fitted on it, and each
partition is then encoded and fused by itself (steps.py).
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.lineage import Lineage
from recsmith.data.relations import Log, Related
from recsmith.data.vector_files import VectorTable
from recsmith.data.vectors import is_archive
from recsmith.embedding.fusion import Fusion
from recsmith.embedding.inputs import store_inputs
from recsmith.embedding.partitions import ITEMS_IN_A_SHARD, Partitioning
from recsmith.embedding.result import EmbedResult
from recsmith.embedding.settings import EmbedSettings, Modality
from recsmith.embedding.steps import Embedded, Recipe, embed_items
from recsmith.io.atomic import expand, replacing
from recsmith.io.download import cache_folder
from recsmith.io.outputs import Output, OutputFile, OutputFolder, WorkFolder, guarding, protect, scratch_folder
from recsmith.io.stored import FUSION, TableMetadata, write_with_metadata
from recsmith.io.tables.sources import File, Frame, TableLike, source_of, sources_of
from recsmith.parallel.jobs import Job
from recsmith.parallel.process_group import current_group
from recsmith.parallel.scale import scale
from recsmith.parallel.sizing import is_large, size_of

_FREE_WITH_A_FUSION = {"device", "item_column", "text_columns", "image_column"}
"""The settings that say where things are, and do not change what a fusion computes."""
_ITEMS_IN_MEMORY = 1_000_000
_USUAL_WIDTHS: dict[Modality, int] = {"text": 384, "image": 384, "side": 232, "i2i": 128}
"""About how many values each modality gives an item, for an estimate before any is encoded."""
_FLOAT_BYTES = 4
_WORKING_COPIES = 3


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
) -> EmbedResult:
    """Fuse the text, pictures, side fields and ready-made vectors of each item into one vector.

    The fusion is fitted on all the items. If a file has more than a million rows or 256 MB, it is fitted on a random
    sample of at most about 131,000 items, and on those in `log` or `pairs`.

    Args:
        items: A file, a folder of shards or a frame, with `item_id` and whatever is known about the items.
        out: The Parquet file to write, with the columns `item_id` and `embedding`. The fusion is saved beside it, in
            a folder of the same name that ends in `.fusion`.
        embeddings: One or more tables of ready-made vectors, each of which is a modality.
        log: A log or a dataset. The fusion is then trained to place co-occurring items close together.
        pairs: `item_id, related_id`, to train on instead of a log.
        fusion: The folder of an earlier fusion to apply, so that new items get vectors in the same space as the old.
        cache: The folder for checkpoints and, unless the job works in shards, for encoded texts and pictures. By
            default it is in the user's cache.
        overwrite: Whether to replace the output if it exists.
        **settings: Any field of `EmbedSettings`, such as `dim`, `modalities` or `text_columns`.

    Returns:
        Where the vectors and the fusion are, how many items have each modality, and how training went.

    Example:
        >>> result = recsmith.embed("vectors.parquet", "fused.parquet", dim=4)
        >>> result["dim"], list(result["modalities"])
        (4, ['vectors 1'])
    """
    outputs = list_outputs(out, fusion, cache, overwrite=True)  # the job tells whose they are
    if fusion is not None and (log is not None or pairs is not None or settings.keys() - _FREE_WITH_A_FUSION):
        raise InputError("`fusion=` applies a finished fusion: it takes no `log=`, `pairs=` or other settings.")
    given = None if fusion is None else Fusion.load(expand(fusion), settings)
    if given is not None and list(given.widths) == ["i2i"]:
        raise InputError(f"{fusion} reads co-occurrence alone, which new items lack. Embed all the items again.")
    chosen = EmbedSettings.checked(settings, "embed") if given is None else given.fitted_settings
    source = source_of(items, "items")
    vector_sources = sources_of(embeddings, "embeddings")
    inputs = [source, *vector_sources, log, pairs, fusion, chosen.text_encoder, chosen.image_encoder]
    with guarding([*outputs, scratch_folder(scale().scratch)], inputs):
        related = Related.read(log, pairs)
        protect(related.dataset)
        cache_path = cache_folder() / "embed" if cache is None else expand(cache)
        recipe = Recipe(chosen, given, related, cache_path, current_group())
        embedded = _run_job(source, vector_sources, recipe, expand(out), overwrite)
    return _make_result(embedded, str(Path(out)), str(fusion or _name_fusion(out)))


def list_outputs(out: str | Path, fusion: str | Path | None, cache: str | Path | None, overwrite: bool) -> list[Output]:
    """List what `embed` writes with these arguments."""
    if Path(out).suffix.lower() != ".parquet":
        raise InputError(f"{out}: vectors are written as Parquet. Give `out=` a name that ends in .parquet.")
    outputs: list[Output] = [OutputFile("out", out, overwrite)]
    if fusion is None:
        outputs.append(OutputFolder("out", _name_fusion(out), FUSION, overwrite))
    if cache is not None:
        outputs.append(WorkFolder("cache", cache))
    return outputs


def _name_fusion(out: str | Path) -> Path:
    return Path(out).with_suffix(".fusion")


def _run_job(
    source: File | Frame, vector_sources: Sequence[File | Frame], recipe: Recipe, path: Path, overwrite: bool
) -> Embedded:
    chosen = recipe.settings
    given = recipe.fusion
    related = recipe.related
    large = _is_large([source, *vector_sources])
    computed = chosen.model_dump(mode="json", exclude={"device"})  # so that a CPU can finish what a GPU began
    identity = [computed, None if given is None else given.space, related.fingerprint]
    job = Job(scale(), [source, *vector_sources], identity, large=large, out=path)
    overwrite = overwrite or job.was_publishing
    outputs: list[Output] = [OutputFile("out", path, overwrite)]
    fusion_out = _name_fusion(path) if given is None else None
    if fusion_out is not None:
        outputs.append(OutputFolder("out", fusion_out, FUSION, overwrite))
    for output in outputs:
        output.check_free()

    vectors = [VectorTable.open(each, job) for each in vector_sources] if chosen.uses("vectors") else []
    related_ids = pl.Series(dtype=pl.String) if related.relations is None else related.relations.ids
    partitioning = Partitioning.plan(job, size_of(source).rows, related_ids, large=large)
    _require_room(job, [source, *vector_sources], vectors, partitioning, chosen, path)
    with job.running():
        inputs = store_inputs(job, source, vectors, partitioning, chosen, outputs)
        embedded = embed_items(job, inputs, recipe)
        job.begin_publishing()
        _publish(embedded, inputs.lineage, path, fusion_out, overwrite)
    return embedded


def _is_large(sources: Sequence[File | Frame]) -> bool:
    """Tell whether the inputs are too large to fit the fusion on. A caller who holds one in memory has the room."""
    if any(isinstance(source, Frame) or is_archive(source) for source in sources):
        return False
    return is_large(*sources, most_rows=_ITEMS_IN_MEMORY)


def _require_room(
    job: Job,
    sources: Sequence[File | Frame],
    vectors: Sequence[VectorTable],
    partitioning: Partitioning,
    settings: EmbedSettings,
    out: Path,
) -> None:
    shard_rows = job.shard_rows(ITEMS_IN_A_SHARD)
    if shard_rows is None:
        return
    rows = size_of(sources[0]).rows
    encoded_width = sum(width for modality, width in _USUAL_WIDTHS.items() if settings.uses(modality))
    item_bytes = _FLOAT_BYTES * (encoded_width + sum(table.width for table in vectors))
    sampled = partitioning.estimate_sample_size(rows)
    written = _FLOAT_BYTES * rows * settings.dim
    advice = "Lower `scaling(shard_rows=)`."
    if sampled >= min(rows, shard_rows):
        advice = (
            f"The fusion is fitted on {sampled:,} items at once. Name only the `modalities=` that they have, give "
            "fewer pairs, or embed some of the items first and apply their `fusion=` to all."
        )
    job.require_room(
        f"Embedding {rows:,} items",
        memory=_WORKING_COPIES * item_bytes * max(sampled, min(rows, shard_rows)),
        work=2 * sum(size_of(source).bytes for source in sources) + sampled * item_bytes + written,
        outputs={out: 2 * written},
        advice=advice,
    )


def _publish(embedded: Embedded, inherited: Lineage, out: Path, fusion_out: Path | None, overwrite: bool) -> None:
    """Write the vectors and, if it is new, the fusion. The slow part comes first, so that the two appear together."""
    fusion = embedded.fusion
    lineage = replace(fusion.lineage.including(*inherited.behaviour), space=fusion.space)
    with replacing(out) as draft:
        write_with_metadata(draft, embedded.read_vectors(), TableMetadata(lineage))
        if fusion_out is not None:
            fusion.save(fusion_out, overwrite)


def _make_result(embedded: Embedded, out: str, fusion: str) -> EmbedResult:
    side_fields = embedded.fusion.side_fields
    return {
        "out": out,
        "fusion": fusion,
        "items": embedded.counts["items"],
        "dim": embedded.fusion.dim,
        "modalities": embedded.counts["modalities"],
        "side_fields": {name: "labels" if quantiles is None else "amount" for name, quantiles in side_fields.items()},
        "items_without_content": embedded.counts["without_content"]["count"],
        "training": embedded.training,
    }
