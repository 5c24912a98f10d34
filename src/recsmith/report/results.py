"""The tables of one run."""

from collections.abc import Sequence

from recsmith.core.progress import duration
from recsmith.evaluation.protocols import PROTOCOLS
from recsmith.report.grid import Grid
from recsmith.report.wording import Row, count, figure, source, span


def by_protocol(document: Row) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in document["results"]:
        groups.setdefault(row["protocol"], []).append(row)
    return groups


def headline_grid(document: Row) -> Grid:
    """The one table: each model's main figure under each protocol, and its cost."""
    groups = by_protocol(document)
    data = document["data"]
    columns = [(name, metric) for name in groups for metric in _shown(name, alone=len(groups) == 1)]
    cells = {(row["model"], row["protocol"]): row for row in document["results"]}
    models = {row["model"]: row for row in document["results"]}
    timed = next(iter(groups), "")
    rows = [
        [
            model,
            *(_cell(cells[model, name], metric) if (model, name) in cells else "" for name, metric in columns),
            duration(row["train_seconds"]),
            duration(cells[model, timed]["inference_seconds"]) if (model, timed) in cells else "",
            count(row["parameters"]),
        ]
        for model, row in models.items()
    ]
    header = [
        "model",
        *(f"{name}\n{metric}" for name, metric in columns),
        "training",
        f"{timed}\ninference",
        "parameters",
    ]
    tested = document["identity"]["test_users"]
    users = f"{tested:,}" if tested == data["test_users"] else f"a sample of {tested:,} of {data['test_users']:,}"
    notes = [note for rows in groups.values() for note in _protocol_notes(rows, cut_off=len(groups) == 1)]
    notes += _model_notes(list(models.values()), data.get("validation_users", data["test_users"]))
    if window := data.get("window"):
        notes.append(
            f"A user's targets are all their items in the test window: {window['test_targets']:,} in all. "
            f"{window['test_users_without_history']:,} users with no earlier event are left out."
        )
    if data.get("searches"):
        readers = [name for name, row in models.items() if row.get("reads_query")]
        notes.append(f"Search task. Reading the query: {', '.join(readers) or 'none'}. Others see the history alone.")
    notes += [f"Left out {name}: {reason}." for name, reason in document["skipped"].items()]
    return Grid(
        f"Test results on {source(data)}: {users} users, seed {document['identity']['seed']}", header, rows, notes
    )


def new_item_grids(document: Row) -> list[Grid]:
    """For a split by time that has any: the figures for the targets that training never saw."""
    rows = {(row["model"], row["protocol"]): row["new_items"] for row in document["results"] if row.get("new_items")}
    if not rows or "cut" not in document["data"]:
        return []
    columns = [(name, "HR@100" if name == "forge" else "HR@10") for name in dict.fromkeys(name for _, name in rows)]

    def cell(part: Row | None, name: str, metric: str) -> str:
        return f"{figure(part['metrics'][metric], name)} {span(part['intervals'][metric], name)}" if part else ""

    cells = [
        [model, *(cell(rows.get((model, name)), name, metric) for name, metric in columns)]
        for model in dict.fromkeys(model for model, _ in rows)
    ]
    users = next(iter(rows.values()))["queries"]
    note = f"Over the {users:,} users with a target that training never saw, with 95% intervals."
    return [Grid("New items alone", ["model", *(f"{name}\n{metric}" for name, metric in columns)], cells, [note])]


def warm_start_grids(document: Row) -> list[Grid]:
    def cells(row: Row) -> list[str]:
        warm = row["warm"]
        cold = row["cold"]
        reached = [f"{each['epoch']:.1f} ({duration(each['seconds'])})" if each else "never" for each in (warm, cold)]
        return [row["model"], f"{row['level']:.4f}", *reached, f"{cold['epoch'] / warm['epoch']:.1f}x" if warm else ""]

    header = ["model", "validation\nlevel", "epochs,\nwarm", "epochs,\ncold", "sooner"]
    note = "The level is 99% of the cold model's best. It is seen at validations only, so the ratio is rough."
    rows = list(map(cells, document.get("warm_start", [])))
    return [Grid("Warm start", header, rows, [note])] if rows else []


def protocol_grid(rows: Sequence[Row]) -> Grid:
    """Every metric of one protocol, with its interval."""
    name = rows[0]["protocol"]
    metrics = list(rows[0]["metrics"])
    cells = [
        [row["model"], *(f"{_cell(row, each)}\n{span(row['intervals'][each], name)}" for each in metrics)]
        for row in rows
    ]
    return Grid(f"Under {name}, with 95% intervals", ["model", *metrics], cells, _protocol_notes(rows, cut_off=True))


def _shown(name: str, alone: bool) -> list[str]:
    protocol = PROTOCOLS[name]
    if alone:
        return [metric for metric in protocol.metric_names if not metric.startswith("Recall")]
    return [protocol.selects_on]


def _cell(row: Row, metric: str) -> str:
    return figure(row["metrics"][metric], row["protocol"]) + ("*" if metric == "MRR" and row["beam_width"] else "")


def _protocol_notes(rows: Sequence[Row], cut_off: bool) -> list[str]:
    first = rows[0]
    counts = rows[0]["counts"]
    note = f"{first['protocol']}: {first['candidates']}."
    if short := counts.get("queries_short_of_negatives"):
        note += f" {short:,} users have fewer such items, and meet all that they have."
    if masked := counts.get("masked_targets"):
        note += f" {masked:,} targets repeat the history and count as misses."
    for row in rows:
        if row["beam_width"]:
            where = ", where its MRR (*) is cut off" if cut_off and "MRR" in row["metrics"] else ""
            note += f" {row['model']} uses a beam of {row['beam_width']:,}{where}."
    return [note]


def _model_notes(models: Sequence[Row], users: int) -> list[str]:
    selected: dict[str, list[str]] = {}
    for row in models:
        if row["selected_by"]:
            sample = f", on a sample of {row['validation_users']:,} users" if row["validation_users"] < users else ""
            selected.setdefault(row["selected_by"] + sample, []).append(row["model"])
    notes = [f"Selected by {how}: {', '.join(names)}." for how, names in selected.items()]
    stops = {
        "max_epochs": "Stopped by max_epochs, and may gain from more",
        "time_budget": "Stopped by time_budget, and may gain from more",
        "clock": "Ran out of time_budget before its planned updates, so a second run may differ",
    }
    for rule, meaning in stops.items():
        if names := [row["model"] for row in models if row["training"] and row["training"]["stopped_by"] == rule]:
            notes.append(f"{meaning}: {', '.join(names)}.")
    return notes
