"""Numbers as people read them."""

from collections.abc import Sequence


def format_value(value: float, *, percent: bool = False, signed: bool = False) -> str:
    """Format a metric with four decimals, or as a percentage with two."""
    sign = "+" if signed else ""
    return f"{100 * value:{sign}.2f}%" if percent else f"{value:{sign}.4f}"


def format_interval(bounds: Sequence[float], *, percent: bool = False, signed: bool = False) -> str:
    """Format both ends of an interval as `format_value` does, in brackets."""
    low, high = (format_value(bound, percent=percent, signed=signed) for bound in bounds)
    return f"[{low}, {high}]"
