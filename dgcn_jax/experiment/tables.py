"""A table as plain text, Markdown, CSV and LaTeX. Names and settings are users' text."""

import dataclasses
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tabulate import LATEX_ESCAPE_RULES, tabulate

from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime.messages import one_field
from dgcn_jax.storage.files import csv_text

# After the \\ that ends a row, [ and * would be read as its options.
_LATEX = str.maketrans(
    LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "±": r"$\pm$", "[": "{[}", "*": "{*}"}
)
_MARKDOWN = re.compile(r"[\\`*<>\[\]|&~$]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore between letters marks nothing up."""
_FORMATS: dict[str, tuple[str, Callable[[str], str]]] = {
    "text": ("simple", str),
    "markdown": ("github", lambda text: _MARKDOWN.sub(r"\\\g<0>", text)),
    "latex": ("latex_raw", lambda text: text.translate(_LATEX)),
}


class Grid(NamedTuple):
    caption: str
    lines: Sequence[Sequence[str]]
    """The header, and then the rows."""


def _formatted(grid: Grid, format: str) -> str:
    style, escaped = _FORMATS[format]
    lines = [[escaped(one_field(cell)) for cell in cells] for cells in grid.lines]
    table = tabulate(lines, "firstrow", style, disable_numparse=True)
    caption = escaped(one_field(grid.caption))
    if format == "latex":
        top = [r"\begin{table*}", r"\centering\small", rf"\caption{{{caption}}}"]
        return "\n".join([*top, table, r"\end{table*}", ""])
    if format == "text":
        caption = textwrap.fill(caption, 100, break_long_words=False, break_on_hyphens=False)
    return f"{caption}\n\n{table}\n"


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
        if format not in _FORMATS:
            raise DgcnError(f"There is no format {format!r}. Use {', '.join(_FORMATS)} or csv.")
        return "\n".join(_formatted(grid, format) for grid in self._grids)

    def __repr__(self) -> str:
        return self.table()
