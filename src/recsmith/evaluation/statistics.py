"""Uncertainty over queries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from recsmith.core.arrays import Floats

_Z_95 = 1.959963984540054


def interval(values: Floats) -> tuple[float, float]:
    """A 95% interval for the mean of values between 0 and 1.

    It is Wilson's interval at the sample size that gives a proportion the values' own variance. Unlike
    mean +- 1.96 standard errors, it stays inside [0, 1] and keeps a width when no query was a hit.
    """
    mean = min(float(values.mean()), 1.0)
    variance = float(values.var())
    size = len(values) * (mean * (1 - mean) / variance if variance > 1e-18 else 1.0)
    pull = _Z_95**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float
    p_value: float


def paired_difference(first: Floats, second: Floats) -> Difference:
    """The mean of `first - second` over the same queries, with its 95% interval and two-sided p, by Student's t."""
    differences = first - second
    count = len(differences)
    mean = float(differences.mean())
    if count < 2:
        return Difference(mean, -1.0, 1.0, 1.0)
    error = float(differences.std(ddof=1)) / math.sqrt(count)
    if error < 1e-15:
        return Difference(mean, mean, mean, float(abs(mean) < 1e-15))
    half = float(stdtrit(count - 1, 0.975)) * error
    return Difference(mean, mean - half, mean + half, float(2 * stdtr(count - 1, -abs(mean) / error)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: rejecting where the result is below a level holds the chance of any false find to it."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0).tolist()
