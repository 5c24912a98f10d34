"""`recsmith sid ...`"""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import print_json, report_writer, show
from recsmith.core.errors import InputError

_VECTORS = "item_id,embedding: a file, or a folder of shards."
_POLICIES = "none, suffix, knn:N, random:N or i2i:N."
_Table = Annotated[Path, Argument(metavar="TABLE", help="A bundle, or our, FORGE's, LETTER's or MiniOneRec's table.")]
_Shape = Annotated[str | None, Option(help="Such as 3x8192, for a table that does not say.")]
_Cutoffs = Annotated[str, Option("--k", help="Neighbours, for the embedding hitrate.")]


@flags.at_scale
@flags.reads_a_log
def build(
    context: Context,
    vectors: Annotated[Path, Argument(metavar="VECTORS", help=_VECTORS)],
    out: Annotated[Path, Option(metavar="DIR", help="The bundle.")],
    levels: Annotated[str, Option(help="Such as 3x8192 or 1024,4096,32768.")] = "3x256",
    quantizer: Annotated[str, Option(metavar="NAME", help="rq-kmeans, rq-vae, opq or random.")] = "rq-kmeans",
    collisions: Annotated[str, Option(metavar="POLICY", help=_POLICIES)] = "suffix",
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    seed: flags.Seed = 0,
    sample: Annotated[int | None, Option(metavar="N", help="Fit on at most so many vectors.")] = None,
    k: _Cutoffs = "20,100",
    items: flags.Items = None,
    report: flags.Report = None,
    assignments: flags.Assignments = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Give every item a Semantic ID, and judge the result."""
    from recsmith.experiment.config import plain_settings
    from recsmith.report.sid_pages import inspection_page
    from recsmith.report.sids import inspection_grids
    from recsmith.sid.quantizers.registry import quantizer_type
    from recsmith.sid.sid_folders import build_sids_into

    write_report = report_writer(report, overwrite)
    kind = quantizer_type(quantizer)
    chosen = kind(levels, seed, **kind.settings_type.checked(plain_settings(assignments or ()), quantizer).model_dump())
    figures = build_sids_into(
        vectors,
        out,
        quantizer=chosen,
        collisions=collisions,
        log=flags.dataset(context.params),
        pairs=pairs,
        seed=seed,
        sample=sample,
        k=flags.cutoffs(k),
        items=items,
        overwrite=overwrite,
    )
    write_report(partial(inspection_page, figures, str(out)))
    show(figures, inspection_grids, as_json)
    if not as_json:
        print(f"Bundle: {out}")


@flags.at_scale
@flags.reads_a_log
def inspect(
    context: Context,
    table: _Table,
    levels: _Shape = None,
    embeddings: Annotated[Path | None, Option(metavar="VECTORS", help="By default, those that a bundle keeps.")] = None,
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    k: _Cutoffs = "20,100",
    items: flags.Items = None,
    report: flags.Report = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Judge a SID table without training a generator."""
    from recsmith.report.sid_pages import inspection_page
    from recsmith.report.sids import inspection_grids
    from recsmith.sid.commands import inspect_sids

    write_report = report_writer(report, overwrite)
    cutoffs = flags.cutoffs(k)
    dataset = flags.dataset(context.params)
    figures = inspect_sids(
        table, levels=levels, embeddings=embeddings, log=dataset, pairs=pairs, k=cutoffs, items=items
    )
    write_report(partial(inspection_page, figures, str(table)))
    show(figures, inspection_grids, as_json)


@flags.reads_a_log
def sweep(
    context: Context,
    vectors: Annotated[list[Path], Argument(metavar="VECTORS...", help="One file of vectors for each input.")],
    quantizers: Annotated[str, Option("--quantizers", "--quantizer", metavar="A,B")] = "rq-kmeans,opq",
    levels: Annotated[list[str] | None, Option(help="A shape; 3x256 by default. May repeat.")] = None,
    collisions: Annotated[str, Option(metavar="A,B", help=_POLICIES)] = "suffix",
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    k: _Cutoffs = "20,100",
    seed: flags.Seed = 0,
    rank_by: Annotated[str | None, Option(help="hitrate, prefix-agreement, variance-explained or trained.")] = None,
    train: Annotated[bool, Option("--train", help="Also train the generator on each table.")] = False,
    assignments: flags.Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Save the best as a bundle.")] = None,
    report: flags.Report = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Rank every combination of inputs, quantizers, shapes and policies, against random codes."""
    from recsmith.experiment.config import settings_by_name
    from recsmith.experiment.sweep import sweep_sids
    from recsmith.report.sid_pages import sweep_page
    from recsmith.report.sids import sweep_grids
    from recsmith.sid.commands import DEFAULT_LEVELS

    write_report = report_writer(report, overwrite)
    result = sweep_sids(
        vectors,
        quantizers=flags.names(quantizers),
        levels=levels or [DEFAULT_LEVELS],
        collisions=flags.names(collisions),
        k=flags.cutoffs(k),
        settings=settings_by_name(assignments or ()),
        log=flags.dataset(context.params),
        pairs=pairs,
        seed=seed,
        rank_by=rank_by,
        train=train,
        out=out,
        overwrite=overwrite,
    )
    write_report(partial(sweep_page, result))
    show(result, sweep_grids, as_json)


@flags.at_scale
@flags.reads_a_log
def append(
    context: Context,
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A folder that `sid build` wrote.")],
    vectors: Annotated[Path | None, Argument(metavar="VECTORS", help=f"{_VECTORS} Old items may be there.")] = None,
    retire: Annotated[Path | None, Option(metavar="FILE", help="A table with the item_id of those that leave.")] = None,
    retire_missing: Annotated[bool, Option("--retire-missing", help="Retire the items that VECTORS lacks.")] = False,
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    no_refit: Annotated[bool, Option("--no-refit", help="Skip the trial refit, which costs a build.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a new bundle, and leave this one alone.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Give new items SIDs and retire old ones. No published SID moves."""
    from recsmith.report.sids import append_grids
    from recsmith.sid.sid_folders import append_sids_into

    if vectors is None and retire is None:
        raise InputError("Give the vectors of new items, or --retire FILE, or both.")
    report = append_sids_into(
        bundle,
        vectors,
        retire=retire or (),
        retire_missing=retire_missing,
        log=flags.dataset(context.params),
        pairs=pairs,
        refit=not no_refit,
        out=out,
        overwrite=overwrite,
    )
    show(report, append_grids, as_json)


@flags.reads_tables
def export(
    table: _Table,
    out: Annotated[Path, Option(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet; .json for LETTER.")],
    layout: Annotated[Literal["recsmith", "forge", "letter"], Option()] = "recsmith",
    direction: Annotated[Literal["item-to-sid", "sid-to-items"], Option()] = "item-to-sid",
    levels: _Shape = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Write a SID table in our layout, FORGE's or LETTER's, in either direction."""
    from recsmith.sid.commands import export_sids

    result = export_sids(table, out, layout=layout, direction=direction, levels=levels, overwrite=overwrite)
    if as_json:
        print_json(result)
    else:
        print(f"Wrote {result['rows']:,} rows to {out}.")
