"""The tables of one run."""

from collections.abc import Sequence

from recsmith.core.progress import format_duration
from recsmith.core.training_summary import CurvePoint
from recsmith.core.wording import count_of
from recsmith.evaluation.metrics import is_built_in
from recsmith.evaluation.protocols import PROTOCOLS
from recsmith.evaluation.run_results import PREDICTIONS, ResultRow, RunResults, find_protocol
from recsmith.report.data import describe_source, name_queries
from recsmith.report.formatting import format_cost, format_count, format_interval, format_value, has_no_cutoff
from recsmith.report.grid import Grid

_EARLY_STOPS = {
    "max_epochs": "Stopped by max_epochs, and may gain from more",
    "time_budget": "Stopped by time_budget, and may gain from more",
    "clock": "Ran out of time_budget before its planned updates, so a second run may differ",
}


def group_by_protocol(run: RunResults) -> dict[str, list[ResultRow]]:
    """Group a run's rows by the name of their protocol."""
    groups: dict[str, list[ResultRow]] = {}
    for row in run["results"]:
        groups.setdefault(row["protocol"], []).append(row)
    return groups


def headline_grid(run: RunResults) -> Grid:
    """Lay out the one table: each model's main metrics under each protocol, and its cost."""
    groups = group_by_protocol(run)
    columns = [
        (protocol, metric)
        for protocol, rows in groups.items()
        for metric in _choose_headline_metrics(rows, alone=len(groups) == 1)
    ]
    by_cell = {(row["model"], row["protocol"]): row for row in run["results"]}
    by_model = {row["model"]: row for row in run["results"]}
    timed_protocol = next(iter(groups), "")

    lines = []
    for model, row in by_model.items():
        values = [format_metric(by_cell.get((model, protocol)), metric) for protocol, metric in columns]
        timed = by_cell.get((model, timed_protocol))
        inference = "" if timed is None else format_cost(timed["inference_seconds"])
        reads = ", ".join(row.get("reads", []))
        lines.append(
            [model, reads, *values, format_cost(row["train_seconds"]), inference, format_count(row["parameters"])]
        )
    metric_headings = [f"{protocol}\n{metric}" for protocol, metric in columns]
    header = ["model", "reads", *metric_headings, "training", f"{timed_protocol}\ninference", "parameters"]

    notes = [
        _describe_protocol(rows, [metric for name, metric in columns if name == protocol])
        for protocol, rows in groups.items()
    ]
    notes += _describe_selection(
        list(by_model.values()), run["data"].get("validation_users", run["data"]["test_users"])
    )
    notes += _describe_task(run)
    notes += _describe_choice(run)
    return Grid(_title_run(run), header, lines, notes, text_columns=2)


def _choose_headline_metrics(rows: Sequence[ResultRow], alone: bool) -> list[str]:
    """A lone protocol shows its metrics; among several, each shows the one it selects on. Added ones always show."""
    name = rows[0]["protocol"]
    selects_on = find_protocol(rows[0])["selects_on"]
    metrics = _list_metrics(rows)
    if name in PROTOCOLS:
        usual = PROTOCOLS[name].metric_names
        shown = [metric for metric in usual if not metric.startswith("Recall")] if alone else [selects_on]
        return shown + [metric for metric in metrics if metric not in usual]
    return [metric for metric in metrics if alone or metric == selects_on or not is_built_in(metric)]


def _list_metrics(rows: Sequence[ResultRow]) -> list[str]:
    return list(dict.fromkeys(metric for row in rows for metric in row["metrics"]))


def _title_run(run: RunResults) -> str:
    tested = run["identity"]["test_users"]
    total = run["data"]["test_users"]
    seed = run["identity"]["seed"]
    users = f"{tested:,}" if tested == total else f"a sample of {tested:,} of {total:,}"
    return f"Test results on {describe_source(run['data'])}: {users} {name_queries(run['data'])}, seed {seed}"


def is_percent(row: ResultRow, metric: str) -> bool:
    """Tell whether a row's protocol shows a metric as a percentage."""
    return find_protocol(row)["percent"] and is_built_in(metric)


def format_metric(row: ResultRow | None, metric: str) -> str:
    """Format one metric of a row, with a star if a beam cuts it off."""
    if row is None or metric not in row["metrics"]:
        return ""
    value = format_value(row["metrics"][metric], percent=is_percent(row, metric))
    return f"{value}*" if row["beam_width"] and has_no_cutoff(metric) else value


def _describe_protocol(rows: Sequence[ResultRow], shown_metrics: Sequence[str]) -> str:
    first = rows[0]
    sentences = [f"{first['protocol']}: {first['candidates']}."]
    if short := first["counts"].get("queries_short_of_negatives"):
        sentences.append(f"{short:,} users have fewer such items, and meet all that they have.")
    if masked := first["counts"].get("masked_targets"):
        sentences.append(f"{masked:,} targets repeat the history and count as misses.")
    cut_off = " and ".join(filter(has_no_cutoff, shown_metrics))
    ending = f", which cuts off its {cut_off} (*)." if cut_off else "."
    for row in rows:
        if row["beam_width"]:
            limit = "has lists of" if row["kind"] == PREDICTIONS else "uses a beam of"
            sentences.append(f"{row['model']} {limit} {row['beam_width']:,}{ending}")
    return " ".join(sentences)


def _describe_selection(rows: Sequence[ResultRow], validation_users: int) -> list[str]:
    by_rule: dict[str, list[str]] = {}
    for row in rows:
        rule = row["selected_by"]
        if rule is None:
            continue
        if (row["validation_users"] or validation_users) < validation_users:
            rule += f", on a sample of {row['validation_users']:,} users"
        by_rule.setdefault(rule, []).append(row["model"])
    notes = [f"Selected by {rule}: {', '.join(names)}." for rule, names in by_rule.items()]
    for reason, meaning in _EARLY_STOPS.items():
        if names := [row["model"] for row in rows if row["training"] and row["training"]["stopped_by"] == reason]:
            notes.append(f"{meaning}: {', '.join(names)}.")
    return notes


def _describe_choice(run: RunResults) -> list[str]:
    notes = []
    if refitted := dict.fromkeys(row["model"] for row in run["results"] if row.get("refit")):
        notes.append(f"Refitted on the validation events too, before the test: {', '.join(refitted)}.")
    if ranked := dict.fromkeys(row["model"] for row in run["results"] if row["details"].get("signals")):
        notes.append(f"Fitted on validation targets, and validated out of fold: {', '.join(ranked)}.")
    if added := dict.fromkeys(row["model"] for row in run["results"] if row["kind"] == PREDICTIONS):
        notes.append(f"Another tool's predictions, which were not validated and cannot be chosen: {', '.join(added)}.")
    chosen = run.get("chosen")
    if chosen is not None:
        validation = run["validation"]
        notes.append(
            f"Chosen: {chosen}, by validation {validation['metric']} under {validation['protocol']} "
            f"on the same {validation['users']:,} {name_queries(run['data'])} for every model."
        )
    return notes


def validation_grids(run: RunResults) -> list[Grid]:
    """Lay out the validation scores that chose the winner, best first."""
    if not run.get("chosen"):
        return []
    validation = run["validation"]
    ordered = sorted(validation["scores"].items(), key=lambda entry: -entry[1])
    title = f"Validation under {validation['protocol']}, on {validation['users']:,} {name_queries(run['data'])}"
    note = "These scores choose the winner. Test figures only describe it."
    return [
        Grid(title, ["model", validation["metric"]], [[name, format_value(score)] for name, score in ordered], [note])
    ]


def signal_grids(rows: Sequence[ResultRow]) -> list[Grid]:
    """Lay out which signals each learned ranker leaned on."""
    grids = []
    for row in rows:
        shares: dict[str, float] = row["details"].get("signals") or {}
        lines = [[name, f"{share:.1%}"] for name, share in sorted(shares.items(), key=lambda entry: -entry[1])]
        note = (
            "A signal's share of the ranker's gain: how far it scores the targets above the other candidates. "
            "Signals that overlap share their credit."
        )
        if lines:
            grids.append(Grid(f"What {row['model']} leans on", ["signal", "share"], lines, [note]))
    return grids


def find_masked_shares(run: RunResults) -> dict[str, float]:
    """Return, for each protocol, the share of the test targets that it masks as repeats of the history."""
    data = run["data"]
    window = data.get("window") or data.get("given")
    targets = data["test_users"] if window is None else window["test_targets"]
    masking = [row["protocol"] for row in run["results"] if row["counts"].get("masked_targets")]
    return dict.fromkeys(masking, data["repeated_test_targets"] / targets)


def _describe_task(run: RunResults) -> list[str]:
    notes = []
    data = run["data"]
    if window := data.get("window"):
        whose = "A user's targets are all their items"
        if data.get("test_searches"):
            whose = "Each text that a user searched for is a query. Its targets are the items that it led them to"
        notes.append(f"{whose} in the test window: {window['test_targets']:,} in all.")
        if new_users := data.get("new_users", window["test_users_without_history"]):
            notes[-1] += f" These figures leave out {count_of(new_users, 'user')} with no earlier event."
    if run["data"].get("searches"):
        readers = dict.fromkeys(row["model"] for row in run["results"] if row.get("reads_query"))
        notes.append(f"Search task. Reading the query: {', '.join(readers) or 'none'}. Others see the history alone.")
    return notes + [f"Left out {name}: {reason}." for name, reason in run["skipped"].items()]


def protocol_grid(rows: Sequence[ResultRow]) -> Grid:
    """Lay out every metric of one protocol, with its interval."""
    metrics = _list_metrics(rows)

    def format_cell(row: ResultRow, metric: str) -> str:
        if metric not in row["metrics"]:
            return ""
        bounds = format_interval(row["intervals"][metric], percent=is_percent(row, metric))
        return f"{format_metric(row, metric)}\n{bounds}"

    lines = [[row["model"], *(format_cell(row, metric) for metric in metrics)] for row in rows]
    title = f"Under {rows[0]['protocol']}, with 95% intervals"
    return Grid(title, ["model", *metrics], lines, [_describe_protocol(rows, metrics)])


def warm_start_grids(run: RunResults) -> list[Grid]:
    """Lay out how much sooner each warm-started model converged than its cold control."""
    lines = []
    for each in run.get("warm_start", []):
        warm = each["warm"]
        cold = each["cold"]
        sooner = f"{cold['epoch'] / warm['epoch']:.1f}x" if warm and cold else ""
        lines.append([each["model"], format_value(each["level"]), _format_moment(warm), _format_moment(cold), sooner])
    header = ["model", "validation\nlevel", "epochs,\nwarm", "epochs,\ncold", "sooner"]
    note = "The level is 99% of the cold model's best. It is seen at validations only, so the ratio is rough."
    return [Grid("Warm start", header, lines, [note])] if lines else []


def _format_moment(point: CurvePoint | None) -> str:
    return "never" if point is None else f"{point['epoch']:.1f} ({format_duration(point['seconds'])})"
