"""The command `recsmith score`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import print_json, show
from recsmith.core.errors import InputError

_FROM_THE_RUN = ("truth", "k", "metrics", "relevance_column", "truth_user_column", "truth_item_column")


@flags.at_scale
@flags.reads_tables
def score(
    context: Context,
    predictions: Annotated[
        Path,
        Argument(metavar="PREDICTIONS", help="A table of query_id, item_id and score, or of ranked items or sids."),
    ],
    truth: Annotated[Path | None, Option(metavar="FILE", help="A table of query_id and item_id: the targets.")] = None,
    sids: Annotated[
        Path | None, Option(metavar="TABLE", help="For ranked SIDs: a bundle, or a table of items and their codes.")
    ] = None,
    levels: Annotated[str | None, Option(help="The shape of the SIDs. For FORGE's files, 3x8192 by default.")] = None,
    k: Annotated[str, Option("--k", help="The cut-offs, counted in items.")] = "1,5,10",
    within_sid: Annotated[
        Literal["expected", "table-order"],
        Option(help="Whether the items that share a SID tie, or rank in the order of the SID table."),
    ] = "expected",
    metrics: Annotated[
        str, Option(metavar="A,B", help="Further metrics, such as HR@50, or your own as my.module:MyMetric.")
    ] = "",
    user_column: Annotated[
        str | None,
        Option(
            "--user-column",
            "--query-column",
            metavar="NAME",
            help="The column of users or queries in either file, if its name is not a usual one.",
        ),
    ] = None,
    item_column: Annotated[str | None, flags.column_option("items, or of lists of them, in either file")] = None,
    score_column: Annotated[
        str | None, Option(metavar="NAME", help="Rank by this column, highest first. With none, scores are ignored.")
    ] = None,
    distance_column: Annotated[str | None, Option(metavar="NAME", help="Rank by this column, lowest first.")] = None,
    rank_column: Annotated[
        str | None,
        Option(metavar="NAME", help="Follow this column of ranks. With none, follow the scores or else the rows."),
    ] = None,
    relevance_column: Annotated[
        str | None,
        Option(metavar="NAME", help="The truth's column that is above 0 for a target. With none, every row is one."),
    ] = None,
    truth_user_column: Annotated[str | None, flags.column_option("users or queries in the truth")] = None,
    truth_item_column: Annotated[str | None, flags.column_option("items in the truth")] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Read only such rows, in each file that has the column. May be repeated."),
    ] = None,
    into: Annotated[
        Path | None, Option(metavar="RUN_DIR", help="Add the predictions to this run as a row, on its test users.")
    ] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="With --into, what to call the row.")] = None,
    log: Annotated[Path | None, Option("--log", metavar="LOG", help="With --into, the run's log if it moved.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="With --into, replace a row that was added.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Judge another tool's predictions."""
    reading: dict[str, Any] = {
        "sids": sids,
        "levels": levels,
        "within_sid": within_sid,
        "user_column": user_column,
        "item_column": item_column,
        "score_column": score_column,
        "distance_column": distance_column,
        "rank_column": rank_column,
        "where": flags.parse_conditions(where or []),
    }
    typed = flags.list_typed(context)
    if into is not None:
        if name is None:
            raise InputError("--into needs --name, for the row.")
        if needless := typed.intersection(_FROM_THE_RUN):
            raise InputError(
                f"With --into, the run gives the targets and metrics. Drop --{min(needless).replace('_', '-')}."
            )
        _add_to_run(into, name, predictions, as_json, log=log, overwrite=overwrite, **reading)
        return
    if idle := typed & {"name", "log", "overwrite"}:
        raise InputError(f"--{min(idle)} goes with --into.")

    from recsmith.evaluation import scoring
    from recsmith.report.grid import print_grid
    from recsmith.report.score import score_grid, summarise_score

    evaluation = scoring.score(
        predictions,
        truth,
        k=flags.parse_cutoffs(k),
        metrics=flags.split_names(metrics),
        relevance_column=relevance_column,
        truth_user_column=truth_user_column,
        truth_item_column=truth_item_column,
        **reading,
    )
    summary = summarise_score(evaluation)
    if as_json:
        print_json(summary)
    else:
        print_grid(score_grid(summary, str(predictions)))


def _add_to_run(run: Path, name: str, predictions: Path, as_json: bool, **options: Any) -> None:
    from recsmith.experiment.other_tools import add_predictions
    from recsmith.report.results import headline_grid

    results = add_predictions(run, name, predictions, **options)
    show(results, lambda run: [headline_grid(run)], as_json)
