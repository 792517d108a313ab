"""What every container is read into: records, whose columns are paths such as `media.uri`."""

import csv
import dataclasses
import datetime
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

from dgcn_jax.readers.captions import chat
from dgcn_jax.records.origins import Origin
from dgcn_jax.values import CaptionedImage

Column = tuple[str, ...]
"""The keys that lead to a cell. Lists on the way are passed through."""
Row = tuple[str, dict[str, Any]]
"""Where a record lies, for messages, and the record."""
Cells = dict[int, list[str]]
"""What a column holds in each sampled row in which it is not blank."""

MAX_CELL_CHARACTERS = csv.field_size_limit()
_SAMPLE_ROWS, _SAMPLE_COLUMNS, _SAMPLE_ITEMS = 1000, 1000, 20
# What spreadsheets, pandas and databases write for a missing value.
_BLANK = re.compile(
    r"\s*(#(N/A|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!)|(?i:nan|null|n/a)|None|NA|<NA>|\\N)\s*|\s*"
)


@dataclasses.dataclass(frozen=True)
class CaptionOptions:
    """What the user said of how to read a file, and what it is read for."""

    encoding: str = "utf-8-sig"
    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    """The empty string ignores a table's splits."""
    records: tuple[str, ...] = ()
    """The JSON keys, sheets or kinds of sidecar to read."""
    photo_lists: str | None = None
    """Whether a record's captions are "shared" by its photos, or "paired" with them."""
    purpose: Literal["captions", "results", "sentences", "facts"] = "captions"

    @property
    def needs_images(self) -> bool:
        return self.purpose != "sentences"

    def keyword(self, name: str) -> str:
        """Results files have options of their own, since they are read beside references."""
        return f"results_{name}" if self.purpose == "results" else name


@dataclasses.dataclass(eq=False)
class Table:
    origin: str
    rows: list[Row]
    image: str | None = None
    """The image's column, where the layout settles it. Likewise `caption`."""
    caption: str | None = None
    identify: Callable[[Row], CaptionedImage] | None = None
    """Gives a record's image, in a layout whose images have ids of their own."""
    name: str = ""
    """Its key or sheet, where a file has several tables."""
    split: str | None = None
    """That of rows which name none."""

    def __post_init__(self) -> None:
        for _, record in self.rows:
            chat.flatten(record)

    @functools.cached_property
    def sample(self) -> dict[Column, Cells]:
        """Every column, in rows from all over the table and in the last row that fills it."""
        last = {k: n for n, (_, record) in enumerate(self.rows) for k in record if record[k]}
        step = len(self.rows) // _SAMPLE_ROWS + 1
        columns: dict[Column, Cells] = {}
        for n in sorted({*range(0, len(self.rows), step), *last.values()}):
            for column, value in _leaves(self.rows[n][1], ()):
                cells = columns.setdefault(column, {})
                if not is_blank(value):
                    cells.setdefault(n, []).append(str(value))
        outer = {column[:n] for column in columns for n in range(len(column))}
        kept = sorted((column for column in columns if column not in outer), key=len)
        return {column: columns[column] for column in kept[:_SAMPLE_COLUMNS]}


@dataclasses.dataclass(frozen=True)
class Mention:
    """One image of one record. Its captions are as written, and other records may add to them."""

    origin: str
    image: CaptionedImage
    photo: Origin | None = None
    """Which photo it is of, if it is a record of ours."""


def is_blank(value: Any) -> bool:
    return value is None or bool(isinstance(value, str | float) and _BLANK.fullmatch(str(value)))


def cell_text(value: Any) -> str:
    """A number or a date of a workbook, Parquet or JSON, as it would be typed in a CSV."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time.min:
        value = value.date()
    return "" if value is None else str(value)


def _leaves(value: Any, column: Column) -> Iterator[tuple[Column, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*column, str(key)))
    elif isinstance(value, list):
        for item in value[:_SAMPLE_ITEMS] or [None]:
            yield from _leaves(item, column)
    else:
        yield column, value
