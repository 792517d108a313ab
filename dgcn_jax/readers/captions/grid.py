"""What CSV files and workbooks share: a header below any titles, and cells that are text."""

import ast
import contextlib
import csv
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.columns import (
    Columns,
    Names,
    find_columns,
    fit,
    has_usual_caption,
    is_header,
)
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.names import SPLIT_NAMES, is_photo

HEAD_ROWS = 100
"""A table's header is among this many first rows."""
_TITLE_ROWS = 5
_LIST = re.compile(r"""\[\s*(\{\s*)?["']""")
_GUARDED = re.compile(r"'(?=[=+\-@\t\r\n])")

Readings = Mapping[str, list[str]]
"""One row's cells, under each separator that it might have."""


class Layout(NamedTuple):
    start: int
    """The index of the first row of data."""
    separator: str
    header: list[str]
    columns: Columns

    @property
    def width(self) -> int:
        return len(self.header) or 1 + sum(
            column is not None for column in (self.columns.image, self.columns.split)
        )


def find_layout(head: Sequence[Readings], place: str, options: CaptionOptions) -> Layout | None:
    """None if the rows are no table. `place` and a number name a row, in messages."""

    def headed(index: int, separator: str) -> Layout:
        cells = head[index][separator]
        columns = find_columns(dict(enumerate(cells)), options, f"{place} {index + 1}")
        return Layout(index + 1, separator, cells, columns)

    if not options.needs_images and not _mostly_photos(head):
        header = _header_of_sentences(head, options)
        return headed(*header) if header else None
    likely: list[tuple[int, int, int, str]] = []
    for index, readings in enumerate(head):
        # The separator that follows a photo's name is the table's, whatever the caption holds.
        leading = [s for s, cells in readings.items() if len(cells) > 1 and is_photo(cells[0])]
        leading = sorted(leading, key=lambda s: len(readings[s][0]))[:1]
        for separator, cells in readings.items():
            if len(cells) > 1 and not leading and is_header(dict(enumerate(cells)), options):
                return headed(index, separator)
        if leading and not likely and (bare := _bare_columns(readings[leading[0]], options)):
            return Layout(index, leading[0], [], bare)
        if any(is_photo(cell) for cells in readings.values() for cell in cells):
            break
        likely += [
            (fit(dict(enumerate(cells)), options), len(cells), -index, separator)
            for separator, cells in readings.items()
            if len(cells) > 1
        ]
    if not likely:
        return None
    rating, _, index, separator = max(likely)
    try:
        return headed(-index, separator)
    except DgcnError as error:
        advice = "If that row is no header, add one such as `image,caption`."
        raise (error if rating else DgcnError(error, advice)) from None


def trimmed(cells: Sequence[str]) -> list[str]:
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def values(cells: Sequence[str], columns: Columns) -> dict[int, Any]:
    row: dict[int, Any] = dict(enumerate(cells))
    for n in (columns.image, *columns.captions):
        if isinstance(n, int) and n in row:
            row[n] = _unpacked(row[n])
    return row


def _unpacked(cell: str) -> Any:
    """Takes off the apostrophe that kept text from running as a formula, or opens a list."""
    if _GUARDED.match(cell):
        return cell[1:]
    if _LIST.match(cell) and cell.endswith("]") and len(cell) <= csv.field_size_limit():
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(
                ValueError, TypeError, SyntaxError, RecursionError, MemoryError
            ):
                return parse(cell)
    return cell


def _bare_columns(cells: Sequence[str], options: CaptionOptions) -> Columns | None:
    """Without a header, a row must be a photo, a caption and perhaps a split, in that order."""
    if options.names_columns:
        return None
    if not any(map(str.isalpha, cells[1])) or cells[1].casefold() in SPLIT_NAMES:
        return None
    has_split = len(cells) == 3 and cells[2].casefold() in SPLIT_NAMES
    return Columns(0, (1,), 2 if has_split else None)


def _mostly_photos(head: Sequence[Readings]) -> bool:
    rows = [
        [cells for cells in row.values() if len(cells) > 1] for row in head if any(row.values())
    ]
    with_photo = sum(any(is_photo(cell) for cells in row for cell in cells) for row in rows)
    return 2 * with_photo >= max(len(rows), 1)


def _header_of_sentences(
    head: Sequence[Readings], options: CaptionOptions
) -> tuple[int, str] | None:
    """A row of short names, one of them the caption's, where any other row may be a sentence."""
    filled = [index for index, readings in enumerate(head) if any(readings.values())]
    for index in filled:
        for separator, cells in sorted(head[index].items(), key=lambda pair: -len(pair[1])):
            names: Names = dict(enumerate(cells))
            if any(len(cell.split()) > 3 or cell.endswith(tuple(".!?")) for cell in cells):
                continue
            is_near = index in filled[:_TITLE_ROWS] and has_usual_caption(names, options)
            if is_near or is_header(names, options) or fit(names, options) == 2:
                return index, separator
    return None
