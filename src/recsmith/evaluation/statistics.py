"""Uncertainty over queries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recsmith.core.arrays import Floats

_Z_95 = 1.959963984540054
_ROUNDING = 1e-9


def interval(values: Floats) -> tuple[float, float]:
    """Return a 95% interval for the mean of values that are 0 or more.

    For values up to 1, it is Wilson's interval at the sample size that gives a proportion the values' own variance.
    Unlike mean +- 1.96 standard errors, it stays inside [0, 1] and keeps a width when no query was a hit.
    """
    mean = float(values.mean())
    variance = float(values.var())
    if values.max() > 1 + _ROUNDING:  # only a user's own metric goes higher
        half = _Z_95 * math.sqrt(variance / max(len(values) - 1, 1))
        return max(0.0, mean - half), mean + half
    mean = min(mean, 1.0)
    size = len(values) * (mean * (1 - mean) / variance if variance > 1e-18 else 1.0)
    pull = _Z_95**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))


@dataclass(frozen=True)
class Difference:
    """A mean difference, with its 95% interval and its two-sided p-value."""

    mean: float
    low: float
    high: float
    p_value: float


def paired_difference(first: Floats, second: Floats) -> Difference:
    """Test the mean of `first - second` over the same queries, by the paired t-test."""
    from scipy.stats import ttest_rel  # it takes half a second to import, which `score` need not pay

    differences = first - second
    mean = float(differences.mean())
    if len(differences) < 2:
        return Difference(mean, min(mean, -1.0), max(mean, 1.0), 1.0)
    if np.ptp(differences) < 1e-14:  # with no variance, the test is undefined
        return Difference(mean, mean, mean, 1.0 if abs(mean) < 1e-15 else 0.0)
    test = ttest_rel(first, second)
    low, high = test.confidence_interval()
    return Difference(mean, float(low), float(high), float(test.pvalue))


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values by Holm's method, which bounds the chance of any false discovery among them."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0).tolist()
