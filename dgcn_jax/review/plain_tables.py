"""A person's own table of captions, read as `prepare` reads it. An edit changes just one cell."""

import abc
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.delimited import delimited_table, separator_of
from dgcn_jax.readers.captions.fields import choose_fields
from dgcn_jax.readers.captions.lines import line_parts
from dgcn_jax.readers.captions.tables import CaptionOptions, Table, cell_text, is_blank
from dgcn_jax.readers.user_json import parse_json
from dgcn_jax.records.origins import Claim, stored_name
from dgcn_jax.records.record import MARK_FIELD, NO_MARK, find_mark
from dgcn_jax.records.result_layouts import Row

_RUNS = re.compile(r"\s*([=@]|[+-].*[(|!])", re.DOTALL)
"""What a spreadsheet could run. Other programs read such a table, so "-5 degrees" gets no guard."""
_OPENS = "The page opens a CSV, TSV or JSON Lines file with one photo and one caption in each row"


class PlainTable(abc.ABC):
    """It has the methods of a result file's layout."""

    id_key = "image"

    def __init__(self, path: Path, options: CaptionOptions) -> None:
        self._path, self._options = path, options

    @abc.abstractmethod
    def _table(self, lines: Sequence[str]) -> Table | None:
        """The origin of each of its rows ends in the number of the row's first line."""

    @abc.abstractmethod
    def _with(self, raw: str, column: str, text: str) -> str:
        """The row with `text` in that column. With no `raw`, a new row."""

    def read(self, text: str) -> list[Row]:
        raws = io.StringIO(text, newline="").readlines()
        if not (table := self._table([raw.rstrip("\r\n") for raw in raws])) or not table.rows:
            raise DgcnError(f"There are no captions in {self._path}. {_OPENS}.")
        fields = choose_fields(table, self._options)
        columns = [*(fields.image or ()), *(name for column in fields.captions for name in column)]
        if len(columns) != 2:
            raise DgcnError(f"{self._path} has its captions in {columns[1:]}. {_OPENS}.")
        self._image, self._caption = columns
        self._columns = list(table.rows[0][1])
        self._end = "\r\n" if raws[0].endswith("\r\n") else "\n"
        starts = [int(origin.rpartition(" ")[2]) - 1 for origin, _ in table.rows]
        self._head = "".join(raws[: starts[0]])
        spans = zip(table.rows, starts, [*starts[1:], len(raws)], strict=True)
        return [self._row("".join(raws[start:stop]), *row) for row, start, stop in spans]

    def _row(self, raw: str, origin: str, record: Mapping[str, Any]) -> Row:
        caption = record.get(self._caption)
        if isinstance(caption, list | dict):
            raise DgcnError(f"{origin} has a list of captions. {_OPENS}.")
        if "dgcn-" in raw and find_mark(record.values()).text:
            raise DgcnError(
                f"{origin} has a mark of `dgcn caption`, but not its columns. "
                f"Call them 'image', 'caption' and '{MARK_FIELD}' again."
            )
        claim = Claim(stored_name(cell_text(record.get(self._image))), None)
        return Row(raw, claim, "" if is_blank(caption) else str(caption), NO_MARK, "", False)

    def fields(self, row: Row) -> dict[str, Any]:
        return {}

    def row(self, changes: Mapping[str, Any], old: Row | None = None) -> Row:
        """All else in the `old` row stays."""
        if not old:
            name = changes[self.id_key]
            old = Row(self._with("", self._image, name), Claim(name, None), "", NO_MARK, "", False)
        if "caption" not in changes:
            return old
        raw = self._with(old.raw, self._caption, changes["caption"])
        return old._replace(raw=raw, caption=changes["caption"])

    def text(self, lines: Sequence[str]) -> str:
        return "".join([self._head, *lines])


class Delimited(PlainTable):
    def _table(self, lines: Sequence[str]) -> Table | None:
        self._separator = separator_of(lines, self._options)
        self._has_quoting = not line_parts(lines, self._path, self._options)
        return delimited_table(lines, str(self._path), self._options)

    def _with(self, raw: str, column: str, text: str) -> str:
        separator, start = self._separator, 0
        raw = raw or separator * (len(self._columns) - 1) + self._end
        for _ in range(self._columns.index(column)):
            end = self._cell_at(raw, start).end()
            if not raw.startswith(separator, end):  # The row ends before this column.
                raw = raw[:end] + separator + raw[end:]
            start = end + 1
        old = self._cell_at(raw, start, is_last=column == self._columns[-1])
        return raw[: old.start(1)] + self._cell(text, old[1]) + raw[old.end(1) :]

    def _cell_at(self, raw: str, start: int, is_last: bool = False) -> re.Match[str]:
        """A last cell that was typed without quotes may hold the separator."""
        inside = rf"[^{self._separator}\r\n]"
        bare = rf"(?:[^\r\n]*{inside})?" if is_last else f"{inside}*"
        found = re.compile(rf' *("(?:[^"]|"")*+" *(?!{inside})|{bare})').match(raw, start)
        assert found
        return found

    def _cell(self, text: str, old: str) -> str:
        text = f"'{text}" if _RUNS.match(text) else text
        if not self._has_quoting:
            if re.search("[\t\r\n]", text):
                raise DgcnError(f"A caption in {self._path.name} can have no line break or tab.")
            return text
        needs_quotes = old.startswith('"') or any(x in text for x in f'{self._separator}"\r\n')
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text


class Objects(PlainTable):
    """JSON Lines, such as the hub's `metadata.jsonl`."""

    def _table(self, lines: Sequence[str]) -> Table | None:
        filled = ((n, line) for n, line in enumerate(lines, 1) if line.strip())
        rows = [(f"{self._path} line {n}", parse_json(line, self._path, n)) for n, line in filled]
        return Table(str(self._path), rows) if all(isinstance(x, dict) for _, x in rows) else None

    def _with(self, raw: str, column: str, text: str) -> str:
        line = json.dumps(json.loads(raw or "{}") | {column: text}, ensure_ascii=False)
        return line + (raw[len(raw.rstrip()) :] if raw else self._end)


def plain_table(path: Path, options: CaptionOptions) -> PlainTable:
    """By the file's suffix."""
    if path.suffix.lower() == ".jsonl":
        return Objects(path, options)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return Delimited(path, options)
    raise DgcnError(f"{path} is not the output of `caption` or `audit`. {_OPENS}. Save it as one.")
