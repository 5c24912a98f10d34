"""Charts, as SVG."""

import io
from collections.abc import Mapping

_MARKERS = "osD^v"


def accuracy_against_latency(points: Mapping[str, tuple[float, float]], accuracy: str) -> str:
    """`points` gives each model's seconds for one request, and its accuracy."""
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False, "svg.hashsalt": "recsmith", "svg.fonttype": "none"}):
        figure = Figure(figsize=(7.5, 4), layout="constrained")
        axes = figure.subplots()
        for place, (name, (seconds, value)) in enumerate(points.items()):
            axes.scatter(1000 * seconds, value, label=name, marker=_MARKERS[place // 10 % len(_MARKERS)], zorder=2)
        axes.set(xscale="log", xlabel="one request (ms)", ylabel=accuracy)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8e8e8")
        figure.legend(loc="outside right upper", frameon=False)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
