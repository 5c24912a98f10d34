"""Charts, as SVG. Labels are plain text, whatever they hold."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from recsmith.report.grid import printable

_MARKERS = "osD^v"
_LONGEST_LABEL = 40
_MOST_MARKED_POINTS = 12

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    """A picture for a report."""

    caption: str
    svg: str


@contextmanager
def _axes(svg: io.StringIO, height: float = 3.6) -> Iterator[Any]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    style: Any = {"text.parse_math": False, "svg.hashsalt": "recsmith", "svg.fonttype": "none", "font.size": 11}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the reader's own fonts draw the text
        figure = Figure(figsize=(5.6, height), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8e8e8")
        axes.set_axisbelow(True)
        axes.locator_params(axis="x", nbins=5)  # more would run into each other beside long names
        yield axes
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})


def _shorten_label(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}\u2026")


def _count_legend_columns(names: Iterable[str]) -> int:
    longest = max(map(len, names))
    if longest < 16:
        return 3
    return 2 if longest < 26 else 1


def _choose_marker(index: int, points: Points) -> str | None:
    """There are ten colours, so every tenth series moves on to another marker."""
    return _MARKERS[index // 10 % len(_MARKERS)] if len(points) < _MOST_MARKED_POINTS else None


def lines(
    series: Mapping[str, Points], x: str, y: str, *, log_x: bool = False, notes: Sequence[tuple[float, float, str]] = ()
) -> str:
    """Draw a line for each series, with its points marked if they are few. `notes` are written beside points."""
    from matplotlib import ticker

    svg = io.StringIO()
    columns = _count_legend_columns(series)
    with _axes(svg, 3.3 + 0.25 * math.ceil(len(series) / columns)) as axes:
        drawn = [
            axes.plot(*zip(*points, strict=True), marker=_choose_marker(index, points))[0]
            for index, points in enumerate(series.values())
        ]
        axes.set(xlabel=x, ylabel=y, ymargin=0.1 if notes else 0.05)
        if log_x:
            axes.set(xscale="log")
            low, high = axes.get_xlim()
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
            axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
            axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        for left, height, text in notes:
            axes.annotate(text, (left, height), (4, -11), textcoords="offset points", fontsize=9)
        axes.figure.legend(
            drawn, list(map(_shorten_label, series)), loc="outside lower center", ncols=columns, frameon=False
        )
    return svg.getvalue()


def intervals(values: Mapping[str, tuple[float, float, float]], x: str) -> str:
    """Draw each name's value with its interval, from the top down. `values` holds the value and the two ends."""
    svg = io.StringIO()
    with _axes(svg, 0.9 + 0.32 * len(values)) as axes:
        for index, (value, low, high) in enumerate(values.values()):
            axes.plot([low, high], [index, index], color="#9db7d5", linewidth=4)
            axes.plot(value, index, "o", color="#17497f")
        axes.set_yticks(range(len(values)), list(map(_shorten_label, values)))
        axes.set(xlabel=x, ylim=(len(values) - 0.4, -0.6))
    return svg.getvalue()
