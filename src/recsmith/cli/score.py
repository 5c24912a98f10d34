"""`recsmith score`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from recsmith.cli import flags
from recsmith.cli.output import print_json


@flags.at_scale
@flags.reads_tables
def score(
    predictions: Annotated[
        Path, Argument(metavar="PREDICTIONS", help="query_id,item_id,score, or ranked items or sids.")
    ],
    truth: Annotated[Path | None, Option(metavar="FILE", help="query_id,item_id: a row for each target.")] = None,
    sids: Annotated[Path | None, Option(metavar="TABLE", help="item_id,code_0,code_1,...")] = None,
    levels: Annotated[str | None, Option(help="The shape of the SIDs. For FORGE's files, 3x8192 by default.")] = None,
    k: Annotated[str, Option("--k", help="The cut-offs, counted in items.")] = "1,5,10",
    within_sid: Annotated[Literal["expected", "table-order"], Option(help="How items of one SID rank.")] = "expected",
    as_json: flags.Json = False,
) -> None:
    """Judge another tool's predictions."""
    from recsmith.evaluation import scoring
    from recsmith.report.grid import Grid, print_grid
    from recsmith.report.wording import figure, span

    result = scoring.score(predictions, truth, k=flags.cutoffs(k), sids=sids, levels=levels, within_sid=within_sid)
    queries = len(result.query_ids)
    if as_json:
        print_json(
            {"queries": queries, "metrics": result.metrics, "intervals": result.intervals, "counts": result.counts}
        )
        return
    rows = [[name, figure(value), span(result.intervals[name])] for name, value in result.metrics.items()]
    notes = [f"{name.replace('_', ' ')}: {number:,}" for name, number in result.counts.items() if number]
    print_grid(Grid(f"{predictions}: {queries:,} queries", ["metric", "value", "95% interval"], rows, notes))
