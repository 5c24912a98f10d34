"""Ratios of totals in the arms of an A/B test, with intervals that resample users."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from recsmith.core.arrays import Floats, chunks

_RESAMPLES = 2_000
_MOST_UNITS = 5_000


def resampled_totals(by_user: Floats, random: np.random.Generator) -> Floats:
    """The column sums of `by_user`, then those of each bootstrap resample of its rows.

    Many users, who must be in random order, are resampled in groups. The variance is the same, and the cost bounded.
    """
    units = min(len(by_user), _MOST_UNITS)
    grouped = np.add.reduceat(by_user, np.arange(units) * len(by_user) // units)
    totals = [grouped.sum(axis=0, keepdims=True)]
    for part in chunks(_RESAMPLES, 200):
        rows = part.stop - part.start
        draws = random.integers(units, size=(rows, units)) + units * np.arange(rows)[:, None]
        totals.append(np.bincount(draws.ravel(), minlength=rows * units).reshape(rows, units) @ grouped)
    return np.concatenate(totals)


def estimate(values: Floats) -> dict[str, Any] | None:
    """From a value followed by its resamples. None where it is undefined, and no interval where many resamples are."""
    if not np.isfinite(values[0]):
        return None
    defined = values[1:][np.isfinite(values[1:])]
    bounds = np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) >= 0.99 * _RESAMPLES else None
    return {"value": float(values[0]), "interval": bounds}


def against_control(values: Floats, control: Floats | None) -> dict[str, Any]:
    """Arms are resampled independently, so their resamples can be paired in any order."""
    figures = estimate(values) or {"value": None, "interval": None}
    if control is None:
        return figures | {"lift": None, "difference": None}
    with np.errstate(divide="ignore", invalid="ignore"):
        return figures | {"lift": estimate(values / control - 1), "difference": estimate(values - control)}


def allocation_fit(users: Mapping[str, int], shares: Mapping[str, float]) -> float:
    """The chance of arms at least this far from their shares, by Pearson's chi-squared test."""
    found: Sequence[int] = [users.get(arm, 0) for arm in shares]
    expected = np.array(list(shares.values())) * sum(found)
    return float(chdtrc(len(shares) - 1, (np.square(found - expected) / expected).sum()))
