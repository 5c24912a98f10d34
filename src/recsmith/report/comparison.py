"""What a comparison shows: its tables, and its findings in plain words."""

import math
from collections.abc import Mapping, Sequence

from recsmith.evaluation.comparison import Band, Comparison, ModelSummary, PairedDifference
from recsmith.evaluation.run_results import Costs
from recsmith.report.data import describe_source
from recsmith.report.formatting import format_cost, format_count, format_interval, format_value, has_no_cutoff
from recsmith.report.grid import Grid

_SLICE_TITLES = {"item_popularity": "the target's training events", "history_length": "the length of the history"}
_NOTABLE_SHARE = 0.1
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
    notes = [
        "Paired over users. p is corrected for these rows by Holm's method; the intervals are not.",
        _describe_seeds(comparison),
    ]
    return [Grid(f"Differences in {comparison['metric']}", header, rows, notes)] if rows else []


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
            format_cost(costs["train_seconds"]),
            format_cost(costs["train_seconds"], costs["base_train_seconds"]) if costs["base"] else "",
            format_cost(costs["inference_seconds"]),
            "" if costs["latency_seconds"] is None else f"{1000 * costs['latency_seconds']:.2f} ms",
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
    """Say which model validation chose, and how it did on the test. `comparison` sets every model against that one."""
    percent = comparison["percent"]
    chosen = next(model for model in comparison["models"] if model["model"] == comparison["baseline"])
    others = sorted((model for model in comparison["models"] if model is not chosen), key=lambda model: -model["mean"])
    value = f"{format_value(chosen['mean'], percent=percent)} {format_interval(chosen['interval'], percent=percent)}"
    result = f"a test {comparison['metric']} of {value} under the {comparison['protocol']} protocol"
    findings = state_masked_repeats(comparison["protocol"], comparison["masked_share"])
    if not others:
        return [*findings, f"{chosen['model']} has {result}. Add models to see how good that is."]
    if comparison["chosen"] is None:
        findings.append(f"No model has a validation score to be chosen by. {chosen['model']} has {result}.")
    else:
        findings.append(f"Validation chose {chosen['model']}, which has {result}.")

    gaps = {pair["model"]: pair for pair in comparison["differences"]}
    runner_up = others[0]
    best_rule = next((model for model in others if model["rule_of_thumb"]), None)
    if best_rule is not runner_up:
        findings.append(
            _state_lead(f"{runner_up['model']}, the best of the others,", gaps[runner_up["model"]], percent)
        )
    if best_rule is not None:
        role = "the best other rule of thumb" if chosen["rule_of_thumb"] else "the best rule of thumb"
        findings.append(_state_lead(f"{best_rule['model']}, {role},", gaps[best_rule["model"]], percent))
    close = [model for model in others if not _is_worse(gaps[model["model"]])]
    return [*findings, _state_cheapest(chosen, close, gaps)]


def state_masked_repeats(protocol: str, share: float) -> list[str]:
    """Warn if a protocol counts many targets as misses only because they repeat the history."""
    if share <= _NOTABLE_SHARE:
        return []
    return [
        f"{share:.0%} of the test targets repeat the user's history, and {protocol} counts them as misses for every "
        "model. If repeats matter to you, use `run --keep-seen`."
    ]


def _is_worse(gap: PairedDifference) -> bool:
    return gap["significant"] and gap["mean"] < 0


def _state_lead(rival: str, gap: PairedDifference, percent: bool) -> str:
    verdict = "is significant" if gap["significant"] else "is not significant"
    size = format_value(abs(gap["mean"]), percent=percent)
    if gap["mean"] > 0:
        bounds = format_interval((gap["low"], gap["high"]), percent=percent)
        return f"On the test it trails {rival} by {size} {bounds}, which {verdict}."
    bounds = format_interval((-gap["high"], -gap["low"]), percent=percent)
    return f"On the test it leads {rival} by {size} {bounds}, which {verdict}."


def _state_cheapest(best: ModelSummary, close: Sequence[ModelSummary], gaps: Mapping[str, PairedDifference]) -> str:
    if not close:
        return "Every other model is significantly worse, so a cheaper one costs accuracy."
    latencies = {model["model"]: model["latency_seconds"] or math.inf for model in (best, *close)}
    cheapest = min([best, *close], key=lambda model: latencies[model["model"]])
    own, theirs = (f"{1000 * latencies[model['model']]:.2g} ms" for model in (cheapest, best))
    if math.inf in latencies.values():
        return f"Not significantly worse: {', '.join(model['model'] for model in close)}. Not every cost is known."
    if own == theirs:
        return f"{best['model']} is also the cheapest to serve of the models that are not significantly worse."
    loss = -gaps[cheapest["model"]]["low"] / (best["mean"] or 1)
    risk = f" It could still be up to {min(loss, 1):.0%} behind." if loss > 0 else ""
    return (
        f"The cheapest model that is not significantly worse is {cheapest['model']}: {own} a request against {theirs}."
        f"{risk}"
    )


def state_caveats(comparison: Comparison) -> list[str]:
    """Say what the findings do and do not cover."""
    return [
        "Brackets hold 95% intervals. Tests are paired, with Holm's correction, at the 5% level.",
        _describe_seeds(comparison),
    ]


def _describe_seeds(comparison: Comparison) -> str:
    trained_once = [model["model"] for model in comparison["models"] if len(model["by_seed"]) == 1]
    if len(trained_once) == len(comparison["models"]):
        return (
            "Each model was trained once, so intervals and p-values count the spread between users, and not that "
            "between seeds. `run --seed 0,1,2` counts both."
        )
    exception = f", except for the models with one seed: {', '.join(trained_once)}" if trained_once else ""
    return f"Intervals and p-values count the spread between users and between seeds{exception}."
