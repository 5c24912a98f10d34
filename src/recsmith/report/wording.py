"""Figures as people read them."""

from collections.abc import Mapping, Sequence
from typing import Any

from recsmith.core.progress import duration
from recsmith.evaluation.protocols import PROTOCOLS
from recsmith.report.grid import Grid

Row = Mapping[str, Any]


def figure(value: float, protocol: str = "", sign: str = "") -> str:
    return f"{100 * value:{sign}.2f}%" if protocol and PROTOCOLS[protocol].percent else f"{value:{sign}.4f}"


def span(bounds: Sequence[float], protocol: str = "", sign: str = "") -> str:
    return f"[{figure(bounds[0], protocol, sign)}, {figure(bounds[1], protocol, sign)}]"


def count(number: float) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return f"{number:.0f}"


def source(data: Row) -> str:
    name = f"{data['source']} (generated data)" if data["generated"] else data["source"]
    if "given" in data:
        return f"{name}, with its own split"
    split = data.get("cut", {}).get("name")
    return name if split is None else f"{name}, {'split by time' if split == 'time' else f'stage {split}'}"


def data_grid(data: Row) -> Grid:
    facts = {key: data[key] for key in ("users", "items", "interactions", "test_users", "repeated_test_targets")}
    facts |= (
        data.get("window", {})
        | data.get("given", {})
        | ({"searches": data["searches"]} if data.get("searches") else {})
    )
    facts |= {f"rows dropped: {reason}": number for reason, number in data["dropped"].items()} or {"rows dropped": 0}
    rows = [[name.replace("_", " "), f"{number:,}"] for name, number in (facts | data["content"]).items()]
    if data["tied_test_target_share"] is not None:
        rows.append(["test targets decided by a tie in time", f"{data['tied_test_target_share']:.1%}"])
    return Grid(f"Data: {source(data)}", ["", "count"], rows)


def audit_grids(data: Row) -> list[Grid]:
    if not (audit := data.get("audit")):
        return [data_grid(data)]
    columns = audit["history_length"], audit["item_events"]
    rows = [
        [name.replace("_", " "), *(f"{each[name]:,.1f}".removesuffix(".0") for each in columns)] for name in columns[0]
    ]
    notes = [
        f"The most popular 1% of the items have {audit['share_of_top_percent']:.0%} of the events. "
        f"{audit['repeat_share']:.1%} of the events repeat an item of the same user."
    ]
    return [data_grid(data), Grid("Events", ["", "of a user", "of an item"], rows, notes)]


def cost_grid(models: Sequence[Row], protocol: str) -> Grid:
    """From rows of results under one protocol, or from their means over seeds."""
    header = [
        "model",
        "training",
        "with its\nbases",
        "inference",
        "one\nrequest",
        "trained\nparameters",
        "all\nparameters",
        "peak\nmemory",
    ]
    rows = [
        [
            row["model"],
            duration(row["train_seconds"]),
            duration(row["train_seconds"] + row["base_train_seconds"]) if row["base"] else "",
            duration(row["inference_seconds"]),
            f"{1000 * row['latency_seconds']:.2f} ms",
            count(row["trained_parameters"]),
            count(row["parameters"]),
            f"{row['peak_memory_bytes'] / 1e9:.1f} GB" if row["peak_memory_bytes"] else "",
        ]
        for row in models
    ]
    notes = [
        f"Inference is for all test users under {protocol}; one request is the median time to recommend ten items. "
        "Peak memory is the whole process's during training (torch's, on a GPU)."
    ]
    if bases := [f"{row['model']} on {row['base']}" for row in models if row["base"]]:
        notes.append(f"Built on a base: {', '.join(bases)}.")
    return Grid("Cost", header, rows, notes)
