"""Excel's .xlsx workbooks. A sheet is read as the CSV file that Excel would save it as."""

import contextlib
import functools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.columns import Columns, fit
from dgcn_jax.readers.captions.grid import HEAD_ROWS, Layout, find_layout, trimmed, values
from dgcn_jax.readers.captions.mentions import Row, Table
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.captions.parts import Part, choose, with_splits
from dgcn_jax.readers.names import is_photo
from dgcn_jax.readers.unpacking import check_unpacked, unpacked_limit

MAX_ROWS, MAX_COLUMNS = 2**21, 256
"""The rows are those of all sheets, empty ones included."""

Sheet = dict[int, list[str]]
"""The rows that are not empty, by index."""


def workbook_tables(path: Path, options: CaptionOptions) -> Iterator[Table]:
    parts = []
    for name, rows in _sheets(path).items():
        head = [rows.get(index, []) for index in range(HEAD_ROWS)]
        rating = max(fit(dict(enumerate(row)), options) for row in head)
        rating = rating or any(len(row) > 1 and is_photo(row[0]) for row in head)
        table = functools.partial(_table, rows, head, f"{path} sheet {name!r} row", options)
        parts.append(Part(name, rating, len(rows), table))
    if not parts:
        raise DgcnError(f"{path} is empty.")
    chosen = choose(parts, path, options)
    # The name of a lone sheet is no split, even if it is "Test".
    return with_splits(chosen, options) if chosen[1:] else iter([chosen[0].table()])


def _table(rows: Sheet, head: Sequence[list[str]], place: str, options: CaptionOptions) -> Table:
    layout = find_layout([{"": row} for row in head], place, options)
    if not layout and options.needs_images:
        raise DgcnError(f"{place} 1 starts no table. Add a header with `image` and `caption`.")
    layout = layout or Layout(0, "", [], Columns(None, (0,)))
    return Table(layout.columns, _records(rows, layout, place))


def _records(rows: Sheet, layout: Layout, place: str) -> Iterator[Row]:
    for index, cells in rows.items():
        if index < layout.start or cells == layout.header:
            continue
        if not layout.header and len(cells) > layout.width:
            raise DgcnError(
                f"{place} {index + 1} has {len(cells)} cells. Name every column in a header, and "
                "call the one with the text `caption`."
            )
        yield f"{place} {index + 1}", values(cells, layout.columns)


def _sheets(path: Path) -> dict[str, Sheet]:
    import openpyxl  # Slow to import, and few files need it.

    sheets: dict[str, Sheet] = {}
    with _reading(path), path.open("rb") as file:
        limit, members = unpacked_limit(path.stat().st_size), zipfile.ZipFile(file).infolist()
        check_unpacked(path, sum(member.file_size for member in members), limit)
        count = characters = 0
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs write them wrong.
            for index, row in enumerate(sheet.iter_rows(max_col=MAX_COLUMNS, values_only=True)):
                if (count := count + 1) > MAX_ROWS:
                    raise DgcnError(f"{path} has more than {MAX_ROWS:,} rows. Save it as CSV.")
                if row.count(None) == len(row):
                    continue
                # A text is stored once, however many cells hold it.
                characters += sum(len(value) for value in row if isinstance(value, str))
                check_unpacked(path, characters, limit)
                if cells := _texts(row):
                    sheets.setdefault(sheet.title, {})[index] = cells
    return sheets


def _texts(row: Sequence[Any]) -> list[str]:
    from openpyxl.cell.cell import ERROR_CODES
    from openpyxl.utils.escape import unescape

    def text(value: Any) -> str:
        if value is None or value in ERROR_CODES:
            return ""
        is_whole = isinstance(value, float) and value.is_integer()
        return str(int(value)) if is_whole else unescape(str(value))

    width = max(n for n, value in enumerate(row, 1) if value is not None)
    return trimmed([text(value) for value in row[:width]])


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They tell of styles that would be lost.
            yield
    except DgcnError:
        raise
    except Exception as error:  # Zip, XML and openpyxl each raise their own types.
        raise DgcnError(
            f"{path} is damaged, or is not an .xlsx workbook ({error!s:.200}). "
            "Save a spreadsheet as .xlsx or CSV, and unpack an archive."
        ) from None
