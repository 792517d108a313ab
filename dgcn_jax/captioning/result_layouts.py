"""A result file as CSV, JSON Lines or a COCO list. Rows are kept as a person left them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dgcn_jax.captioning.description import Description
from dgcn_jax.readers.authorship import MARK_FIELD, NO_MARK, TO_REVIEW, Mark, find_mark
from dgcn_jax.storage.files import csv_text
from dgcn_jax.values import ImageId

_NOT_OURS = "it is not laid out as `dgcn caption` writes it"
_GUARD = re.compile(r"'(?=\s*[=+\-@])")


class Row(NamedTuple):
    raw: str
    """As the file has it. Only the last may lack its line break."""
    name: str
    caption: str
    mark: Mark
    score: str
    """A model's confidence or an audit's score, as the file spells it."""
    is_flagged: bool
    """Whether it is a person's caption that awaits review."""

    @property
    def is_ours(self) -> bool:
        return self.mark.fits(self.caption)


def _row(raw: str, image_id: object, fields: dict[str, Any], mark: Mark) -> Row:
    score = str(fields.get("confidence", fields.get("score")))
    is_flagged = not mark.text and str(fields.get(MARK_FIELD)).strip().lower() == TO_REVIEW
    return Row(raw, row_name(image_id), str(fields.get("caption", "")), mark, score, is_flagged)


def as_record(
    id_key: str, image_id: ImageId, one: Description, mark: Mark = NO_MARK
) -> dict[str, Any]:
    return {
        id_key: image_id,
        "caption": one.caption,
        "confidence": round(one.confidence, 4),
        "finished": one.finished,
        "unfamiliar": one.unfamiliar,
        "alternatives": list(one.alternatives),
        MARK_FIELD: str(mark.of(one.caption)),
    }


def row_name(image_id: object) -> str:
    """The same for an id and for what a file gives back of it, guarded against spreadsheets."""
    return str(image_id).lstrip("'").encode(errors="backslashreplace").decode()


def _with_mark(cells: dict[Any, Any], usual: object, mark: Mark) -> dict[Any, Any]:
    """In the cell that has a mark, whatever its column is now called, or else in the `usual`."""
    return cells | {next((key for key in cells if find_mark([cells[key]]).text), usual): str(mark)}


class JsonLines:
    id_key = "image"

    def _lines(self, text: str) -> list[str]:
        return [line for line in text.split("\n") if line.strip()]

    def read(self, text: str) -> list[Row]:
        """Raises ValueError, with the cause."""
        rows, has_our_keys = [], False
        for line in self._lines(text):
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise ValueError(f"{error.msg}, in the line {line!r:.80}") from None
            if not (isinstance(record, dict) and record.keys() >= {self.id_key, "caption"}):
                raise ValueError(_NOT_OURS)
            has_our_keys |= "confidence" in record or MARK_FIELD in record
            rows.append(_row(line + "\n", record[self.id_key], record, find_mark(record.values())))
        if rows and not has_our_keys:
            raise ValueError(_NOT_OURS)
        return rows

    def is_open(self, line: str) -> bool:
        return line.startswith(("{", ",")) and not line.rstrip().endswith(("}", "}]"))

    def line(self, record: dict[str, Any], old: Row | None = None) -> str:
        """With the fields that a person added to the `old` row."""
        return json.dumps((json.loads(old.raw) if old else {}) | record, ensure_ascii=False) + "\n"

    def record(self, row: Row) -> dict[str, Any]:
        return dict(json.loads(row.raw))

    def reviewed(self, row: Row, caption: str) -> Row:
        """With the caption that a person settled on. All else in the row stays."""
        mark = row.mark.reviewed()
        record = _with_mark(self.record(row), MARK_FIELD, mark) | {"caption": caption}
        return _row(self.line(record), row.name, record, mark)

    def text(self, lines: Sequence[str]) -> str:
        return "".join(lines)


class CocoList(JsonLines):
    id_key = "image_id"

    def _lines(self, text: str) -> list[str]:
        records = json.loads(text if text.rstrip().endswith("]") else (text or "[") + "]")
        return [json.dumps(record, ensure_ascii=False) for record in records]

    def text(self, lines: Sequence[str]) -> str:
        return f"[\n{','.join(lines)}]\n"


class Csv:
    """It takes its separator, its columns and any title from the file that it last read."""

    id_key = "image"

    def __init__(self, count: int) -> None:
        self._needed = [*(f"alternative_{n}" for n in range(1, count)), MARK_FIELD]

    def read(self, text: str) -> list[Row]:
        """Raises ValueError, with the cause."""
        header = "image,caption,confidence,finished,unfamiliar\n"
        lines = self._read_head(io.StringIO(text or header, newline="").readlines())
        reader, rows, start = csv.reader(lines, delimiter=self._separator, strict=True), [], 0
        try:
            for cells in reader:
                named = dict(zip(self._columns, cells, strict=False))
                raw, start = "".join(lines[start : reader.line_num]), reader.line_num
                rows.append(_row(raw, named.get("image", ""), named, find_mark(cells)))
        except csv.Error as error:
            raise ValueError(f"{error}, in the row {lines[start]!r:.80}") from None
        return rows

    def _read_head(self, lines: list[str]) -> list[str]:
        """Returns the lines below the header."""
        for index, line in enumerate(lines[:100]):
            for separator in ",;\t":
                names = [cell.strip(' "\r\n').casefold() for cell in line.split(separator)]
                if {"image", "caption"} <= {*names} and {"confidence", MARK_FIELD} & {*names}:
                    names = [c.strip().casefold() for c in self._cells(line, separator)]
                    added = [name for name in self._needed if name not in names]
                    header = separator.join([line.rstrip("\r\n"), *added])
                    self._separator, self._columns = separator, names + added
                    self._end = "\r\n" if line.endswith("\r\n") else "\n"
                    # Excel reads UTF-8 only with the byte order mark.
                    self._head = "".join(["\ufeff", *lines[:index], header, self._end])
                    return lines[index + 1 :]
        raise ValueError(_NOT_OURS)

    @staticmethod
    def _cells(raw: str, separator: str) -> list[str]:
        return next(csv.reader([raw], delimiter=separator))

    def is_open(self, line: str) -> bool:
        return line.count('"') % 2 == 1

    def line(self, record: dict[str, Any], old: Row | None = None) -> str:
        """With the cells that a person added to the `old` row."""
        ours = dict.fromkeys((n for n in self._columns if n.startswith("alternative_")), "")
        ours |= record | {f"alternative_{n}": x for n, x in enumerate(record["alternatives"], 1)}
        guarded = dict(zip(ours, self._cells(csv_text([ours.values()]), ","), strict=True))
        cells = self._padded(old.raw if old else "")
        for place, name in enumerate(self._columns):
            cells[place] = guarded.get(name, cells[place])
        return self._joined(cells)

    def record(self, row: Row) -> dict[str, Any]:
        """As JSON Lines has it, but that numbers are text."""
        cells = (cell[1:] if _GUARD.match(cell) else cell for cell in self._padded(row.raw))
        record = dict(zip(self._columns, cells, strict=False))
        others = [record[name] for name in record if re.fullmatch(r"alternative[ _]?\d+", name)]
        return {**record, "alternatives": others}

    def reviewed(self, row: Row, caption: str) -> Row:
        """With the caption that a person settled on. All else in the row stays."""
        mark, place = row.mark.reviewed(), self._columns.index
        cells = _with_mark(dict(enumerate(self._padded(row.raw))), place(MARK_FIELD), mark)
        (cells[place("caption")],) = self._cells(csv_text([[caption]]), ",")
        named = dict(zip(self._columns, cells.values(), strict=False))
        return _row(self._joined(cells.values()), row.name, named, mark)

    def _padded(self, raw: str) -> list[str]:
        cells = self._cells(raw, self._separator)
        return cells + [""] * (len(self._columns) - len(cells))

    def _joined(self, cells: Iterable[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._separator, lineterminator=self._end).writerow(cells)
        return line.getvalue()

    def text(self, lines: Sequence[str]) -> str:
        return "".join([self._head, *lines])


def layout_of(path: Path, count: int = 1) -> JsonLines | Csv | None:
    """By the file's suffix. `count` is of each image's captions."""
    layouts: dict[str, JsonLines | Csv]
    layouts = {".csv": Csv(count), ".jsonl": JsonLines(), ".json": CocoList()}
    return layouts.get(path.suffix.lower())
