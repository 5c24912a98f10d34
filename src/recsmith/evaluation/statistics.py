"""Uncertainty over queries."""

import math

from recsmith.core.arrays import Floats

_Z_95 = 1.959963984540054


def interval(values: Floats) -> tuple[float, float]:
    """A 95% interval for the mean of values between 0 and 1.

    It is Wilson's interval at the sample size that gives a proportion the values' own variance. Unlike
    mean +- 1.96 standard errors, it stays inside [0, 1] and keeps a width when no query was a hit.
    """
    mean, variance = min(float(values.mean()), 1.0), float(values.var())
    size = len(values) * (mean * (1 - mean) / variance if variance > 1e-18 else 1.0)
    pull = _Z_95**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))
