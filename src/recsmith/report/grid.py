"""A table of text, formatted for the terminal, Markdown or LaTeX. A cell always stays text."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_ANY_WIDTH = 10_000
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Grid:
    """A table whose cells are already formatted. One with no header is only a title with its notes."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """How many columns, from the first, hold text and are aligned left."""


def printable(text: str) -> str:
    """Return the text on one line, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def print_grid(grid: Grid) -> None:
    """Print a grid. A narrow terminal wraps lines rather than losing digits."""
    _render(grid, Console(width=_ANY_WIDTH, highlight=False))


def as_text(grid: Grid) -> str:
    """Format a grid as it is printed, without styles."""
    text = io.StringIO()
    _render(grid, Console(file=text, width=_ANY_WIDTH, color_system=None))
    return text.getvalue().rstrip()


def _render(grid: Grid, console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, heading in enumerate(grid.header):
        lines = Text("\n".join(map(printable, heading.split("\n"))))
        table.add_column(lines, justify="left" if index < grid.text_columns else "right")
    for row in grid.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print(
        Text(printable(grid.title), style="bold"),
        *([table] if grid.header else []),
        *(Text(printable(note), style="dim" if grid.header else "") for note in grid.notes),
        sep="\n",
    )
    console.print()


def as_markdown(grid: Grid) -> str:
    """Format a grid as a Markdown table."""

    def text(cell: str) -> str:
        return re.sub(r"([\\`*_|<>&$~]|\](?=[(\[]))", r"\\\1", printable(cell))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    rule = "|---" + "|---:" * (len(grid.header) - 1) + "|"
    table = "\n".join([line(grid.header), rule, *map(line, grid.rows)])
    return "\n\n".join([f"**{text(grid.title)}**", table, *map(text, grid.notes)]) + "\n"


def as_latex(grid: Grid) -> str:
    """Format a grid as a LaTeX table, which needs the booktabs package."""

    def text(cell: str) -> str:
        return "".join(_LATEX.get(char, char) for char in printable(cell))

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    caption = text(" ".join([f"{grid.title}.", *grid.notes]))
    columns = "l" + "r" * (len(grid.header) - 1)
    body = [r"\toprule", line(grid.header), r"\midrule", *map(line, grid.rows), r"\bottomrule"]
    start = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join([*start, *body, r"\end{tabular}", r"\end{table}"]) + "\n"
