"""The reports of `run` and `compare`."""

import json
from collections.abc import Iterator, Sequence

from recsmith.report import plots
from recsmith.report.comparison import difference_grids, mean_grid, slice_grids
from recsmith.report.findings import caveats, findings
from recsmith.report.grid import Grid
from recsmith.report.html import Code, Page, Section
from recsmith.report.plots import Chart
from recsmith.report.results import by_protocol, headline_grid, new_item_grids, protocol_grid, warm_start_grids
from recsmith.report.sid_pages import usage_parts
from recsmith.report.wording import Row, audit_grids, cost_grid, source

_LONGEST_TITLE = 90
_SPLITS = {
    "leave-one-out": "Each user's last event is the test target, and the one before it the validation target.",
    "given": "The split into training, validation and test came with the data.",
}
_BY_TIME = "All users are cut at the same moments. A user's targets are their items in the window."
_RULES = (
    "Models learn from training events only, and validation chooses among their checkpoints: test figures choose "
    "nothing. Every model meets the same users and the same negatives. Tied scores earn their expected value under a "
    "random order, and K counts items."
)


def run_page(document: Row, comparison: Row, waiting: Sequence[str] = ()) -> Page:
    """`comparison` is of the run's own models, against the best. Those `waiting` have no results yet."""
    groups = by_protocol(document)
    data = document["data"]
    rows = groups[comparison["protocol"]]
    tables = [protocol_grid(each) for each in groups.values()] + new_item_grids(document)
    best = next(row for row in rows if row["model"] == comparison["baseline"])
    sections = [
        Section("Results", [headline_grid(document), *_charts(comparison), *difference_grids(comparison)]),
        Section("Every metric", tables),
        Section("Cost", [cost_grid(rows, comparison["protocol"])]),
        Section("Learning", [*_curves(rows), *warm_start_grids(document)]),
        Section("Slices", slice_grids(comparison)),
        Section("Semantic IDs", [part for row in rows for part in _sids(row)]),
        Section("Samples", list(_samples(best))),
        Section("Data", audit_grids(data)),
        Section(
            "Protocol", [*_protocol(document, groups), Code("To repeat it", document["command"]), *_settings(document)]
        ),
    ]
    subject = f"{source(data)}: {data['users']:,} users, {data['items']:,} items, {data['interactions']:,} events"
    notes = caveats(comparison) + data.get("audit", {}).get("warnings", [])
    unfinished = [f"This run is not finished. Still to come: {', '.join(waiting)}."] if waiting else []
    return Page("Which recommender is best", subject, findings(comparison) + unfinished, notes, sections)


def comparison_page(asked: Row, against_best: Row, command: str) -> Page:
    protocol = f"{asked['protocol']}: {asked['candidates']}. {_RULES}"
    sections = [
        Section("Results", [mean_grid(asked), *_charts(asked), *difference_grids(asked)]),
        Section("Cost", [cost_grid(asked["models"], asked["protocol"])]),
        Section("Slices", slice_grids(asked)),
        Section("Protocol", [protocol, Code("To repeat it", command)]),
    ]
    return Page(
        "Which differences are real", source(asked["data"]), findings(against_best), caveats(against_best), sections
    )


def _charts(comparison: Row) -> list[Chart]:
    models = sorted(comparison["models"], key=lambda model: -model["mean"])
    metric = f"test {comparison['metric']} under {comparison['protocol']}"
    spans = {model["model"]: (model["mean"], model["interval"][0], model["interval"][1]) for model in models}
    # Those with no learning curve go last, so that the others have the same colours here as there.
    ordered = sorted(comparison["models"], key=lambda model: not model["trained_parameters"])
    points = {model["model"]: (model["latency_seconds"], model["mean"]) for model in ordered}
    return [
        Chart("Each model, with its 95% interval.", plots.intervals(spans, metric)),
        Chart("Accuracy against cost. Up and to the left is better.", plots.accuracy_against_latency(points, metric)),
    ]


def _curves(rows: Sequence[Row]) -> list[Chart]:
    if not (trained := [row for row in rows if row["training"]]):
        return []
    return [
        Chart(
            f"Validation by {unit}. Each model keeps its best point; some validate on a sample of the users.",
            plots.lines(
                {
                    row["model"]: [(point[key], point["validation"]) for point in row["training"]["curve"]]
                    for row in trained
                },
                unit,
                trained[0]["selected_by"],
            ),
        )
        for key, unit in (("epoch", "epoch"), ("seconds", "seconds of training"))
    ]


def _sids(row: Row) -> list[Grid | Chart]:
    usage = row["details"].get("usage")
    return usage_parts(usage, f"The SIDs of {row['model']}") if usage else []


def _samples(row: Row) -> Iterator[Grid]:
    def listed(titles: Sequence[str]) -> str:
        return "\n".join(
            f"\u2022 {title[:_LONGEST_TITLE]}" + "\u2026" * (len(title) > _LONGEST_TITLE) for title in titles
        )

    cells = [
        [
            listed([*each["history"], *([f"Searched for: {each['query']}"] if each["query"] else [])]),
            listed(["\u2713 " * hit + title for title, hit in zip(each["recommended"], each["hits"], strict=True)]),
            listed(each["targets"]),
        ]
        for each in row.get("samples", [])
    ]
    if cells:
        header = ["last seen", "recommended", "chosen next"]
        note = "Test users drawn at random. \u2713 marks a hit."
        yield Grid(f"What {row['model']} recommends", header, cells, [note], text_columns=3)


def _protocol(document: Row, groups: dict[str, list[Row]]) -> list[str]:
    machine = document["environment"]
    first = document["results"][0]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return [
        f"{_SPLITS.get(first['split'], _BY_TIME)} {_RULES}",
        " ".join(f"Under {name}, the candidates are {rows[0]['candidates']}." for name, rows in groups.items()),
        f"Measured on {machine['cpu']} ({machine['system']}) with {machine['threads']} threads, and {versions}.",
    ]


def _settings(document: Row) -> list[Code]:
    settings = {row["model"]: json.dumps(row["config"], indent=1, ensure_ascii=False) for row in document["results"]}
    return [Code(f"Settings of {name}", text, folded=True) for name, text in settings.items()]
