"""CSV with any usual separator, and plain lines of sentences."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.columns import Columns, find_columns
from dgcn_jax.readers.captions.grid import Layout, Readings, find_layout, trimmed, values
from dgcn_jax.readers.captions.mentions import Row, Table
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.names import PHOTO_EXTENSION, SPLIT_NAMES

_SEPARATORS = "\t,;|"
_MAX_ROW_LINES = 200
_ONE_COLUMN = Columns(None, (0,))


def delimited_table(
    lines: Sequence[str], head: Sequence[str], path: Path, options: CaptionOptions
) -> Table:
    """Reads `lines`, among the first of which, `head`, is any header."""
    readings = [
        {s: trimmed(next(csv.reader([line], **_dialect(s)))) for s in _SEPARATORS} for line in head
    ]
    layout = find_layout(readings, f"{path} line", options)
    if layout and layout.width > 1:
        return Table(layout.columns, _records(lines, layout, path))
    if options.needs_images:
        raise DgcnError(
            f"{path} is in no caption format that dgcn reads: it is not JSON, its lines are not a "
            "name and a caption, and it has no header such as `image,caption`."
        )
    is_table = bool({".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes})
    if not layout and not is_table:
        numbered = ((n, line) for n, line in enumerate(lines, 1) if line.strip())
        return Table(_ONE_COLUMN, ((f"{path} line {n}", {0: line}) for n, line in numbered))
    if not layout and (header := _unknown_header(readings)):
        find_columns(dict(enumerate(header)), options, str(path))
    rows = _rows(lines, layout.start if layout else 0, "\t", path)
    cells = ((f"{path} line {n}", values([" ".join(row)], _ONE_COLUMN)) for n, row in rows if row)
    return Table(_ONE_COLUMN, cells)


def _unknown_header(head: Sequence[Readings]) -> list[str] | None:
    """The first row, if all have the same number of cells, and that is more than one."""
    for separator in _SEPARATORS:
        rows = [readings[separator] for readings in head if readings[separator]]
        if len(rows) > 1 and len(rows[0]) > 1 and len(set(map(len, rows))) == 1:
            return rows[0]
    return None


def _records(lines: Sequence[str], layout: Layout, path: Path) -> Iterator[Row]:
    separator, width, columns = layout.separator, layout.width, layout.columns
    for number, cells in _rows(lines, layout.start, separator, path):
        origin = f"{path} line {number}"
        if cells in ([], layout.header, ["```"]):
            continue
        if len(cells) > width:
            *others, rest = lines[number - 1].split(separator, width - 1)
            # Typed without quotes, a comma in a last column's caption is told by its space.
            is_prose = separator in ",;" and not re.search(rf'{separator}\S|^\s*"', rest)
            is_aligned = [cell.strip(' "') for cell in others] == cells[: width - 1]
            is_last = columns.captions == (width - 1,) and cells[-1].casefold() not in SPLIT_NAMES
            if not (is_prose and is_aligned and is_last):
                raise DgcnError(
                    f"{origin} has {len(cells)} cells, and the table {width} columns. Put a "
                    f"caption that holds {separator!r} in double quotes, and name every column "
                    "in a header."
                )
            cells = [*cells[: width - 1], rest]
        yield origin, values(cells, columns)


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _rows(
    lines: Sequence[str], start: int, separator: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, after the number of the line on which it starts."""
    while start < len(lines):
        if not lines[start]:
            start += 1
            continue
        stop = min(start + _MAX_ROW_LINES, len(lines))
        rest = (lines[n].rstrip(" ") + "\n" for n in range(start, stop))
        reader = csv.reader(rest, strict=True, **_dialect(separator))
        try:
            cells, used = next(reader), reader.line_num
            if used > 1 and _holds_rows(cells, lines[start], separator):
                raise csv.Error("a quoted cell runs on into the next rows")
        except csv.Error as error:
            if separator in ",;":
                raise DgcnError(
                    f"{path} line {start + 1} is not valid CSV: {error}. Put the whole caption in "
                    'double quotes on one line, and write a quote inside it twice ("").'
                ) from None
            # Tables with tabs or pipes are often written with no quoting at all.
            cells, used = lines[start].split(separator), 1
        yield start + 1, trimmed(cells)
        start += used


def _holds_rows(cells: Sequence[str], first_line: str, separator: str) -> bool:
    """Whether two stray quotes have paired up, and made one cell of the rows between them.

    A line of a caption may name a photo too, but as prose does: among other words, and with a
    space after each comma.
    """

    def shapes(line: str) -> set[str]:
        parts, found = line.split(separator), set()
        for n, part in enumerate(parts):
            if len(parts) > 1 and re.search(rf"{PHOTO_EXTENSION} *$", part):
                is_spaced = parts[max(n, 1)].startswith(" ") and separator in ",;"
                found.add("prose" if is_spaced and " " in part.strip() else "row")
        return found

    inside = {kind for cell in cells for line in cell.split("\n")[1:] for kind in shapes(line)}
    return "row" in inside or "prose" in inside & shapes(first_line.partition('"')[0] + '"')
