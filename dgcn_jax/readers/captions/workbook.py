"""Excel's .xlsx workbooks. A sheet is read as the text file that Excel would save it as."""

import csv
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.delimited import delimited_table, sentence_table
from dgcn_jax.readers.captions.tables import CaptionOptions, Table, cell_text
from dgcn_jax.readers.user_text import check_unpacked, unpacked_limit

MAX_ROWS, MAX_COLUMNS = 2**21, 256
"""The rows are those of all sheets, empty ones included."""


def workbook_tables(path: Path, options: CaptionOptions) -> list[Table]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They tell of styles that would be lost.
            sheets = _sheets(path)
    except DgcnError:
        raise
    except Exception as error:  # Zip, XML and openpyxl each raise their own types.
        raise DgcnError(
            f"{path} is damaged, or is not an .xlsx workbook ({error!s:.200}). "
            "Save a spreadsheet as .xlsx or CSV, and unpack an archive."
        ) from None
    tables = []
    for name, lines in sheets.items():
        origin = f"{path} sheet {name!r}"
        table = delimited_table(lines, origin, options, is_sheet=True)
        if not table and not options.needs_images:
            table = sentence_table(lines, origin, options, is_table=True)
        if table and table.rows:
            table.name = name
            tables.append(table)
    if not tables:
        other = "people" if options.purpose == "facts" else "caption"
        raise DgcnError(f"{path} has no table. Add a header with `image` and `{other}`.")
    return tables


def _sheets(path: Path) -> dict[str, list[str]]:
    import openpyxl  # Slow to import, and few files need it.

    sheets, count, size = {}, 0, 0
    with path.open("rb") as file:
        limit, members = unpacked_limit(path.stat().st_size), zipfile.ZipFile(file).infolist()
        check_unpacked(path, sum(member.file_size for member in members), limit)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs write them wrong.
            text = io.StringIO()
            writer = csv.writer(text, "excel-tab", lineterminator="\n")
            for row in sheet.iter_rows(max_col=MAX_COLUMNS, values_only=True):
                if (count := count + 1) > MAX_ROWS:
                    raise DgcnError(f"{path} has more than {MAX_ROWS:,} rows. Save it as CSV.")
                is_empty = row.count(None) == len(row)
                width = 0 if is_empty else max(n for n, v in enumerate(row, 1) if v is not None)
                writer.writerow(map(_text, row[:width]))
                # A text is stored once, however many cells hold it.
                check_unpacked(path, size + text.tell(), limit)
            sheets[sheet.title], size = text.getvalue().split("\n"), size + text.tell()
    return sheets


def _text(value: Any) -> str:
    """A line break becomes U+2028, so that each row stays one line."""
    # Excel's other escapes cannot be told from names such as tile_x0010_y0020.jpg.
    text = re.sub(r"(?:[\r\n]|_x000[AD]_)+", "\u2028", cell_text(value))
    return text.replace("_x005F_", "_")
