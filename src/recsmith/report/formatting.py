"""Numbers as people read them."""

from collections.abc import Sequence

from recsmith.core.progress import format_duration


def format_value(value: float, *, percent: bool = False, signed: bool = False) -> str:
    """Format a metric with four decimals, or as a percentage with two."""
    sign = "+" if signed else ""
    return f"{100 * value:{sign}.2f}%" if percent else f"{value:{sign}.4f}"


def format_interval(bounds: Sequence[float], *, percent: bool = False, signed: bool = False) -> str:
    """Format both ends of an interval as `format_value` does, in brackets."""
    low, high = (format_value(bound, percent=percent, signed=signed) for bound in bounds)
    return f"[{low}, {high}]"


def format_cost(*seconds: float | None) -> str:
    """Format the sum of some times, or nothing if one is unknown."""
    known = [each for each in seconds if each is not None]
    return format_duration(sum(known)) if len(known) == len(seconds) else ""


def format_count(number: int | None) -> str:
    """Format a count of parameters, such as 1.2M, or nothing if it is unknown."""
    if number is None:
        return ""
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return str(number)


def has_no_cutoff(metric: str) -> bool:
    """Tell whether a metric may look past a generator's beam, as MRR does. One named like HR@10 states its depth."""
    return not metric.rpartition("@")[2].isdecimal()
