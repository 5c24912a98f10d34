"""The `recsmith sid` commands: build, inspect, sweep, append and export."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import guarding_command, print_json, report_writer, show
from recsmith.core.errors import InputError
from recsmith.core.wording import count_of

if TYPE_CHECKING:
    from recsmith.sid.quantizers.registry import QuantizerLike

_VECTORS = "A table of item_id,embedding: a file, or a folder of shards."
_QUANTIZERS = "rq-kmeans, rq-vae, opq, multi-vq, random, or your own as my.module:MyClass."
_POLICIES = "none, suffix, knn:N, random:N or i2i:N, where N is the most items on one SID; or the control merge:N."
_Table = Annotated[Path, Argument(metavar="TABLE", help="A bundle, or our, FORGE's, LETTER's or MiniOneRec's table.")]
_Shape = Annotated[str | None, Option(help="The table's shape, such as 3x8192, if it does not state it.")]
_Cutoffs = Annotated[str, Option("--k", help="The numbers of neighbours for the embedding hitrate.")]
_OwnQuantizer = Annotated[
    str | None,
    Option(metavar="MODULE:CLASS", help="Your own quantizer, if it built the bundle. Repeat its --set flags too."),
]


@flags.at_scale
@flags.reads_a_log
def build(
    context: Context,
    vectors: Annotated[Path, Argument(metavar="VECTORS", help=_VECTORS)],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the bundle to.")],
    levels: Annotated[str, Option(help="The codes at each level, such as 3x8192 or 1024,4096,32768.")] = "3x256",
    quantizer: Annotated[str, Option(metavar="NAME", help=_QUANTIZERS)] = "rq-kmeans",
    collisions: Annotated[str, Option(metavar="POLICY", help=f"For items with the same codes: {_POLICIES}")] = "suffix",
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    seed: flags.Seed = 0,
    sample: Annotated[int | None, Option(metavar="N", help="Fit the quantizer on at most this many vectors.")] = None,
    k: _Cutoffs = "20,100",
    items: flags.Items = None,
    report: flags.Report = None,
    assignments: flags.Assignments = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Give every item a Semantic ID, and judge the result."""
    from recsmith.experiment.config import parse_settings
    from recsmith.io.outputs import OutputFolder
    from recsmith.io.stored import SID_BUNDLE
    from recsmith.report.sid_pages import inspection_page
    from recsmith.report.sids import inspection_grids
    from recsmith.sid.build import build_sids_into
    from recsmith.sid.quantizers.registry import choose_quantizer

    write_report = report_writer(report)
    # Your own quantizer may have levels of its own, which the default must not contradict.
    source = context.get_parameter_source("levels")
    is_default = source is not None and source.name == "DEFAULT"
    chosen = choose_quantizer(quantizer, None if is_default else levels, seed, **parse_settings(assignments or ()))
    # Whether a bundle may be replaced is left to the build, which knows if it is that of its own stopped job.
    with guarding_command(context.params, OutputFolder("out", out, SID_BUNDLE, overwrite=True)):
        result = build_sids_into(
            vectors,
            out,
            quantizer=chosen,
            collisions=collisions,
            log=flags.load_log(context.params),
            pairs=pairs,
            seed=seed,
            sample=sample,
            k=flags.parse_cutoffs(k),
            items=items,
            overwrite=overwrite,
        )
        write_report(partial(inspection_page, result, str(out)))
    show(result, inspection_grids, as_json)
    if not as_json:
        print(f"Bundle: {out}")


@flags.at_scale
@flags.reads_a_log
def inspect(
    context: Context,
    table: _Table,
    levels: _Shape = None,
    embeddings: Annotated[
        Path | None, Option(metavar="VECTORS", help="The items' vectors. The default is the bundle's sample.")
    ] = None,
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    k: _Cutoffs = "20,100",
    items: flags.Items = None,
    quantizer: _OwnQuantizer = None,
    assignments: flags.Assignments = None,
    report: flags.Report = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Judge a SID table without training a generator."""
    from recsmith.io.outputs import protect
    from recsmith.report.sid_pages import inspection_page
    from recsmith.report.sids import inspection_grids
    from recsmith.sid.inspect import inspect_sids

    write_report = report_writer(report)
    with guarding_command(context.params):
        dataset = flags.load_log(context.params)
        protect(dataset)
        result = inspect_sids(
            table,
            levels=levels,
            embeddings=embeddings,
            k=flags.parse_cutoffs(k),
            quantizer=_import_own_quantizer(quantizer, assignments),
            log=dataset,
            pairs=pairs,
            items=items,
        )
        write_report(partial(inspection_page, result, str(table)))
    show(result, inspection_grids, as_json)


@flags.reads_a_log
def sweep(
    context: Context,
    vectors: Annotated[list[Path], Argument(metavar="VECTORS...", help="One file of vectors for each input.")],
    quantizers: Annotated[
        str, Option("--quantizers", "--quantizer", metavar="A,B", help=f"Any of {_QUANTIZERS}")
    ] = "rq-kmeans,opq",
    levels: Annotated[list[str] | None, Option(help="A shape to try. May repeat. The default is 3x256.")] = None,
    collisions: Annotated[str, Option(metavar="A,B", help=f"Any of {_POLICIES}")] = "suffix",
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    k: _Cutoffs = "20,100",
    seed: flags.Seed = 0,
    rank_by: Annotated[
        str | None, Option(help="What to rank by: hitrate, prefix-agreement, variance-explained or trained.")
    ] = None,
    train: Annotated[bool, Option("--train", help="Also train a generator on each table. Needs --log.")] = False,
    model: Annotated[
        str, Option(metavar="NAME", help="What --train trains: generator, generator-codes, generator-lm or tiger.")
    ] = "generator",
    one_at_a_time: Annotated[
        bool, Option("--one-at-a-time", help="Vary one thing at a time, from the first of each, as FORGE does.")
    ] = False,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of options. Flags override it.")] = None,
    assignments: flags.Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Save the best table as a bundle.")] = None,
    report: flags.Report = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Rank every combination of inputs, quantizers, shapes and policies, against random codes."""
    from recsmith.experiment.config import parse_settings_by_name
    from recsmith.experiment.sweep import sweep_sids
    from recsmith.experiment.sweep_config import add_config_file
    from recsmith.io.outputs import OutputFolder
    from recsmith.io.stored import SID_BUNDLE
    from recsmith.report.sid_pages import sweep_page
    from recsmith.report.sids import sweep_grids
    from recsmith.sid.quantizers.registry import DEFAULT_LEVELS

    write_report = report_writer(report)
    options: dict[str, Any] = {
        "quantizers": flags.split_names(quantizers),
        "levels": levels or [DEFAULT_LEVELS],
        "collisions": flags.split_names(collisions),
        "k": flags.parse_cutoffs(k),
        "settings": parse_settings_by_name(assignments or ()),
        "seed": seed,
        "rank_by": rank_by,
        "train": train,
        "model": model,
        "one_at_a_time": one_at_a_time,
    }
    with guarding_command(context.params, None if out is None else OutputFolder("out", out, SID_BUNDLE, overwrite)):
        if config is not None:
            options = add_config_file(config, options, flags.list_typed(context))
        result = sweep_sids(
            vectors, log=flags.load_log(context.params), pairs=pairs, out=out, overwrite=overwrite, **options
        )
        write_report(partial(sweep_page, result))
    show(result, sweep_grids, as_json)


@flags.at_scale
@flags.reads_a_log
def append(
    context: Context,
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A folder that `sid build` wrote.")],
    vectors: Annotated[
        Path | None, Argument(metavar="VECTORS", help=f"{_VECTORS} It may hold published items too.")
    ] = None,
    retire: Annotated[
        Path | None, Option(metavar="FILE", help="A table with the item_id of the items to retire.")
    ] = None,
    retire_missing: Annotated[bool, Option("--retire-missing", help="Retire the items that VECTORS lacks.")] = False,
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    no_refit: Annotated[bool, Option("--no-refit", help="Skip the trial refit, which costs a build.")] = False,
    quantizer: _OwnQuantizer = None,
    assignments: flags.Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a new bundle, and leave this one alone.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Give new items SIDs and retire old ones. No published SID moves."""
    from recsmith.report.sids import append_grids
    from recsmith.sid.append import append_sids_into, describe_target

    if vectors is None and retire is None:
        raise InputError("Give the vectors of new items, or --retire FILE, or both.")
    with guarding_command(context.params, describe_target(bundle, out)):
        result = append_sids_into(
            bundle,
            vectors,
            retire=retire or (),
            retire_missing=retire_missing,
            log=flags.load_log(context.params),
            pairs=pairs,
            refit=not no_refit,
            quantizer=_import_own_quantizer(quantizer, assignments),
            out=out,
            overwrite=overwrite,
        )
    show(result, append_grids, as_json)


@flags.reads_tables
def export(
    table: _Table,
    out: Annotated[Path, Option(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet; .json for LETTER.")],
    layout: Annotated[Literal["recsmith", "forge", "letter"], Option(help="Whose layout to write.")] = "recsmith",
    direction: Annotated[
        Literal["item-to-sid", "sid-to-items"], Option(help="A row for each item, or for each SID.")
    ] = "item-to-sid",
    levels: _Shape = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Write a SID table in our layout, FORGE's or LETTER's, in either direction."""
    from recsmith.sid.export import export_sids

    result = export_sids(table, out, layout=layout, direction=direction, levels=levels, overwrite=overwrite)
    if as_json:
        print_json(result)
    else:
        print(f"Wrote {count_of(result['rows'], 'row')} to {out}.")


def _import_own_quantizer(path: str | None, assignments: list[str] | None) -> "QuantizerLike | None":
    """Import the class that built a bundle, and bind its settings."""
    from recsmith.core.plugins import import_object
    from recsmith.experiment.config import parse_settings

    settings = parse_settings(assignments or ())
    if path is None:
        if settings:
            raise InputError("--set goes with --quantizer. A built-in quantizer's settings are stored in its bundle.")
        return None
    found = import_object(path)
    if not settings:
        return found
    if not callable(found):
        raise InputError(f"{path} is not a class, so it takes no settings. Drop --set.")
    return partial(found, **settings)
