"""A result file as CSV, JSON Lines or a COCO list. Rows are kept as a person left them."""

import abc
import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dgcn_jax.records.history import Held, Slot
from dgcn_jax.records.origins import ORIGIN_FIELD, Claim, find_origin, stored_name
from dgcn_jax.records.record import MARK_FIELD, TO_REVIEW, Mark, Record, find_mark
from dgcn_jax.storage.files import csv_text

_GUARD = re.compile(r"'(?=\s*[=+\-@])")
Lines = Callable[[], Iterator[str]]
"""Gives a file's lines, with their line breaks, as often as it is called."""


class NotOurs(ValueError):
    def __init__(self, id_key: str) -> None:
        super().__init__(
            f"it is not laid out as `dgcn caption` writes it, with '{id_key}', 'caption' and "
            f"'{MARK_FIELD}'"
        )


class Row(NamedTuple):
    raw: str
    """As the file has it. Only the last may lack its line break."""
    claim: Claim
    caption: str
    mark: Mark
    score: str
    """A model's confidence or an audit's score, as the file spells it."""
    is_flagged: bool
    """Whether it is a person's caption that awaits review."""

    @property
    def record(self) -> Record:
        return Record.marked(self.caption, self.mark)

    @property
    def held(self) -> Held:
        return Held(self.caption, TO_REVIEW if self.is_flagged else str(self.mark))

    def slot(self, file: Path) -> Slot:
        picture = self.claim.origin and self.claim.origin.picture
        return Slot(file, self.claim.name, picture.digest if picture else "", self.held)


def _row(raw: str, image_id: object, fields: Mapping[str, Any], cells: Sequence[object]) -> Row:
    mark, score = find_mark(cells), str(fields.get("confidence", fields.get("score")))
    is_flagged = not mark.text and str(fields.get(MARK_FIELD)).strip().lower() == TO_REVIEW
    claim = Claim(stored_name(image_id), find_origin(cells))
    return Row(raw, claim, str(fields.get("caption") or ""), mark, score, is_flagged)


def _field_of(cell: object) -> str | None:
    """Our two fields are known by their cells, whatever a person has called their columns."""
    if find_mark([cell]).text:
        return MARK_FIELD
    return ORIGIN_FIELD if find_origin([cell]) else None


class _Layout(abc.ABC):
    """A large file is gone through a row at a time."""

    @abc.abstractmethod
    def rows(self, lines: Lines) -> Iterator[Row]:
        """Raises ValueError, with the cause, before it gives the first."""

    def read(self, text: str) -> list[Row]:
        return list(self.rows(io.StringIO(text, newline="").readlines().__iter__))

    def pieces(self, lines: Iterable[str]) -> Iterator[str]:
        """Of the file that has these rows."""
        return iter(lines)

    def text(self, lines: Iterable[str]) -> str:
        return "".join(self.pieces(lines))


class JsonLines(_Layout):
    id_key = "image"

    def rows(self, lines: Lines) -> Iterator[Row]:
        def filled() -> Iterator[str]:
            return (line.rstrip("\r\n") for line in lines() if line.strip())

        other, has_our_keys = "", False
        for line in filled():
            try:
                fields = json.loads(line)
            except json.JSONDecodeError as error:
                raise ValueError(f"{error.msg}, in the line {line!r:.80}") from None
            if isinstance(fields, dict) and fields.keys() >= {self.id_key, "caption"}:
                has_our_keys |= "confidence" in fields or MARK_FIELD in fields
            else:
                other = other or line
        if any(filled()) and not has_our_keys:
            raise NotOurs(self.id_key)
        if other:
            raise ValueError(f"'{self.id_key}' or 'caption' is missing in {other!r:.80}")
        return (self.parse(line + "\n") for line in filled())

    def parse(self, raw: str) -> Row:
        fields = json.loads(raw)
        return _row(raw, fields[self.id_key], fields, list(fields.values()))

    def is_open(self, line: str) -> bool:
        return line.startswith(("{", ",")) and not line.rstrip().endswith(("}", "}]"))

    def fields(self, row: Row) -> dict[str, Any]:
        return dict(json.loads(row.raw))

    def row(self, changes: Mapping[str, Any], old: Row | None = None) -> Row:
        """All else in the `old` row stays."""
        fields = self.fields(old) if old else {}
        keys = {_field_of(value): key for key, value in fields.items()}
        fields |= {keys.get(name, name): value for name, value in changes.items()}
        line = json.dumps(fields, ensure_ascii=False) + "\n"
        return _row(line, fields[self.id_key], fields, list(fields.values()))


class CocoList(JsonLines):
    id_key = "image_id"

    def rows(self, lines: Lines) -> Iterator[Row]:
        text = "".join(lines())
        is_cut = text.lstrip()[:1] in ("", "[") and not text.rstrip().endswith("]")
        if not isinstance(rows := json.loads((text or "[") + "]" if is_cut else text), list):
            raise NotOurs(self.id_key)
        return super().rows([json.dumps(fields, ensure_ascii=False) for fields in rows].__iter__)

    def pieces(self, lines: Iterable[str]) -> Iterator[str]:
        yield "[\n"
        yield from (f",{line}" if n else line for n, line in enumerate(lines))
        yield "]\n"


class Csv(_Layout):
    """It takes its separator, its columns and any title from the file that it last read."""

    id_key = "image"

    def __init__(self, needed: Sequence[str]) -> None:
        """The `needed` columns are added to a file that lacks them."""
        self._needed = needed

    def rows(self, lines: Lines) -> Iterator[Row]:
        ours = "image,caption,confidence,finished,unfamiliar\n"
        above = list(itertools.islice(lines(), 100)) or [ours]
        above, width = above[: self._find_header(above) + 1], 0
        for raw, cells in self._split(itertools.islice(lines(), len(above), None)):
            if self._is_shifted(cells):
                raise ValueError(
                    f"a cell has {self._separator!r} and no quotes, in the row {raw!r:.80}"
                )
            width = max(width, len(cells))
        if added := [name for name in self._needed if name not in self._columns]:
            added = [""] * (width - len(self._columns)) + added  # Past any cells with no header.
            self._columns += added
        last = self._separator.join([above[-1].rstrip("\r\n"), *added]) + self._end
        self._head = "".join(["\ufeff", *above[:-1], last])  # Excel needs that mark for UTF-8.
        below = itertools.islice(lines(), len(above), None)
        return itertools.starmap(self._row, self._split(below))

    def _split(self, lines: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
        """Each row as the file has it, and its cells."""
        lines, behind = itertools.tee(lines)
        reader, start = csv.reader(lines, delimiter=self._separator, strict=True), 0
        try:
            for cells in reader:
                yield "".join(itertools.islice(behind, reader.line_num - start)), cells
                start = reader.line_num
        except csv.Error as error:
            raise ValueError(f"{error}, in the row {next(behind)!r:.80}") from None

    def parse(self, raw: str) -> Row:
        return self._row(raw, self._cells(raw))

    def _is_shifted(self, cells: Sequence[str]) -> bool:
        """Whether our own cells stand to the right of their columns, so that a caption is cut."""
        if len(cells) <= len(self._columns):
            return False
        ours = ((place, _field_of(cell)) for place, cell in enumerate(cells))
        return any(name in self._columns[:place] for place, name in ours)

    def _find_header(self, lines: list[str]) -> int:
        for index, line in enumerate(lines):
            for separator in ",;\t|":
                names = {cell.strip(' "\r\n').casefold() for cell in line.split(separator)}
                if {"image", "caption"} <= names and {"confidence", MARK_FIELD} & names:
                    self._separator = separator
                    self._columns = [cell.strip().casefold() for cell in self._cells(line)]
                    self._end = "\r\n" if line.endswith("\r\n") else "\n"
                    return index
        raise NotOurs(self.id_key)

    def _cells(self, raw: str) -> list[str]:
        return next(csv.reader([raw], delimiter=self._separator))

    def _row(self, raw: str, cells: Sequence[str]) -> Row:
        named = dict(zip(self._columns, cells, strict=False))
        named["caption"] = _unguarded(named.get("caption", ""))
        return _row(raw, named.get("image", ""), named, cells)

    def is_open(self, line: str) -> bool:
        return line.count('"') % 2 == 1

    def fields(self, row: Row) -> dict[str, Any]:
        """As JSON Lines has them, but that numbers are text."""
        named = dict(zip(self._columns, map(_unguarded, self._padded(row.raw)), strict=False))
        others = [named[name] for name in named if re.fullmatch(r"alternative[ _]?\d+", name)]
        return {**named, "alternatives": others}

    def row(self, changes: Mapping[str, Any], old: Row | None = None) -> Row:
        """All else in the `old` row stays."""
        changes = dict(changes)
        if (others := changes.pop("alternatives", None)) is not None:
            changes |= dict.fromkeys((x for x in self._columns if x.startswith("alternative_")), "")
            changes |= {f"alternative_{n}": text for n, text in enumerate(others, 1)}
        for field, joint in (("doubtful", " "), ("omitted", "; ")):
            if field in changes:
                changes[field] = joint.join(changes[field])
        cells = self._padded(old.raw if old else "")
        places = {name: place for place, name in enumerate(self._columns)}
        places |= {name: n for n, cell in enumerate(cells) if (name := _field_of(cell))}
        guarded = next(csv.reader([csv_text([[*changes.values(), ""]])]))
        for name, cell in zip(changes, guarded, strict=False):
            if name in places:
                cells[places[name]] = cell
        return self._row(self._joined(cells), cells)

    def _padded(self, raw: str) -> list[str]:
        cells = self._cells(raw)
        return cells + [""] * (len(self._columns) - len(cells))

    def _joined(self, cells: Iterable[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._separator, lineterminator=self._end).writerow(cells)
        return line.getvalue()

    def pieces(self, lines: Iterable[str]) -> Iterator[str]:
        return itertools.chain([self._head], lines)


def _unguarded(cell: str) -> str:
    return cell[1:] if _GUARD.match(cell) else cell


Layout = JsonLines | Csv


def layout_of(path: Path, columns: Sequence[str] = (MARK_FIELD,)) -> Layout | None:
    """By the file's suffix. A table needs those `columns` too."""
    layouts: dict[str, Layout] = {".csv": Csv(columns), ".jsonl": JsonLines(), ".json": CocoList()}
    return layouts.get(path.suffix.lower())
