"""CSV with any usual separator and a header below any titles, and plain lines of sentences."""

import ast
import collections
import contextlib
import csv
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.column_names import CAPTION, called, named
from dgcn_jax.readers.captions.fields import names_fit
from dgcn_jax.readers.captions.separator import SEPARATORS, find_separator
from dgcn_jax.readers.captions.tables import MAX_CELL_CHARACTERS, CaptionOptions, Table
from dgcn_jax.readers.names import PHOTO_EXTENSION, SPLIT_NAMES, is_photo, is_url
from dgcn_jax.readers.user_json import parse_json

HEAD_ROWS, HEAD_COLUMNS = 100, 4096
"""A table's header is among this many first rows, and is told by this many characters."""
_TITLE_ROWS, _MAX_ROW_LINES = 5, 200
# A list as pandas writes it, or Label Studio's several answers.
_LIST = re.compile(r"""\[\s*(\{\s*)?["'].*\]|\{"text": *\[.*\}""", re.DOTALL)
_NESTED = re.compile(rf"{_LIST.pattern}|\{{.*\}}", re.DOTALL)
_ID = re.compile(r"(?=\D*\d)[\w./-]+")
_GUARDED = re.compile(r"'(?=[=+\-@\t\r\n])")

_Head = dict[int, list[str]]
"""The cells of the first lines that are not empty, by the line's index."""


def delimited_table(
    lines: Sequence[str], origin: str, options: CaptionOptions, is_sheet: bool = False
) -> Table | None:
    """None if the lines are no table. A sheet has tabs, and may have notes beside its columns."""
    separator = "\t" if is_sheet else separator_of(lines, options)
    head = _head(lines, separator)
    wide = {index: cells for index, cells in head.items() if len(cells) > 1}
    photos = [(index, n) for index in wide for n, cell in enumerate(wide[index]) if is_photo(cell)]
    if not options.needs_images and 2 * len(dict(photos)) < len(head):
        start = _header_of_sentences(head, options)
        if start is None:
            return None
        return _table(
            lines, start, separator if start in wide else "\t", None, origin, options, is_sheet
        )
    if not photos and not any(names_fit(cells, options) for cells in wide.values()):
        photos = [  # Ids stand in for them, so that a first row is not taken for a header.
            (index, n)
            for index, cells in wide.items()
            for n in (0, 1)
            if _ID.fullmatch(cells[n]) and len(cells[1 - n].split()) > 2
        ]
    first, column = min(photos, default=(HEAD_ROWS, 0))
    if above := [index for index in wide if index < first and not any(map(is_url, wide[index]))]:
        header = max(above, key=lambda index: (names_fit(wide[index], options), len(wide[index])))
        return _table(lines, header, separator, None, origin, options, is_sheet)
    if not photos or options.purpose == "facts":
        return None
    names = _bare_names(wide[first], column, separator)
    return _table(lines, min(wide), separator, names, origin, options, is_sheet)


def sentence_table(
    lines: Sequence[str], origin: str, options: CaptionOptions, is_table: bool
) -> Table:
    """Each line is a sentence, unless the file is a table and has even rows of several cells."""
    if not is_table:
        rows = [(f"{origin} line {n}", {"text": s}) for n, s in enumerate(lines, 1) if s.strip()]
        return Table(origin, rows, caption="text")
    separator = separator_of(lines, options)
    widths = list(map(len, _head(lines, separator).values()))
    if len(widths) > 1 and len(set(widths)) == 1 and widths[0] > 1:
        return _table(lines, 0, separator, None, origin, options)
    return _table(lines, 0, "\t", ["text"], origin, options)


def is_header(line: str, options: CaptionOptions) -> bool:
    """Whether a line names the columns that we need, whatever separates them."""
    cells = line.split("\t") if "\t" in line else re.split(f"[{SEPARATORS}]", line)
    return names_fit(cells, options) > 0


def separator_of(lines: Sequence[str], options: CaptionOptions) -> str:
    """A header is the best sample, since captions that list tags look like rows of cells."""
    head = [line[:HEAD_COLUMNS] for line in lines[:HEAD_ROWS]]
    if headers := [line for line in head if is_header(line, options)]:
        return find_separator("\n".join(headers))
    # The layout of ROCO and of Conceptual Captions: a photo and its caption, either side of a tab.
    if any(line.count("\t") == 1 and any(map(is_photo, line.split("\t"))) for line in head[:1]):
        return "\t"
    return find_separator("\n".join(head))


def _head(lines: Sequence[str], separator: str) -> _Head:
    return {
        index: cells
        for index, line in enumerate(lines[:HEAD_ROWS])
        if (cells := _trimmed(next(_reader([line[:HEAD_COLUMNS]], separator))))
    }


def _header_of_sentences(head: _Head, options: CaptionOptions) -> int | None:
    """A row of short names, one of them the caption's, where any other row may be a sentence."""
    for position, (index, cells) in enumerate(head.items()):
        if any(len(cell.split()) > 3 or cell.endswith(tuple(".!?")) for cell in cells):
            continue
        columns = [(cell,) for cell in cells]
        has_text = called(columns, options.caption_column) or named(columns, CAPTION[:3])
        if (position < _TITLE_ROWS and has_text) or names_fit(cells, options) == 2:
            return index
    return None


def _bare_names(cells: list[str], photo: int, separator: str) -> list[str]:
    """Without a header, a row is a photo and a caption in either order, and perhaps a split."""
    is_text = any(map(str.isalpha, cells[not photo])) and cells[1].casefold() not in SPLIT_NAMES
    split = ["split"] if len(cells) == 3 and cells[2].casefold() in SPLIT_NAMES else []
    has_more = separator == "\t" and cells[2:] and not split  # A comma may be the caption's.
    if photo > 1 or has_more or not is_text:
        return [""] * len(cells)
    return ["caption", "image", *split] if photo else ["image", "caption", *split]


def _table(
    lines: Sequence[str],
    start: int,
    separator: str,
    names: list[str] | None,
    origin: str,
    options: CaptionOptions,
    is_sheet: bool = False,
) -> Table:
    """Without `names`, the first row is the header."""
    rows = ((n, cells) for n, cells in _rows(lines, start, separator, origin) if cells)
    header = next(rows)[1] if names is None else None
    names = _distinct(names or header or [])
    last = [(names[-1],)]
    ends_in_caption = called(last, options.caption_column) or named(last, CAPTION)
    records = []
    # Among captions, text in braces stays text.
    nested = [_LIST if named([(name,)], CAPTION) else _NESTED for name in names]
    for number, cells in rows:
        place = f"{origin} {'row' if is_sheet else 'line'} {number}"
        if cells in (header, ["```"]):
            continue
        if len(names) == 1:
            cells = [" ".join(cells)]
        elif len(cells) > len(names) and not is_sheet:
            *others, rest = lines[number - 1].split(separator, len(names) - 1)
            # Typed without quotes, a comma in a last column's caption is told by its space.
            is_prose = separator in ",;" and not re.search(rf'{separator}\S|^\s*"', rest)
            is_aligned = [cell.strip(' "') for cell in others] == cells[: len(others)]
            is_last = ends_in_caption and cells[-1].casefold() not in SPLIT_NAMES
            if not (is_prose and is_aligned and is_last):
                raise DgcnError(
                    f"{place} has {len(cells)} cells, and the table {len(names)} columns. Name "
                    f"every column in a header, and put text that holds {separator!r} in quotes."
                )
            cells = [*cells[: len(others)], rest]
        records.append((place, dict(zip(names, map(_unpacked, cells, nested), strict=False))))
    for _, record in records[:1]:  # So that the table has its blank columns too.
        record.update(dict.fromkeys(names[len(record) :], ""))
    return Table(origin, records, caption=None if names[1:] else names[0])


def _distinct(header: Sequence[str]) -> list[str]:
    names, seen = [], collections.Counter[str]()
    for number, name in enumerate(header, 1):
        seen[name] += 1
        again = f" {seen[name]}" if seen[name] > 1 else ""
        names.append(name + again if name else f"column {number}")
    return names


def _trimmed(cells: Sequence[str]) -> list[str]:
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _unpacked(cell: str, nested: re.Pattern[str]) -> Any:
    """Takes off the apostrophe that kept text from running as a formula, or opens JSON."""
    if _GUARDED.match(cell):
        return cell[1:]
    if nested.fullmatch(cell):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(Exception):  # Then it is text that only looks so.
                return parse_json(json.dumps(parse(cell)), Path())
    return cell


def _reader(lines: Any, separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(
    lines: Sequence[str], start: int, separator: str, origin: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, after the number of the line on which it starts."""
    while start < len(lines):
        if not lines[start]:
            start += 1
            continue
        stop = min(start + _MAX_ROW_LINES, len(lines))
        reader = _reader((lines[n].rstrip(" ") + "\n" for n in range(start, stop)), separator, True)
        try:
            cells, used = next(reader), reader.line_num
            if used > 1 and _holds_rows(cells, lines[start], separator):
                raise csv.Error("a quoted cell runs on into the next rows")
        except csv.Error as error:
            # Tables with tabs or pipes are often written with no quoting at all.
            cells, used = lines[start].split(separator), 1
            is_quoted = separator in ",;"
            if "field limit" in str(error) and (
                is_quoted or len(lines[start]) > MAX_CELL_CHARACTERS
            ):
                raise DgcnError(
                    f"{origin} line {start + 1} has a cell of more than {MAX_CELL_CHARACTERS:,} "
                    "characters, which is the limit. Shorten it, or close its quotes."
                ) from None
            if is_quoted:
                raise DgcnError(
                    f"{origin} line {start + 1} is not valid CSV: {error}. Put the whole caption "
                    'in double quotes on one line, and write a quote inside it twice ("").'
                ) from None
        yield start + 1, _trimmed(cells)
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
