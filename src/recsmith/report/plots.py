"""Charts, as SVG. Labels are plain text, whatever they hold."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from recsmith.report.grid import printable

_MARKERS = "osD^v"
_LONGEST_LABEL = 40

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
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


def _label(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}\u2026")


def lines(
    series: Mapping[str, Points], x: str, y: str, *, log_x: bool = False, notes: Sequence[tuple[float, float, str]] = ()
) -> str:
    """A line for each series, with its points marked if they are few. `notes` are written beside points."""
    from matplotlib import ticker

    svg = io.StringIO()
    columns = 3 if max(map(len, series)) < 16 else 2 if max(map(len, series)) < 26 else 1
    with _axes(svg, 3.3 + 0.25 * -(-len(series) // columns)) as axes:
        drawn = [
            axes.plot(*zip(*points, strict=True), marker=_MARKERS[place // 10 % 5] if len(points) < 12 else None)[0]
            for place, points in enumerate(series.values())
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
        axes.figure.legend(drawn, list(map(_label, series)), loc="outside lower center", ncols=columns, frameon=False)
    return svg.getvalue()


def intervals(values: Mapping[str, tuple[float, float, float]], x: str) -> str:
    """For each name, from the top: a value between the ends of its interval."""
    svg = io.StringIO()
    with _axes(svg, 0.9 + 0.32 * len(values)) as axes:
        for place, (value, low, high) in enumerate(values.values()):
            axes.plot([low, high], [place, place], color="#9db7d5", linewidth=4)
            axes.plot(value, place, "o", color="#17497f")
        axes.set_yticks(range(len(values)), list(map(_label, values)))
        axes.set(xlabel=x, ylim=(len(values) - 0.4, -0.6))
    return svg.getvalue()


def accuracy_against_latency(points: Mapping[str, tuple[float, float]], accuracy: str) -> str:
    """`points` gives each model's seconds for one request, and its accuracy."""
    series = {name: [(1000 * seconds, value)] for name, (seconds, value) in points.items()}
    return lines(series, "one request (ms)", accuracy, log_x=True)
