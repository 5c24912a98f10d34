"""The tables of `online`."""

from collections.abc import Iterator

from recsmith.report.grid import Grid
from recsmith.report.wording import Row


def _cell(estimate: Row | None, form: str) -> str:
    if estimate is None or estimate["value"] is None:
        return ""
    bounds = estimate["interval"]
    return f"{estimate['value']:{form}}" + (f" [{bounds[0]:{form}}, {bounds[1]:{form}}]" if bounds else "")


def online_grids(result: Row) -> Iterator[Grid]:
    arms = result["arms"]
    counts = [name for name in ("users", "exposures", "clicks", "transactions") if arms[0][name] is not None]
    yield Grid("Arms", ["arm", *counts], [[arm["arm"], *(f"{arm[name]:,}" for name in counts)] for arm in arms])

    measures = [(f"PVR of {name}", [arm["pvr"][name] for arm in arms], ".2%") for name in arms[0]["pvr"]]
    for label, key, form in (
        ("click-through", "click_through", ".2%"),
        ("transactions a user", "transactions_per_user", ".4f"),
    ):
        measures += [(label, [arm[key] for arm in arms], form)] if arms[0][key] else []
    rows = [
        [label, arm["arm"], _cell(each, form), _cell(each["difference"], f"+{form}"), _cell(each["lift"], "+.2%")]
        for label, figures, form in measures
        for arm, each in zip(arms, figures, strict=True)
    ]
    notes = ["95% intervals resample users, and are not corrected for the number of comparisons.", *result["warnings"]]
    yield Grid(f"Against {result['control']}", ["", "arm", "value", "difference", "lift"], rows, notes, text_columns=2)
