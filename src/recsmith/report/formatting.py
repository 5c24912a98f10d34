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


def format_count(number: int) -> str:
    """Format a count of parameters, such as 1.2M."""
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return str(number)


def has_no_cutoff(metric: str) -> bool:
    """Tell whether a metric may look past a generator's beam, as MRR does. One named like HR@10 states its depth."""
    return not metric.rpartition("@")[2].isdecimal()
