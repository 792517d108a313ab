"""A table as plain text, Markdown, CSV and LaTeX. Names and settings are users' text."""

import dataclasses
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime.messages import one_field
from dgcn_jax.storage.files import csv_text

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After the \\ that ends a row, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


class Grid(NamedTuple):
    caption: str
    lines: Sequence[Sequence[str]]
    """The header, and then the rows."""
    last_apart: bool = False
    """Whether the last column is set off from the others."""


def _plain(grid: Grid) -> str:
    lines = [list(map(one_field, cells)) for cells in grid.lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    rows = ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines)
    caption = textwrap.fill(
        one_field(grid.caption), 100, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join([caption, "", *rows, ""])


def _markdown(grid: Grid) -> str:
    def escaped(text: str) -> str:
        """An underscore between letters marks nothing up."""
        marks = r"[\\`*<>\[\]|&~$]|(?<![^\W_])_|_(?![^\W_])"
        return re.sub(marks, r"\\\g<0>", one_field(text))

    lines = [f"| {' | '.join(map(escaped, cells))} |" for cells in grid.lines]
    lines.insert(1, "|---" * len(grid.lines[0]) + "|")
    return "\n".join([escaped(grid.caption), "", *lines, ""])


def _latex(grid: Grid) -> str:
    def escaped(text: str) -> str:
        marks = r"[\\~^<>|±\[*&%$#_{}]"
        return re.sub(marks, lambda m: _LATEX.get(m[0], "\\" + m[0]), one_field(text))

    header, *body = (" & ".join(map(escaped, cells)) + r" \\" for cells in grid.lines)
    columns = "l" + "r" * (len(grid.lines[0]) - 2) + "|" * grid.last_apart + "r"
    top = [r"\begin{table*}", r"\centering\small", rf"\caption{{{escaped(grid.caption)}}}"]
    top.append(rf"\begin{{tabular}}{{{columns}}}")
    end = [r"\hline", r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join([*top, r"\hline", header, r"\hline", *body, *end])


_WRITERS = {"text": _plain, "markdown": _markdown, "latex": _latex}


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """Runs side by side. Printing it gives the table as text."""

    rows: list[dict[str, Any]]
    """Every figure of each row, under the names of the CSV columns."""
    _grids: Sequence[Grid]

    def table(self, format: str = "text") -> str:
        """As "text", "markdown", "csv" or "latex"."""
        if format == "csv":
            return csv_text([self.rows[0], *(row.values() for row in self.rows)])
        if format not in _WRITERS:
            raise DgcnError(f"There is no format {format!r}. Use {', '.join(_WRITERS)} or csv.")
        return "\n".join(map(_WRITERS[format], self._grids))

    def __repr__(self) -> str:
        return self.table()
