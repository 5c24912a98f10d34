"""`recsmith run` and `recsmith demo`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import print_json

if TYPE_CHECKING:
    from recsmith.experiment.study import Repeats

_Out = Annotated[
    Path | None, Option(metavar="DIR", help="The folder for the results, models and report. By default, one in runs/.")
]
_Overwrite = Annotated[bool, Option("--overwrite", help="Replace a different run or model that the folder holds.")]
_MODELS_HELP = (
    "The models to train. By default: the rules of thumb that suit the log, sasrec, sasrec-content, hybrid, generator, "
    "teacher and slmrec. Name your own as my.module:MyClass."
)
_PROTOCOLS_HELP = (
    "The protocols to test under. By default: slmrec, full and forge. Validation uses the first. "
    "Name your own as my.module:MY_PROTOCOL."
)
_METRICS_HELP = "Metrics to report besides each protocol's, such as HR@50, or your own as my.module:MyMetric."
_SET_HELP = "Change a setting of every model (max_epochs=5) or of one (teacher.layers=4). May be repeated."


@flags.at_scale
@flags.reads_a_log
def run(
    context: Context,
    log: Annotated[str | None, Argument(metavar="LOG", help=flags.LOG_HELP)] = None,
    items: flags.Items = None,
    embeddings: flags.Embeddings = None,
    sids: flags.Sids = None,
    all_items: flags.AllItems = False,
    drop_uncoded: flags.DropUncoded = False,
    models: Annotated[str | None, Option(metavar="A,B", help=_MODELS_HELP)] = None,
    protocols: Annotated[str | None, Option(metavar="A,B", help=_PROTOCOLS_HELP)] = None,
    metrics: Annotated[str | None, Option(metavar="A,B", help=_METRICS_HELP)] = None,
    segment_by: Annotated[
        str | None,
        Option(metavar="NAME", help="Also give the metrics for each value of this column of the log or of --items."),
    ] = None,
    keep_seen: flags.KeepSeen = False,
    refit: Annotated[
        bool,
        Option(
            "--refit",
            help="Once validation has chosen, train each model on the validation events too, and then test it.",
        ),
    ] = False,
    seed: Annotated[str | None, Option(metavar="N", help="The training seed, or several, as in 0,1,2.")] = None,
    negatives_seed: Annotated[
        int | None, Option(metavar="N", help="The seed of the sampled negatives and of samples of users.")
    ] = None,
    test_users: Annotated[int | None, Option(metavar="N", help="Test on a seeded sample of N users.")] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Read settings from a file. --set and flags override it.")
    ] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help=_SET_HELP)] = None,
    warm_start: Annotated[
        str | None, Option(metavar="RUN_DIR", help="Start training from the weights of an earlier run.")
    ] = None,
    out: _Out = None,
    overwrite: _Overwrite = False,
    device: flags.Device = None,
    text_columns: flags.TextColumns = None,
    as_json: flags.Json = False,
) -> None:
    """Train models on a log and compare them in one table.

    Run the same command again to resume after a stop. Run it with other --models to add them to the table.

    FORGE's files are streamed from disk if they are large, or with --shard-rows, and the only model is a generator
    with item_features=false.
    """
    from recsmith.experiment.config import build_config
    from recsmith.experiment.study import run_logs
    from recsmith.io.tables.sources import file_of
    from recsmith.parallel.process_group import current_group
    from recsmith.parallel.scale import scale

    given = flags.select_given(context.params, "config", "assignments", "out", "overwrite", "as_json")
    settings = build_config(None if config is None else file_of(config), assignments or (), given)
    _show(run_logs(settings, out, overwrite, scale(), current_group()), as_json)


def demo(out: _Out = None, overwrite: _Overwrite = False, as_json: flags.Json = False) -> None:
    """Try `run` on a generated shop, with no data and no network."""
    from recsmith.experiment.study import run_demo
    from recsmith.parallel.process_group import current_group

    _show(run_demo(out, overwrite, current_group()), as_json)
    if not as_json:
        print("This shop is generated and its language model is not pretrained. For real data:")
        print("  recsmith run interactions.csv --items items.csv")


def _show(study: "list[Repeats]", as_json: bool) -> None:
    from recsmith.evaluation.comparison import compare
    from recsmith.evaluation.run_folder import REPORT
    from recsmith.experiment.command_line import format_fit_command
    from recsmith.experiment.study import combine_runs
    from recsmith.report.beyond_accuracy import beyond_accuracy_grids
    from recsmith.report.comparison import mean_grid
    from recsmith.report.grid import Grid, print_grid
    from recsmith.report.model_pages import state_run_findings
    from recsmith.report.results import headline_grid, warm_start_grids
    from recsmith.report.subsets import segment_grids, subset_grids

    if as_json:
        print_json(combine_runs(study))
        return
    for repeats in study:
        for each in repeats:
            for grid in (
                headline_grid(each),
                *beyond_accuracy_grids(each),
                *subset_grids(each),
                *segment_grids(each, with_intervals=False),
                *warm_start_grids(each),
            ):
                print_grid(grid)
        comparison = compare([each["folder"] for each in repeats], repeats[0]["results"][0]["protocol"])
        if len(repeats) > 1:
            print_grid(mean_grid(comparison))
        if len(comparison["models"]) == len({row["model"] for row in repeats[0]["results"]}):
            # Otherwise the folder holds more models than the table above, and the findings would be about those too.
            print_grid(Grid("Findings", [], [], state_run_findings(repeats[0], comparison)))
    for repeats in study:
        for each in repeats:
            print(f"Report: {Path(each['folder']) / REPORT}")
    chosen = combine_runs(study).get("chosen")
    if chosen is not None and (command := format_fit_command(study[-1][0], chosen)):
        print(f"To train {chosen} on every event, for serving:\n  {command}")
