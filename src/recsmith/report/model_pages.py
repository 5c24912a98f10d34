"""The reports of `run` and `compare`."""

import json
from collections.abc import Sequence

from recsmith.evaluation.comparison import Comparison
from recsmith.evaluation.run_results import ResultRow, RunResults, Sample
from recsmith.report import plots
from recsmith.report.beyond_accuracy import beyond_accuracy_parts
from recsmith.report.comparison import (
    cost_grid,
    difference_grids,
    mean_grid,
    slice_grids,
    state_caveats,
    state_findings,
    state_masked_repeats,
)
from recsmith.report.data import audit_grids, describe_source
from recsmith.report.grid import Grid
from recsmith.report.html import Code, Page, Section
from recsmith.report.plots import Chart
from recsmith.report.results import (
    find_masked_shares,
    group_by_protocol,
    headline_grid,
    protocol_grid,
    signal_grids,
    validation_grids,
    warm_start_grids,
)
from recsmith.report.sid_pages import usage_parts
from recsmith.report.subsets import segment_grids, subset_grids

_LONGEST_TITLE = 90
_SPLITS = {
    "leave-one-out": "Each user's last event is the test target, and the one before it the validation target.",
    "given": "The split into training, validation and test came with the data.",
    "sessions": "Sessions that begin after two cutoffs are held out whole. The last event of each is its target.",
}
_BY_TIME = "All users are cut at the same moments. A user's targets are their items in the window."
_RULES = (
    "Validation chooses each model's checkpoint, and the winner: test figures choose nothing. Every model meets the "
    "same users and the same negatives. Tied scores earn their expected value under a random order, and K counts items."
)


def run_page(run: RunResults, comparison: Comparison, waiting: Sequence[str] = ()) -> Page:
    """Build a run's report. `comparison` sets its models against the chosen. Those `waiting` are to come."""
    groups = group_by_protocol(run)
    data = run["data"]
    rows = {row["model"]: row for row in groups[comparison["protocol"]]}
    chosen = next(row for name, row in rows.items() if name == comparison["baseline"])
    sections = [
        Section("Results", [headline_grid(run), *_draw_results(comparison), *difference_grids(comparison)]),
        Section("Every metric", list(map(protocol_grid, groups.values()))),
        Section("New to training", subset_grids(run)),
        Section("Segments", segment_grids(run, with_intervals=True)),
        Section("Beyond accuracy", beyond_accuracy_parts(run)),
        Section("Cost", [cost_grid(rows, comparison["protocol"])]),
        Section(
            "Learning",
            [
                *validation_grids(run),
                *signal_grids(list(rows.values())),
                *_draw_learning_curves(list(rows.values())),
                *warm_start_grids(run),
            ],
        ),
        Section("Slices", slice_grids(comparison)),
        Section("Semantic IDs", [part for row in rows.values() for part in _describe_sids(row)]),
        Section("Samples", _tabulate_samples(chosen)),
        Section("Data", audit_grids(data)),
        Section("Protocol", [*_describe_method(run), *_list_settings(run)]),
    ]
    sizes = f"{data['users']:,} users, {data['items']:,} items, {data['interactions']:,} events"
    findings = state_run_findings(run, comparison)
    if waiting:
        findings.append(f"This run is not finished. Still to come: {', '.join(waiting)}.")
    caveats = state_caveats(comparison)
    if "audit" in data:
        caveats += data["audit"]["warnings"]
    return Page("Which recommender is best", f"{describe_source(data)}: {sizes}", findings, caveats, sections)


def state_run_findings(run: RunResults, comparison: Comparison) -> list[str]:
    """State a comparison's findings, after a warning if another of the run's protocols masks many targets."""
    warnings = [
        warning
        for protocol, share in find_masked_shares(run).items()
        if protocol != comparison["protocol"]
        for warning in state_masked_repeats(protocol, share)
    ]
    return warnings + state_findings(comparison)


def comparison_page(asked: Comparison, with_chosen: Comparison, command: str) -> Page:
    """Build the report of `compare`. The tables show the pairs that were `asked` for, and the findings the chosen."""
    method = f"{asked['protocol']}: {asked['candidates']}. {_RULES}"
    sections = [
        Section("Results", [mean_grid(asked), *_draw_results(asked), *difference_grids(asked)]),
        Section("Cost", [cost_grid({model["model"]: model for model in asked["models"]}, asked["protocol"])]),
        Section("Slices", slice_grids(asked)),
        Section("Protocol", [method, Code("To repeat it", command)]),
    ]
    subject = describe_source(asked["data"])
    return Page(
        "Which differences are real", subject, state_findings(with_chosen), state_caveats(with_chosen), sections
    )


def draw_latency(comparison: Comparison) -> str:
    """Draw each model's metric against the time of one request, as SVG."""
    # Those with no learning curve go last, so that the others have the same colours here as there.
    models = sorted(comparison["models"], key=lambda model: not model["trained_parameters"])
    points = {
        model["model"]: [(1000 * model["latency_seconds"], model["mean"])]
        for model in models
        if model["latency_seconds"] is not None
    }
    return plots.lines(points, "one request (ms)", _label_metric(comparison), log_x=True)


def _label_metric(comparison: Comparison) -> str:
    return f"test {comparison['metric']} under {comparison['protocol']}"


def _draw_results(comparison: Comparison) -> list[Chart]:
    models = sorted(comparison["models"], key=lambda model: -model["mean"])
    intervals = {model["model"]: (model["mean"], *model["interval"]) for model in models}
    return [
        Chart("Each model, with its 95% interval.", plots.intervals(intervals, _label_metric(comparison))),
        Chart("Accuracy against cost. Up and to the left is better.", draw_latency(comparison)),
    ]


def _draw_learning_curves(rows: Sequence[ResultRow]) -> list[Chart]:
    curves = {row["model"]: row["training"]["curve"] for row in rows if row["training"]}
    if not curves:
        return []
    measure = next(str(row["selected_by"]) for row in rows if row["training"])
    by_epoch = {name: [(point["epoch"], point["validation"]) for point in curve] for name, curve in curves.items()}
    by_time = {name: [(point["seconds"], point["validation"]) for point in curve] for name, curve in curves.items()}
    return [
        Chart(
            f"Validation by {unit}. Each model keeps its best point; some validate on a sample of the users.",
            plots.lines(points, unit, measure),
        )
        for unit, points in (("epoch", by_epoch), ("seconds of training", by_time))
    ]


def _describe_sids(row: ResultRow) -> list[Grid | Chart]:
    usage = row["details"].get("usage")
    return usage_parts(usage, f"The SIDs of {row['model']}") if usage else []


def _tabulate_samples(row: ResultRow) -> list[Grid]:
    lines = [_format_sample(sample) for sample in row.get("samples", [])]
    header = ["last seen", "recommended", "chosen next"]
    note = "Test users drawn at random. \u2713 marks a hit."
    return [Grid(f"What {row['model']} recommends", header, lines, [note], text_columns=3)] if lines else []


def _format_sample(sample: Sample) -> list[str]:
    history = list(sample["history"])
    if sample["query"]:
        history.append(f"Searched for: {sample['query']}")
    marked = zip(sample["recommended"], sample["hits"], strict=True)
    recommended = [f"\u2713 {title}" if hit else title for title, hit in marked]
    return [_format_bullets(titles) for titles in (history, recommended, sample["targets"])]


def _format_bullets(titles: Sequence[str]) -> str:
    short = [title if len(title) <= _LONGEST_TITLE else f"{title[:_LONGEST_TITLE]}\u2026" for title in titles]
    return "\n".join(f"\u2022 {title}" for title in short)


def _describe_method(run: RunResults) -> list[str | Code]:
    machine = run["environment"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    groups = group_by_protocol(run)
    parts: list[str | Code] = [
        f"{_SPLITS.get(run['results'][0]['split'], _BY_TIME)} {_RULES}",
        " ".join(f"Under {name}, the candidates are {rows[0]['candidates']}." for name, rows in groups.items()),
        f"Measured on {machine['cpu']} ({machine['system']}) with {machine['threads']} threads, and {versions}.",
    ]
    if run["identity"].get("refit"):
        parts.insert(
            1, "This run refits: once validation had chosen, each model learned from the validation events too."
        )
    if "command" in run:
        parts.append(Code("To repeat it", run["command"]))
    return parts


def _list_settings(run: RunResults) -> list[Code]:
    settings = {row["model"]: json.dumps(row["config"], indent=1, ensure_ascii=False) for row in run["results"]}
    return [Code(f"Settings of {name}", text, folded=True) for name, text in settings.items()]
