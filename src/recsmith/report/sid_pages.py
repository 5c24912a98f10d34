"""The HTML reports of `sid build`, `sid inspect` and `sid sweep`."""

from recsmith.core.semantic_ids import format_levels
from recsmith.report import plots
from recsmith.report.formatting import format_interval, format_value
from recsmith.report.grid import Grid
from recsmith.report.html import Code, Page, Section
from recsmith.report.plots import Chart
from recsmith.report.sids import sweep_grids, tabulate_collisions, tabulate_groups, tabulate_hitrate, tabulate_levels
from recsmith.sid.results import CodeUsage, InspectResult, SweepResult, SweepRow

_METHOD = (
    "Hitrate is the share of an item's related items among its nearest by cosine; quantized, it is of the vectors "
    "that the codes stand for. Prefix agreement is how much more often related items share a prefix than any two do. "
    "Gini is 0 where codes are used evenly. The verdict's thresholds are rules of thumb."
)
_TABLES_TO_DRAW = 20


def usage_parts(usage: CodeUsage, title: str = "Levels") -> list[Grid | Chart]:
    """Show how a table uses its codes, as a table and as Lorenz curves."""
    levels = usage["by_level"] if usage["before_suffix"] is None else usage["by_level"][:-1]
    curves = {}
    for number, level in enumerate(levels, 1):
        step = 100 / (len(level["lorenz"]) - 1)
        curves[f"level {number}"] = [(step * index, 100 * share) for index, share in enumerate(level["lorenz"])]
    curves["even use"] = [(0, 0), (100, 100)]
    svg = plots.lines(curves, "% of codes, least used first", "% of items")
    chart = Chart("Lorenz curves. The further below even use, the more a few codes hold.", svg)
    return [tabulate_levels(usage, title), chart]


def inspection_page(result: InspectResult, table_name: str, command: str) -> Page:
    """Make the report of `sid inspect` or `sid build`."""
    shared = (result["before_suffix"] or result)["items_sharing_a_sid"] / result["items"]
    when = "" if result["before_suffix"] is None else " before the suffix"
    findings = [
        result["verdict"]["summary"],
        f"{result['items']:,} items have {result['distinct_sids']:,} distinct SIDs. "
        f"{shared:.1%} of them share theirs{when}.",
    ]
    caveats: list[str] = []
    for finding in result["verdict"]["findings"]:
        sentences = findings if finding["severity"] == "problem" else caveats
        sentences.append(f"{finding['what']} {finding['advice']}")
    sections = [
        Section("Collisions", [tabulate_collisions(result, result["items_without_sid"]), *tabulate_groups(result)]),
        Section("Use of the codes", usage_parts(result)),
        Section("Meaning", list(tabulate_hitrate(result))),
        Section("Method", [_METHOD, Code("To repeat it", command)]),
    ]
    subtitle = f"{table_name}: {format_levels(result['levels'])}"
    return Page("How good this SID table is", subtitle, findings, caveats, sections)


def sweep_page(result: SweepResult, command: str) -> Page:
    """Make the report of `sid sweep`."""
    rows = result["results"]
    best = next((row for row in rows if not row["control"]), rows[0])
    scores = {}
    for rank, row in enumerate(rows[:_TABLES_TO_DRAW], 1):
        low, high = row["score_interval"] or (row["score"], row["score"])
        scores[f"{rank}. {row['quantizer']} {row['shape']} {row['collisions']}"] = (row["score"], low, high)
    ranking = Chart("The tables, best first.", plots.intervals(scores, result["ranked_by"]))
    sections = [
        Section("Ranking", [*sweep_grids(result), ranking]),
        Section("The best table", [tabulate_collisions(best), *usage_parts(best)]),
        Section("Method", [_METHOD, Code("To repeat it", command)]),
    ]
    subtitle = f"{len(rows)} tables of {best['items']:,} items"
    findings = _describe_best(result, best)
    return Page("Which SID table is best", subtitle, findings, [best["verdict"]["summary"]], sections)


def _describe_best(result: SweepResult, best: SweepRow) -> list[str]:
    rows = result["results"]
    control = next(row for row in rows if row["control"])
    interval = best["score_interval"]
    score = format_value(best["score"])
    if interval is not None:
        score += f" {format_interval(interval)}"
    findings = [
        f"The best table is {best['quantizer']} at {best['shape']} with {best['collisions']}, from {best['input']}.",
        f"Its {result['ranked_by']} is {score}, against {format_value(control['score'])} for random codes.",
    ]
    if interval is not None:
        others = [row["score_interval"] for row in rows if row is not best]
        close = [other for other in others if other is not None and other[1] >= interval[0]]
        findings.append(f"{len(close)} of the {len(others)} other tables have an interval that overlaps its own.")
    return findings
