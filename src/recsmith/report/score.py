"""What `recsmith score` prints."""

from typing_extensions import TypedDict

from recsmith.evaluation.result import Evaluation
from recsmith.report.formatting import format_interval, format_value
from recsmith.report.grid import Grid


class ScoreSummary(TypedDict):
    """The document that `recsmith score --json` prints."""

    queries: int
    """How many queries have a target."""
    metrics: dict[str, float]
    """The mean of each metric over the queries."""
    intervals: dict[str, tuple[float, float]]
    """The 95% interval of each metric."""
    counts: dict[str, int]
    """How many queries, targets and predictions were missing or repeated."""


def summarise_score(evaluation: Evaluation) -> ScoreSummary:
    """Reduce what `score` returned to its figures."""
    return {
        "queries": len(evaluation.query_ids),
        "metrics": evaluation.metrics,
        "intervals": evaluation.intervals,
        "counts": dict(evaluation.counts),
    }


def score_grid(summary: ScoreSummary, name: str) -> Grid:
    """Lay out the metrics of the predictions with this name, and note each count that is not zero."""
    rows = [
        [metric, format_value(value), format_interval(summary["intervals"][metric])]
        for metric, value in summary["metrics"].items()
    ]
    notes = [f"{what.replace('_', ' ')}: {count:,}" for what, count in summary["counts"].items() if count]
    return Grid(f"{name}: {summary['queries']:,} queries", ["metric", "value", "95% interval"], rows, notes)
