"""`load_stream`: FORGE's files and a SID table of any size, converted once into a cache and then read from there."""

from collections.abc import Callable
from pathlib import Path

from recsmith.core.dataset import Provenance
from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import format_levels, parse_levels
from recsmith.core.streamed_dataset import StreamedDataset
from recsmith.data.event_shards import SHARD_ROWS, open_shards, write_shards
from recsmith.data.index_files import map_index
from recsmith.data.indexed_rows import UNKNOWN_SID, ForgeFile, RowReader
from recsmith.data.options import DataOptions
from recsmith.data.sid_tables import FORGE_LEVELS, find_table, read_table_metadata
from recsmith.io.checksums import DamagedError
from recsmith.io.download import cache_folder
from recsmith.io.outputs import protect, scratch_folder
from recsmith.io.stored import EVENT_SHARDS, SID_INDEX, FolderFormat
from recsmith.io.tables.sources import File, file_of
from recsmith.parallel.jobs import identify_work
from recsmith.parallel.process_group import ProcessGroup, current_group
from recsmith.parallel.scale import Scale, scale
from recsmith.parallel.sizing import is_large
from recsmith.sid.indexing import build_index

_OPTIONS = {"sids", "test", "validation", "sid_levels", "drop_uncoded", "all_items"}


def load_stream(
    log: str | Path,
    *,
    sids: str | Path,
    test: str | Path,
    validation: str | Path | None = None,
    sid_levels: str | None = None,
    drop_uncoded: bool = False,
) -> StreamedDataset:
    """Open FORGE's prompt or sequence files for `run`, without loading the training rows or the SID table.

    The first call converts both into `~/.cache/recsmith/streams`, or into the `scratch` of `scaling`. Only `generator`
    with `item_features=False` can be trained on the result.

    Args:
        log: The training rows: a file, or a folder of shards.
        sids: A SID bundle or a table of Semantic IDs. Its items are the catalogue.
        test: The test rows.
        validation: The validation rows. By default, about 1,000 training rows give up their last event.
        sid_levels: The shape of the SIDs. For prompts, it is 3x8192 by default.
        drop_uncoded: Drop the events of item ids that the table lacks, instead of refusing the file.

    Returns:
        What `run` takes in the place of a dataset.

    Example:
        >>> stream = recsmith.load_stream("prompts.csv", sids="sids", test="test-prompts.csv", sid_levels="3x8")
        >>> settings = {"item_features": False, "dim": 16, "max_epochs": 1}
        >>> recsmith.run(stream, ["generator"], protocols="forge", settings=settings, out="runs/stream")["chosen"]
        'generator'
    """
    files = {name: str(path) for name, path in {"sids": sids, "test": test, "validation": validation}.items() if path}
    options = DataOptions.checked(files | {"sid_levels": sid_levels, "drop_uncoded": drop_uncoded}, "load_stream")
    return load_stream_with(str(log), options, scale(), current_group())


def should_stream(log: str, options: DataOptions) -> bool:
    """Tell whether a run's files can be streamed, and are large enough to need it."""
    if _explain_options(options) is not None or not Path(log).expanduser().exists():
        return False
    return is_large(file_of(log), file_of(str(options.sids))) and ForgeFile.find(file_of(log)) is not None


def _explain_options(options: DataOptions) -> str | None:
    if options.sids is None or options.test is None:
        return "A streamed log needs its SID table and its test file. Give them with `sids=` and `test=`."
    others = options.model_dump(exclude_defaults=True, exclude=_OPTIONS)
    if others.get("split") == "given":
        del others["split"]
    if options.overrides_given_split or others:
        return f"A streamed log is read as it stands, and has no content. Drop `{min(others, default='split')}=`."
    return None


def load_stream_with(log: str, options: DataOptions, size: Scale, group: ProcessGroup) -> StreamedDataset:
    """Do the work of `load_stream`, with options that may have come from flags or from a config file."""
    if refusal := _explain_options(options):
        raise InputError(refusal)
    training, test = _recognise(log), _recognise(str(options.test))
    validation = None if options.validation is None else _recognise(options.validation)
    parts = [part for part in (training, validation, test) if part is not None]
    table = file_of(str(options.sids))
    sources = [*(part.source for part in parts), table]
    protect(*sources, against=scratch_folder(size.scratch))
    levels = options.sid_levels or (FORGE_LEVELS if any(part.is_prompts for part in parts) else None)
    cache = size.scratch or cache_folder() / "streams"
    index = cache / f".index-{identify_work(Scale(), [table], [levels])}"
    shards = cache / f".shards-{identify_work(size, sources, [levels, options.drop_uncoded])}"

    def convert_rows() -> None:
        catalogue = map_index(index)  # a mapping of its own, so that the pages which it reads are let go of
        found = catalogue.index.levels
        if levels is not None and found != parse_levels(levels):
            raise InputError(f"{table}: its SIDs have the levels {format_levels(found)}. Give them with `sid_levels=`.")
        logger.info("Writing the rows as shards into %s.", shards)
        write_shards(shards, RowReader(catalogue, options), training, validation, test, size.shard_rows or SHARD_ROWS)

    with group.main_process_first():
        _make_once(SID_INDEX, index, lambda: build_index(table, levels, index, size))
        _make_once(EVENT_SHARDS, shards, convert_rows)
    found = open_shards(shards)
    _warn_of_doubts(table, found.dropped.get(UNKNOWN_SID, 0))
    return StreamedDataset(
        catalogue=map_index(index),
        stream=found.stream,
        validation=found.validation,
        test=found.test,
        provenance=Provenance(log, dropped=found.dropped, files=tuple(each.path.absolute() for each in sources)),
        splitting=options.model_copy(update={"split": "given"}),
        shard_rows=size.shard_rows,
    )


def _recognise(name: str) -> ForgeFile:
    found = ForgeFile.find(file_of(name))
    if found is None:
        raise InputError(
            f"{name} cannot be streamed. It needs FORGE's columns: user and answer, input and output, "
            "or user_history and target_item. It may have no column of user ids or of queries."
        )
    return found


def _make_once(stored: FolderFormat, folder: Path, make: Callable[[], None]) -> None:
    if stored.is_at(folder):
        try:
            stored.open(folder, dict)
        except DamagedError as error:
            logger.warning("%s. It is made again.", str(error).partition(". ")[0].removesuffix("."))
        else:
            logger.info("Using %s again: %s.", stored.noun, folder)
            return
    make()


def _warn_of_doubts(table: File, unknown_sids: int) -> None:
    if unknown_sids:
        logger.warning("%s events name a SID that no item of %s has, and are left out.", f"{unknown_sids:,}", table)
    for behaviour in read_table_metadata(find_table(table)).lineage.behaviour:
        logger.warning("The SIDs learned from %s. If it held test events, figures are too high.", behaviour.source)
