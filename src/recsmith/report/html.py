"""`report.html`: one file that needs no network."""

import base64
import json
from importlib.resources import files

import jinja2

from recsmith.evaluation.protocols import PROTOCOLS
from recsmith.report.plots import accuracy_against_latency
from recsmith.report.results import by_protocol, headline_grid, new_item_grids, protocol_grid
from recsmith.report.wording import Row, cost_grid, data_grid, source


def render_report(document: Row) -> str:
    groups = by_protocol(document)
    first, rows = next(iter(groups.items()))
    metric = PROTOCOLS[first].selects_on
    points = {row["model"]: (row["latency_seconds"], row["metrics"][metric]) for row in rows}
    plot = accuracy_against_latency(points, f"{metric} under {first}")
    text = files("recsmith.report").joinpath("report.html").read_text(encoding="utf-8")
    return jinja2.Template(text, autoescape=True, undefined=jinja2.StrictUndefined).render(
        source=source(document["data"]),
        headline=headline_grid(document),
        protocols=[protocol_grid(rows) for rows in groups.values()] + new_item_grids(document),
        cost=cost_grid(rows, first),
        plot=base64.b64encode(plot.encode()).decode(),
        metric=metric,
        data=data_grid(document["data"]),
        environment=document["environment"],
        settings={row["model"]: json.dumps(row["config"], indent=1, ensure_ascii=False) for row in document["results"]},
    )
