"""The tables of what the models' lists show, beside their accuracy."""

from collections.abc import Sequence

from recsmith.evaluation.run_results import ResultRow, RunResults, find_protocol
from recsmith.report import plots
from recsmith.report.formatting import format_interval, format_value
from recsmith.report.grid import Grid
from recsmith.report.plots import Chart
from recsmith.report.results import format_metric, group_by_protocol, is_percent

_HEADINGS = {"coverage": "coverage", "novelty": "novelty", "head_share": "head share", "exposure_gini": "exposure Gini"}
_SHARES = ("coverage", "head_share")
_MEANINGS = (
    "Coverage is the share of the catalogue that is in any list, and it grows with the number of users. Novelty is the "
    "mean of -log2 of an item's share of the training events. Head share is the share of the slots that go to the most "
    "popular tenth of the items. The Gini is 0 if all are shown equally often, and near 1 if a few take every slot."
)


def beyond_accuracy_grids(run: RunResults) -> list[Grid]:
    """Lay out the figures for the terminal: under the first protocol that has them, and without intervals."""
    return [_tabulate(rows, with_intervals=False) for rows in _list_measured(run)[:1]]


def beyond_accuracy_parts(run: RunResults) -> list[Grid | Chart | str]:
    """Lay out the figures for the report: under each protocol that has them, and against accuracy under the first."""
    measured = _list_measured(run)
    if not measured:
        return [
            "Coverage, novelty, head share and exposure Gini are measured when a model is tested against the whole "
            "catalogue, as under the full and forge protocols, unless its log is streamed. No row of this run has them."
        ]
    grids = [_tabulate(rows, with_intervals=True) for rows in measured]
    return [*grids, _MEANINGS, _draw_trade_off(measured[0])]


def _list_measured(run: RunResults) -> list[list[ResultRow]]:
    return [rows for rows in group_by_protocol(run).values() if any(row.get("beyond_accuracy") for row in rows)]


def _tabulate(rows: Sequence[ResultRow], with_intervals: bool) -> Grid:
    accuracy = find_protocol(rows[0])["selects_on"]
    figures = {row["model"]: each for row in rows if (each := row.get("beyond_accuracy"))}
    lines = []
    for row in rows:
        if row["model"] not in figures:
            continue
        own = figures[row["model"]]
        cells = [format_metric(row, accuracy)]
        bounds = [format_interval(row["intervals"][accuracy], percent=is_percent(row, accuracy))]
        for name in _HEADINGS:
            cells.append(format_value(own["metrics"][name], percent=name in _SHARES))
            bounds.append(format_interval(own["intervals"][name], percent=name in _SHARES))
        if with_intervals:
            cells = [f"{cell}\n{ends}" for cell, ends in zip(cells, bounds, strict=True)]
        lines.append([row["model"], *cells])

    notes = []
    tied = [
        f"{name} ({each['tied_lists'] / each['queries']:.0%})"
        for name, each in figures.items()
        if each["tied_lists"] >= each["queries"] / 100
    ]
    if tied:
        notes.append(f"Lists that end among equal scores, where a fixed hash of the ids chooses: {', '.join(tied)}.")
    if lacking := [row["model"] for row in rows if row["model"] not in figures]:
        notes.append(f"Not measured for {', '.join(lacking)}. Delete a model's file in ranks/ to have it tested again.")
    k = next(iter(figures.values()))["k"]
    title = f"What the top {k} lists show under {rows[0]['protocol']}"
    if with_intervals:
        title += ", with 95% intervals"
    return Grid(title, ["model", accuracy, *_HEADINGS.values()], lines, notes)


def _draw_trade_off(rows: Sequence[ResultRow]) -> Chart:
    accuracy = find_protocol(rows[0])["selects_on"]
    # Those with no learning curve go last, so that each model has the colour that it has in the other charts.
    points = {
        row["model"]: [(100 * figures["metrics"]["coverage"], row["metrics"][accuracy])]
        for row in sorted(rows, key=lambda row: not row["trained_parameters"])
        if (figures := row.get("beyond_accuracy"))
    }
    svg = plots.lines(points, "coverage (% of the catalogue)", f"test {accuracy} under {rows[0]['protocol']}")
    return Chart("Accuracy against coverage. Up and to the right is better.", svg)
