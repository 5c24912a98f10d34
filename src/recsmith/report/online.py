"""The tables of `online`."""

from recsmith.evaluation.bootstrap import Estimate, Rate
from recsmith.evaluation.online import Arm, OnlineResults
from recsmith.report.grid import Grid

_SHARE = ".2%"


def online_grids(result: OnlineResults) -> list[Grid]:
    """Lay out each arm's totals, and then its rates against the control."""
    return [_tabulate_totals(result["arms"]), _tabulate_rates(result)]


def _tabulate_totals(arms: list[Arm]) -> Grid:
    columns: dict[str, list[int | None]] = {
        "users": [arm["users"] for arm in arms],
        "exposures": [arm["exposures"] for arm in arms],
        "clicks": [arm["clicks"] for arm in arms],
        "transactions": [arm["transactions"] for arm in arms],
    }
    cells = {name: [f"{total:,}" for total in totals if total is not None] for name, totals in columns.items()}
    known = {name: column for name, column in cells.items() if column}
    return Grid("Arms", ["arm", *known], list(zip([arm["arm"] for arm in arms], *known.values(), strict=True)))


def _tabulate_rates(result: OnlineResults) -> Grid:
    arms = result["arms"]
    rows: list[list[str]] = []

    def add_row(label: str, arm: Arm, rate: Rate | None, spec: str) -> None:
        if rate is not None:
            changes = [_format_estimate(rate["difference"], f"+{spec}"), _format_estimate(rate["lift"], f"+{_SHARE}")]
            rows.append([label, arm["arm"], _format_estimate(rate, spec), *changes])

    for channel in arms[0]["pvr"]:
        for arm in arms:
            add_row(f"PVR of {channel}", arm, arm["pvr"][channel], _SHARE)
    for arm in arms:
        add_row("click-through", arm, arm["click_through"], _SHARE)
    for arm in arms:
        add_row("transactions a user", arm, arm["transactions_per_user"], ".4f")
    notes = ["95% intervals resample users, and are not corrected for the number of comparisons.", *result["warnings"]]
    return Grid(f"Against {result['control']}", ["", "arm", "value", "difference", "lift"], rows, notes, text_columns=2)


def _format_estimate(estimate: Estimate | None, spec: str) -> str:
    if estimate is None or estimate["value"] is None:
        return ""
    if estimate["interval"] is None:
        return format(estimate["value"], spec)
    low, high = estimate["interval"]
    return f"{estimate['value']:{spec}} [{low:{spec}}, {high:{spec}}]"
