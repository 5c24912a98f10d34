"""What a log is like, and whatever in it could make the figures mislead."""

from typing import Any, NotRequired

import numpy as np
import polars as pl
from typing_extensions import TypedDict

from recsmith.core.arrays import Ints
from recsmith.core.dataset import Dataset
from recsmith.core.summary import DatasetSummary

_QUANTILES = {"least": 0, "quarter": 0.25, "median": 0.5, "three_quarters": 0.75, "99%": 0.99, "most": 1}
_NOTABLE_SHARE = 0.05
_FEWEST_GUESSES = 5
_TIMES_CHANCE = 10


class NextIdCheck(TypedDict):
    """How often "the last id plus one" is a user's last item, and whether that is far above chance."""

    hit_rate: float
    leaks: bool


class Audit(TypedDict):
    """The shape of a log, and warnings about what in it could make the metrics mislead.

    `history_length` and `item_events` hold quantiles by name, and the mean. `look_alike_ids` holds, for `user` and
    for `item`, two ids that may be spellings of one, or nothing.
    """

    history_length: dict[str, float]
    item_events: dict[str, float]
    share_of_top_percent: float
    repeat_share: float
    next_id: NextIdCheck
    look_alike_ids: dict[str, list[str]]
    warnings: list[str]


class AuditedSummary(DatasetSummary):
    """A dataset's summary with its audit, which a stored run may lack."""

    audit: NotRequired[Audit]


def audited(dataset: Dataset, stage: str | None = None) -> dict[str, Any]:  # TRANSITIONAL
    return dict(audit_dataset(dataset, stage))


def audit_dataset(dataset: Dataset, stage: str | None = None) -> AuditedSummary:
    """The dataset's summary, with an `audit`."""
    summary = dataset.summary(stage)
    histories = dataset.histories
    items = len(dataset.catalogue)
    counts = np.sort(np.bincount(histories.values, minlength=items))
    pairs = np.sort(histories.rows * items + histories.values)
    audit: Audit = {
        "history_length": _quantiles(histories.lengths),
        "item_events": _quantiles(counts),
        "share_of_top_percent": float(counts[-max(items // 100, 1) :].sum() / counts.sum()),
        "repeat_share": float((pairs[1:] == pairs[:-1]).sum() / len(pairs)),
        "next_id": _next_id(dataset),
        "look_alike_ids": {"user": _look_alikes(dataset.users), "item": _look_alikes(dataset.catalogue.ids)},
        "warnings": [],
    }
    audit["warnings"] = _warnings(summary, audit)
    return {**summary, "audit": audit}


def _quantiles(values: Ints) -> dict[str, float]:
    found = np.quantile(values, list(_QUANTILES.values()), method="lower").tolist()
    return dict(zip(_QUANTILES, found, strict=True)) | {"mean": float(values.mean())}


def _next_id(dataset: Dataset) -> NextIdCheck:
    """How often a user's last item has the id that follows the one before, as ids numbered by first appearance do."""
    ids = dataset.catalogue.ids.to_frame("id")
    order = ids.select(pl.arg_sort_by(pl.col("id").str.len_bytes(), "id")).to_series().to_numpy()
    ends = dataset.histories.offsets[1:][dataset.histories.lengths > 1]
    places = np.argsort(order)
    before, last = (places[dataset.histories.values[ends - back]] for back in (2, 1))
    # Ids that merely keep like items together are as often just below as just above.
    hits = int((last == before + 1).sum())
    mirrored = int((last == before - 1).sum())
    chance = max(len(ends) / len(places), mirrored / 3)
    return {"hit_rate": hits / max(len(ends), 1), "leaks": hits >= max(_FEWEST_GUESSES, _TIMES_CHANCE * chance)}


def _look_alikes(ids: pl.Series) -> list[str]:
    """Two ids that differ only in case, spacing, a final full stop or Unicode spelling, if there are any."""
    folded = ids.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s|\.$", "")
    alike = folded.filter(folded.is_duplicated())
    return ids.filter(folded == alike[0]).sort()[:2].to_list() if len(alike) else []


def _warnings(summary: DatasetSummary, audit: Audit) -> list[str]:
    found = []
    tested = summary["test_users"]
    content = summary["content"]
    if audit["next_id"]["leaks"]:
        found.append(
            f'The order of the item ids leaks the answer: "the last id plus one" is the last item of '
            f"{audit['next_id']['hit_rate']:.1%} of the users. recsmith never uses that order, but another tool's "
            "tie-breaks or SID suffixes may."
        )
    if (tied := summary["tied_test_target_share"] or 0) > _NOTABLE_SHARE:
        found.append(f"For {tied:.0%} of the users the last two events have one time, so row order decided the target.")
    if (repeated := summary["repeated_test_targets"]) > _NOTABLE_SHARE * max(tested, 1):
        found.append(f"{repeated:,} test targets repeat the history, which `full` counts as misses. See --keep-seen.")
    for key, fault in (("items_without_text", "have no text"), ("items_with_repeated_text", "share their text")):
        if content.get(key, 0) > _NOTABLE_SHARE * summary["items"]:
            found.append(f"{content[key]:,} of {summary['items']:,} items {fault}, so content cannot tell them apart.")
    for role, pair in audit["look_alike_ids"].items():
        if pair:
            found.append(f"Some {role} ids look alike, such as {pair[0]!a} and {pair[1]!a}. They are kept apart.")
    if tested < 200:
        found.append(f"Only {tested:,} users can be tested, so intervals will be wide.")
    return found
