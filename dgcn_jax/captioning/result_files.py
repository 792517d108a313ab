"""`dgcn caption --output`: a file that grows by a line for each image, and is never rewritten.

A file is taken for ours if it is laid out as ours are, so a rerun keeps a user's corrections.
"""

import codecs
import contextlib
import csv
import fcntl
import json
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from dgcn_jax.captioning.description import Description
from dgcn_jax.errors import DgcnError
from dgcn_jax.records import ImageId
from dgcn_jax.storage.files import csv_text

log = logging.getLogger(__name__)

_FIELDS = ("caption", "confidence", "finished", "unfamiliar")
_LONGEST_LINE = 2**24


def as_record(id_key: str, image_id: ImageId, one: Description) -> dict[str, Any]:
    values = one.caption, round(one.confidence, 4), one.finished, one.unfamiliar
    fields = dict(zip(_FIELDS, values, strict=True))
    return {id_key: image_id, **fields, "alternatives": list(one.alternatives)}


class _JsonLines:
    head, joint, tail, id_key = "", "", "", "image"

    def line(self, image_id: ImageId, one: Description) -> str:
        return json.dumps(as_record(self.id_key, image_id, one), ensure_ascii=False) + "\n"

    def name(self, image_id: ImageId) -> str:
        return str(image_id)

    def names(self, lines: Iterable[str]) -> Iterator[str]:
        """Raises ValueError at a line that we would not have written."""
        for line in filter(str.strip, lines):
            record = json.loads(line.removeprefix(self.joint))
            if not isinstance(record, dict) or not record.keys() >= {self.id_key, *_FIELDS}:
                raise ValueError(line)
            yield str(record[self.id_key])


class _Coco(_JsonLines):
    """Valid JSON after every image, since each takes the place of the closing bracket."""

    head, joint, tail, id_key = "[\n", ",", "]\n", "image_id"


class _Csv:
    joint = tail = ""

    def __init__(self, count: int) -> None:
        self._columns = ["image", *_FIELDS, *(f"alternative_{n}" for n in range(1, count))]
        self.head = "\ufeff" + csv_text([self._columns])  # Excel reads UTF-8 only with the mark.

    def line(self, image_id: ImageId, one: Description) -> str:
        *cells, others = as_record("image", image_id, one).values()
        return csv_text([[*cells, *others, *[""] * len(self._columns)][: len(self._columns)]])

    def name(self, image_id: ImageId) -> str:
        """As the file has it, guarded against spreadsheets."""
        return next(csv.reader([csv_text([[image_id]])]))[0]

    def names(self, lines: Iterable[str]) -> Iterator[str]:
        for row in filter(any, csv.reader(lines, strict=True)):
            if len(row) != len(self._columns):
                raise ValueError(row)
            yield row[0]


class ResultFile:
    def __init__(self, path: Path, file: BinaryIO, layout: _JsonLines | _Csv) -> None:
        self._path, self._file, self._layout = path, file, layout
        self._names: set[str] = set()
        self._end, self._missing = 0, layout.head
        """Where the next line goes, and what must be written before it."""

    def resume(self) -> None:
        """Reads the images that are done. Nothing is changed until the next is added."""
        layout, first = self._layout, self._layout.head.lstrip("\ufeff").strip()
        lines = self._whole_lines()
        try:
            if first and next(lines, first).lstrip("\ufeff").strip() != first:
                raise ValueError(first)
            self._names = set(layout.names(lines))
        except (ValueError, csv.Error, RecursionError):
            raise DgcnError(
                f"{self._path} exists, and is not as `dgcn caption` writes it with this --n-best. "
                "Give another --output, or --overwrite to replace it."
            ) from None

    def _whole_lines(self) -> Iterator[str]:
        layout = self._layout
        while raw := self._file.readline(_LONGEST_LINE):
            line = codecs.getincrementaldecoder("utf-8")().decode(raw)
            if layout.tail and self._end and line.strip() == layout.tail.strip():
                if self._file.read(_LONGEST_LINE).strip():
                    raise ValueError(line)
                return
            if not line.endswith("\n") and self._end and not self._is_whole(line):
                if self._file.read(1):
                    raise ValueError(line)
                log.warning(
                    f"The last line of {self._path} is cut short, and is redone: {line:.400}"
                )
                return
            self._end, self._missing = self._file.tell(), "" if line.endswith("\n") else "\n"
            yield line

    def _is_whole(self, line: str) -> bool:
        with contextlib.suppress(ValueError, csv.Error):
            return bool(list(self._layout.names([line])))
        return False

    def has(self, image_id: ImageId) -> bool:
        return self._layout.name(image_id) in self._names

    def add(self, image_id: ImageId, one: Description) -> None:
        joint = self._layout.joint if self._names else ""
        self._append(joint + self._layout.line(image_id, one))
        self._names.add(self._layout.name(image_id))

    def finish(self) -> None:
        """Mends the end of a file that was cut off after its last image."""
        if self._names:
            self._append("")
        os.fsync(self._file.fileno())

    def _append(self, text: str) -> None:
        new = (self._missing + text).encode(errors="backslashreplace")
        self._file.seek(self._end)
        self._file.write(new + self._layout.tail.encode())
        self._file.truncate()  # Which flushes too.
        self._end, self._missing = self._end + len(new), ""


@contextlib.contextmanager
def result_file(path: Path, count: int, overwrite: bool) -> Iterator[ResultFile]:
    """`count` is of each image's captions. With `overwrite`, the first new one clears the file."""
    layouts = {".csv": _Csv(count), ".jsonl": _JsonLines(), ".json": _Coco()}
    if path.suffix.lower() not in layouts:
        raise DgcnError(f"--output must end in .csv, .jsonl or .json, and {path} does not.")
    path.parent.mkdir(parents=True, exist_ok=True)
    is_new = not path.exists()
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:  # noqa: PTH123
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DgcnError(f"Another run is writing {path}. Give another --output.") from None
        results = ResultFile(path, file, layouts[path.suffix.lower()])  # type: ignore[arg-type]
        try:
            if not overwrite:
                results.resume()
            yield results
            results.finish()
        finally:
            if is_new and not path.stat().st_size:
                path.unlink()
