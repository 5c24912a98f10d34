"""The command `recsmith score`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from recsmith.cli import flags
from recsmith.cli.output import print_json


@flags.at_scale
@flags.reads_tables
def score(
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
    as_json: flags.Json = False,
) -> None:
    """Judge another tool's predictions."""
    from recsmith.evaluation import scoring
    from recsmith.report.grid import print_grid
    from recsmith.report.score import score_grid, summarise_score

    evaluation = scoring.score(
        predictions,
        truth,
        k=flags.parse_cutoffs(k),
        sids=sids,
        levels=levels,
        within_sid=within_sid,
        metrics=flags.split_names(metrics),
    )
    summary = summarise_score(evaluation)
    if as_json:
        print_json(summary)
    else:
        print_grid(score_grid(summary, str(predictions)))
