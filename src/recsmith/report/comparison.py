"""What a comparison shows: its tables, and its findings in plain words."""

from collections.abc import Mapping, Sequence

from recsmith.core.progress import duration
from recsmith.evaluation.comparison import Band, Comparison, ModelSummary, PairedDifference
from recsmith.evaluation.run_results import Costs
from recsmith.report.data import describe_source
from recsmith.report.formatting import format_count, format_interval, format_value, has_no_cutoff
from recsmith.report.grid import Grid

_SLICE_TITLES = {"item_popularity": "the target's training events", "history_length": "the length of the history"}
_COST_HEADER = (
    "model",
    "training",
    "with its\nbases",
    "inference",
    "one\nrequest",
    "trained\nparameters",
    "all\nparameters",
    "peak\nmemory",
)


def comparison_grids(comparison: Comparison) -> list[Grid]:
    """Lay out all that `compare` prints."""
    costs = cost_grid({model["model"]: model for model in comparison["models"]}, comparison["protocol"])
    return [mean_grid(comparison), *difference_grids(comparison), costs, *slice_grids(comparison)]


def mean_grid(comparison: Comparison) -> Grid:
    """Lay out each model's mean, with its interval and its spread over seeds."""
    metric = comparison["metric"]
    percent = comparison["percent"]
    rows = [
        [
            model["model"],
            format_value(model["mean"], percent=percent),
            format_interval(model["interval"], percent=percent),
            str(len(model["by_seed"])),
            "" if model["seed_sd"] is None else format_value(model["seed_sd"], percent=percent),
        ]
        for model in comparison["models"]
    ]
    notes = [f"{comparison['protocol']}: {comparison['candidates']}."]
    for model in comparison["models"]:
        if model["beam_width"] and has_no_cutoff(metric):
            notes.append(f"The {metric} of {model['model']} is cut off at its beam of {model['beam_width']:,}.")
    users = f"{comparison['queries']:,} users"
    if comparison["sampled"]:
        users = f"a sample of {users}"
    title = f"Test {metric} under {comparison['protocol']} on {describe_source(comparison['data'])}: {users}"
    return Grid(title, ["model", metric, "95% interval", "seeds", "sd over seeds"], rows, notes)


def difference_grids(comparison: Comparison) -> list[Grid]:
    """Lay out the paired differences, if there are two models or more."""
    percent = comparison["percent"]
    rows = [
        [
            f"{pair['model']} - {pair['against']}",
            format_value(pair["mean"], percent=percent, signed=True),
            format_interval((pair["low"], pair["high"]), percent=percent, signed=True),
            f"{pair['p_holm']:.3f}" if pair["p_holm"] >= 0.001 else "<0.001",
            _describe_direction(pair),
        ]
        for pair in comparison["differences"]
    ]
    header = ["pair", "difference", "95% interval", "p", "at 5%"]
    note = (
        "Paired over users, each averaged over seeds. p is corrected for these rows by Holm's method; the intervals "
        "are not. Neither covers the spread over seeds."
    )
    return [Grid(f"Differences in {comparison['metric']}", header, rows, [note])] if rows else []


def _describe_direction(pair: PairedDifference) -> str:
    if not pair["significant"]:
        return "not shown"
    return "better" if pair["mean"] > 0 else "worse"


def slice_grids(comparison: Comparison) -> list[Grid]:
    """Lay out the metric by the target's popularity, and by the length of the history."""
    grids = []
    for name, bands in comparison["slices"].items():
        rows = []
        for model in comparison["models"]:
            values = [band["values"][model["model"]] for band in bands]
            rows.append([model["model"], *(format_value(value, percent=comparison["percent"]) for value in values)])
        title = f"{comparison['metric']} by {_SLICE_TITLES[name]}"
        grids.append(Grid(title, ["model", *map(_describe_band, bands)], rows))
    return grids


def _describe_band(band: Band) -> str:
    ends = str(band["to"]) if band["from"] == band["to"] else f"{band['from']} to {band['to']}"
    return f"{ends}\n({band['queries']:,} users)"


def cost_grid(models: Mapping[str, Costs], protocol: str) -> Grid:
    """Lay out what each model costs, from its row under one protocol or from its means over seeds."""
    rows = [
        [
            name,
            duration(costs["train_seconds"]),
            duration(costs["train_seconds"] + costs["base_train_seconds"]) if costs["base"] else "",
            duration(costs["inference_seconds"]),
            f"{1000 * costs['latency_seconds']:.2f} ms",
            format_count(costs["trained_parameters"]),
            format_count(costs["parameters"]),
            f"{costs['peak_memory_bytes'] / 1e9:.1f} GB" if costs["peak_memory_bytes"] else "",
        ]
        for name, costs in models.items()
    ]
    notes = [
        f"Inference is for all test users under {protocol}; one request is the median time to recommend ten items. "
        "Peak memory is the whole process's during training (torch's, on a GPU)."
    ]
    if bases := [f"{name} on {costs['base']}" for name, costs in models.items() if costs["base"]]:
        notes.append(f"Built on a base: {', '.join(bases)}.")
    return Grid("Cost", _COST_HEADER, rows, notes)


def state_findings(comparison: Comparison) -> list[str]:
    """Say which model did best, and by how much. `comparison` sets every model against that one."""
    percent = comparison["percent"]
    metric = comparison["metric"]
    best = next(model for model in comparison["models"] if model["model"] == comparison["baseline"])
    others = sorted((model for model in comparison["models"] if model is not best), key=lambda model: -model["mean"])
    value = f"{format_value(best['mean'], percent=percent)} {format_interval(best['interval'], percent=percent)}"
    result = f"a test {metric} of {value} under the {comparison['protocol']} protocol"
    if not others:
        return [f"{best['model']} has {result}. Add models to see how good that is."]

    gaps = {pair["model"]: pair for pair in comparison["differences"]}
    second = others[0]["model"]
    gap = gaps[second]
    lead = format_value(-gap["mean"], percent=percent)
    lead_interval = format_interval((-gap["high"], -gap["low"]), percent=percent)
    verdict = "is significant" if gap["significant"] else "is not significant: on other users, it could go either way"
    close = [model for model in others if not gaps[model["model"]]["significant"]]
    return [
        f"{best['model']} did best, with {result}.",
        f"Its lead over {second}, {lead} {lead_interval}, {verdict}.",
        _state_cheapest(best, close, gaps),
    ]


def _state_cheapest(best: ModelSummary, close: Sequence[ModelSummary], gaps: Mapping[str, PairedDifference]) -> str:
    if not close:
        return "Every other model is significantly worse, so a cheaper one costs accuracy."
    cheapest = min([best, *close], key=lambda model: model["latency_seconds"])
    if cheapest is best:
        return f"{best['model']} is also the cheapest to serve of the models that are not significantly worse."
    own, theirs = (f"{1000 * model['latency_seconds']:.2g} ms" for model in (cheapest, best))
    loss = -gaps[cheapest["model"]]["low"] / (best["mean"] or 1)
    return (
        f"The cheapest model that is not significantly worse is {cheapest['model']}: {own} a request against {theirs}. "
        f"It could still be up to {min(loss, 1):.0%} behind."
    )


def state_caveats(comparison: Comparison) -> list[str]:
    """Say what the findings do not cover."""
    notes = ["Brackets hold 95% intervals over users. Tests are paired, with Holm's correction, at the 5% level."]
    if comparison["best_on_validation"] not in (None, comparison["baseline"]):
        notes.append(f"By validation alone, one would have chosen {comparison['best_on_validation']}.")
    if all(len(model["by_seed"]) == 1 for model in comparison["models"]):
        notes.append("Each model was trained once; --seed 0,1,2 shows how much a seed matters.")
    return notes
