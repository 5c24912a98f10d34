"""The tables of `data`, which a run's report shows too."""

from recsmith.core.summary import DatasetSummary
from recsmith.data.audit import Audit, AuditedSummary
from recsmith.report.grid import Grid


def describe_source(data: DatasetSummary) -> str:
    """Name the data and how it was split. Generated data is always called so."""
    name = f"{data['source']} (generated data)" if data["generated"] else data["source"]
    if "given" in data:
        return f"{name}, with its own split"
    if "cut" not in data:
        return name
    cut = data["cut"]["name"]
    return f"{name}, split by time" if cut == "time" else f"{name}, stage {cut}"


def audit_grids(data: AuditedSummary) -> list[Grid]:
    """Lay out a dataset's sizes and, if it has an audit, the spread of its events."""
    if "audit" not in data:
        return [_tabulate_sizes(data)]
    return [_tabulate_sizes(data), _tabulate_events(data["audit"])]


def _tabulate_sizes(data: DatasetSummary) -> Grid:
    counts: dict[str, object] = {
        "users": data["users"],
        "items": data["items"],
        "interactions": data["interactions"],
        "test_users": data["test_users"],
        "repeated_test_targets": data["repeated_test_targets"],
        **data.get("window", {}),
        **data.get("given", {}),
    }
    if data.get("searches"):
        counts["searches"] = data["searches"]
    counts |= {f"rows dropped: {reason}": number for reason, number in data["dropped"].items()} or {"rows dropped": 0}
    counts |= data["content"]
    rows = [[name.replace("_", " "), format(number, ",")] for name, number in counts.items()]
    if data["tied_test_target_share"] is not None:
        rows.append(["test targets decided by a tie in time", f"{data['tied_test_target_share']:.1%}"])
    return Grid(f"Data: {describe_source(data)}", ["", "count"], rows)


def _tabulate_events(audit: Audit) -> Grid:
    rows = []
    for name, of_a_user in audit["history_length"].items():
        cells = [f"{number:,.1f}".removesuffix(".0") for number in (of_a_user, audit["item_events"][name])]
        rows.append([name.replace("_", " "), *cells])
    note = (
        f"The most popular 1% of the items have {audit['share_of_top_percent']:.0%} of the events. "
        f"{audit['repeat_share']:.1%} of the events repeat an item of the same user."
    )
    return Grid("Events", ["", "of a user", "of an item"], rows, [note])
