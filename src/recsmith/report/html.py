"""A report as one HTML file that needs no network and runs no script."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from recsmith.core.version import VERSION
from recsmith.report.grid import Grid
from recsmith.report.plots import Chart


@dataclass(frozen=True)
class Code:
    """Text in a fixed-width font. If it is `folded`, the reader opens it with a click."""

    caption: str
    text: str
    folded: bool = False


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. A section with no parts is left out."""

    heading: str
    parts: Sequence[Grid | Chart | Code | str]


@dataclass(frozen=True)
class Page:
    """A whole report. Its findings and their caveats come first."""

    title: str
    subject: str
    findings: Sequence[str]
    caveats: Sequence[str]
    sections: Sequence[Section]


def as_html(page: Page) -> str:
    """Render a page. Every text in it is escaped."""
    import jinja2

    text = files("recsmith.report").joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(text, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return template.render(
        page=page,
        sections=[section for section in page.sections if section.parts],
        version=VERSION,
        kind=lambda part: type(part).__name__,
        encoded=lambda svg: base64.b64encode(svg.encode(errors="replace")).decode(),
    )
