"""The reports of `sid build`, `sid inspect` and `sid sweep`."""

from recsmith.core.semantic_ids import format_levels
from recsmith.report import plots
from recsmith.report.grid import Grid
from recsmith.report.html import Code, Page, Section
from recsmith.report.plots import Chart
from recsmith.report.sids import collision_grid, group_grids, hitrate_grids, level_grid, sweep_grids
from recsmith.report.wording import Row, figure, span

_METHOD = (
    "Hitrate is the share of an item's related items among its nearest by cosine; quantized, it is of the vectors "
    "that the codes stand for. Prefix agreement is how much more often related items share a prefix than any two do. "
    "Gini is 0 where codes are used evenly. The verdict's thresholds are rules of thumb."
)
_TABLES_TO_DRAW = 20


def usage_parts(figures: Row, title: str = "Levels") -> list[Grid | Chart]:
    levels = figures["by_level"][: len(figures["by_level"]) - bool(figures["before_suffix"])]
    curves = {
        f"level {number}": [(5.0 * place, 100 * share) for place, share in enumerate(level["lorenz"])]
        for number, level in enumerate(levels, 1)
    }
    svg = plots.lines(curves | {"even use": [(0, 0), (100, 100)]}, "% of codes, least used first", "% of items")
    return [
        level_grid(figures, title),
        Chart("Lorenz curves. The further below even use, the more a few codes hold.", svg),
    ]


def inspection_page(figures: Row, table: str, command: str) -> Page:
    verdict = figures["verdict"]
    shared = (figures["before_suffix"] or figures)["items_sharing_a_sid"] / figures["items"]
    said = {"problem": list[str](), "note": list[str]()}
    for each in verdict["findings"]:
        said[each["severity"]].append(f"{each['what']} {each['advice']}")
    counted = f"{figures['items']:,} items have {figures['distinct_sids']:,} distinct SIDs."
    sharing = f"{shared:.1%} of them share theirs{' before the suffix' * bool(figures['before_suffix'])}."
    sections = [
        Section("Collisions", [collision_grid(figures), *group_grids(figures)]),
        Section("Use of the codes", usage_parts(figures)),
        Section("Meaning", list(hitrate_grids(figures))),
        Section("Method", [_METHOD, Code("To repeat it", command)]),
    ]
    findings = [verdict["summary"], f"{counted} {sharing}", *said["problem"]]
    return Page(
        "How good this SID table is", f"{table}: {format_levels(figures['levels'])}", findings, said["note"], sections
    )


def sweep_page(result: Row, command: str) -> Page:
    rows = result["results"]
    measure = result["ranked_by"]
    names = [f"{place}. {row['quantizer']} {row['shape']} {row['collisions']}" for place, row in enumerate(rows, 1)]
    best = next((row for row in rows if not row["control"]), rows[0])
    control = next(row for row in rows if row["control"])
    recipe = f"{best['quantizer']} at {best['shape']} with {best['collisions']}, from {best['input']}"
    interval = f" {span(best['score_interval'])}" if best["score_interval"] else ""
    findings = [
        f"The best table is {recipe}.",
        f"Its {measure} is {figure(best['score'])}{interval}, against {figure(control['score'])} for random codes.",
    ]
    if best["score_interval"]:
        close = sum(row["score_interval"][1] >= best["score_interval"][0] for row in rows if row is not best)
        findings.append(f"{close} of the {len(rows) - 1} other tables have an interval that overlaps its own.")
    spans = {
        name: (row["score"], *(row["score_interval"] or [row["score"]] * 2))
        for name, row in list(zip(names, rows, strict=True))[:_TABLES_TO_DRAW]
    }
    sections = [
        Section("Ranking", [*sweep_grids(result), Chart("The tables, best first.", plots.intervals(spans, measure))]),
        Section("The best table", [collision_grid(best), *usage_parts(best)]),
        Section("Method", [_METHOD, Code("To repeat it", command)]),
    ]
    return Page(
        "Which SID table is best",
        f"{len(rows)} tables of {best['items']:,} items",
        findings,
        [best["verdict"]["summary"]],
        sections,
    )
