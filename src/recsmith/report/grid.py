"""A table of text, and its spellings for the terminal, Markdown and LaTeX. Cells always stay text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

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
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """So many are aligned left."""


def printable(text: str) -> str:
    """One line, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def print_grid(grid: Grid) -> None:
    """A narrow terminal wraps lines rather than losing digits."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for place, heading in enumerate(grid.header):
        lines = Text("\n".join(map(printable, heading.split("\n"))))
        table.add_column(lines, justify="left" if place < grid.text_columns else "right")
    for row in grid.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=10_000, highlight=False)
    console.print(
        Text(printable(grid.title), style="bold"),
        *([table] if grid.header else []),
        *(Text(printable(note), style="dim" if grid.header else "") for note in grid.notes),
        sep="\n",
    )
    console.print()


def as_markdown(grid: Grid) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_|<>&$~]|\](?=[(\[]))", r"\\\1", printable(cell))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    rule = "|---" + "|---:" * (len(grid.header) - 1) + "|"
    table = "\n".join([line(grid.header), rule, *map(line, grid.rows)])
    return "\n\n".join([f"**{text(grid.title)}**", table, *map(text, grid.notes)]) + "\n"


def as_latex(grid: Grid) -> str:
    """Needs the booktabs package."""

    def text(cell: str) -> str:
        return "".join(_LATEX.get(char, char) for char in printable(cell))

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    caption = text(" ".join([f"{grid.title}.", *grid.notes]))
    columns = "l" + "r" * (len(grid.header) - 1)
    body = [r"\toprule", line(grid.header), r"\midrule", *map(line, grid.rows), r"\bottomrule"]
    start = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join([*start, *body, r"\end{tabular}", r"\end{table}"]) + "\n"
