"""A file of captions that people correct and reruns add to. It is replaced whole, so never cut."""

import codecs
import contextlib
import fcntl
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.new_images import Namesakes, NewImage
from dgcn_jax.captioning.result_layouts import Csv, JsonLines, Row, as_record, layout_of, row_name
from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.authorship import NO_MARK, Mark
from dgcn_jax.storage.files import locked, replacing
from dgcn_jax.values import ImageId

log = logging.getLogger(__name__)

SAVING_SHARE = 0.05
"""Of the run's time. A small file is saved after each caption, and a large one less often."""


class ResultFile:
    def __init__(
        self, path: Path, layout: JsonLines | Csv, photos: Sequence[NewImage], overwrite: bool
    ) -> None:
        self._path, self._layout, self._overwrite = path, layout, overwrite
        self._namesakes = Namesakes(photos, lambda photo: self._mark_at(photo.id))
        self._before: dict[str, list[Row]] = {}
        self._cut = ""
        for row in self._read(_content(path)):
            self._before.setdefault(row.name, []).append(row)
        if self._cut:
            log.warning(f"The last line of {path} is cut short, and is redone: {self._cut:.400}")
        self._current: set[Row] = set()
        """What `overwrite` leaves: just what it would write again. So a stopped run goes on."""
        self._new: dict[str, dict[str, Any]] = {}
        self._clears, self._began, self._saving = overwrite, time.monotonic(), 0.0

    def _read(self, content: bytes) -> list[Row]:
        try:
            return self._rows(codecs.getincrementaldecoder("utf-8-sig")().decode(content))
        except (ValueError, TypeError, RecursionError) as error:
            if self._overwrite:
                return self._layout.read("")
            cause = "it is not saved as UTF-8" if isinstance(error, UnicodeError) else error
            raise DgcnError(
                f"Cannot add to {self._path}: {cause}. Correct it, give another `output`, or give "
                "`overwrite` to replace it."
            ) from None

    def _rows(self, text: str) -> list[Row]:
        try:
            return self._layout.read(text if text.strip() else "")
        except ValueError:
            whole, _, self._cut = text.rpartition("\n")
            if not (whole and self._layout.is_open(self._cut)):
                raise
            return self._layout.read(whole + "\n")

    def _mark_at(self, image_id: ImageId) -> Mark:
        rows = self._before.get(row_name(image_id), ())
        return next((row.mark for row in rows if row.mark.text), NO_MARK)

    def _id(self, image: NewImage) -> ImageId:
        is_taken = self._namesakes.is_of_another
        free = (one for one in image.ids() if not is_taken(self._mark_at(one), image))
        return image.id if self._overwrite else next(free, image.id)

    def has(self, image: NewImage) -> bool:
        rows = self._before.get(row_name(self._id(image)), [])
        done = [row for row in rows if image.is_done_by(row.mark, row.is_ours, self._overwrite)]
        if self._overwrite:
            self._current.update(done)
            return bool(done) and self._clears
        return bool(rows) and done == rows and not _may_be_cut(rows[-1])

    def checked(self, image: NewImage) -> str | None:
        """A person's caption, which is empty if they dropped it. None if they gave no verdict."""
        rows = [] if self._overwrite else self._before.get(row_name(self._id(image)), [])
        theirs = [row for row in rows if not (row.is_ours or _may_be_cut(row))]
        captions = [str(self._layout.record(row)["caption"] or "").strip() for row in theirs]
        return max(captions, key=bool, default=None)

    def unchecked(self, image: NewImage) -> tuple[str, Mark] | None:
        """The model's caption with its mark, if the file has one."""
        rows = [row for row in self._before.get(row_name(self._id(image)), []) if row.is_ours]
        return (str(self._layout.record(rows[0])["caption"]), rows[0].mark) if rows else None

    def add(self, image: NewImage, one: Description, model_input: object = None) -> None:
        image_id = self._id(image)
        self._new[row_name(image_id)] = as_record(self._layout.id_key, image_id, one, image.mark)
        if self._saving <= SAVING_SHARE * (time.monotonic() - self._began):
            self.save()

    def save(self) -> None:
        """Reads the file again, since a person may have corrected it meanwhile."""
        if not (self._new or (self._clears and self._current)):
            return
        began = time.monotonic()
        rewrite(self._path, self._with_new)
        self._new, self._clears = {}, False
        self._saving += time.monotonic() - began

    def _with_new(self, content: bytes) -> str:
        rows = self._read(content)
        if self._clears:
            rows = [row for row in rows if row in self._current] or self._layout.read("")
        return self._layout.text(self._merged(rows))

    def _merged(self, rows: list[Row]) -> list[str]:
        """A row that may be cut stays last and open until its image shows what it is."""
        line, new, last = self._layout.line, self._new, []
        if rows and _may_be_cut(rows[-1]):
            if any(_is_cut(rows[-1], line(record)) for record in new.values()):
                rows.pop()
            elif rows[-1].name not in new:
                last = [rows.pop().raw]
        lines = [
            line(new[row.name], row) if row.name in new and row.is_ours else _ended(row.raw)
            for row in rows
        ]
        known = {row.name for row in rows}
        return lines + [line(record) for name, record in new.items() if name not in known] + last


def _ended(raw: str) -> str:
    return raw if raw.endswith(("\n", "\r")) else raw + "\n"


def _may_be_cut(row: Row) -> bool:
    return row.raw != _ended(row.raw) and not row.mark.text


def _is_cut(row: Row, whole: str) -> bool:
    """Whether `row` is a start of the `whole` line that no person would have left.

    A person may drop a caption's last words, or the cells after it, or the mark.
    """
    rest = whole.removeprefix(row.raw)
    if rest == whole or rest.startswith("dgcn-"):
        return False
    ends_in_caption = row.caption and row.raw.rstrip('"').endswith(row.caption.rstrip())
    return not ends_in_caption or bool(re.match("[A-Za-z]", rest))


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


class _Changed(Exception):
    """Another program saved the file while we made its next version."""


def rewrite(path: Path, change: Callable[[bytes], str]) -> bytes:
    """Replaces the file by `change` of its content, and returns the new content.

    Our programs take turns, by a lock on the folder. An editor takes none, so if it saves
    meanwhile, the change is made again.
    """
    path = path.resolve()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        while True:
            old = _content(path)
            new = change(old).encode(errors="backslashreplace")
            with contextlib.suppress(_Changed):
                with replacing(path) as scratch:
                    scratch.write_bytes(new)
                    if path.exists():
                        shutil.copymode(path, scratch)
                    if _content(path) != old:
                        raise _Changed
                return new
    finally:
        os.close(folder)


@contextlib.contextmanager
def result_file(
    path: Path, count: int, photos: Sequence[NewImage], overwrite: bool
) -> Iterator[ResultFile]:
    """`count` is of each image's captions. Nothing changes until an image is done."""
    if not (layout := layout_of(path, count)):
        raise DgcnError(f"`output` must end in .csv, .jsonl or .json, and {path} does not.")
    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    with (
        locked(lock, f"Another run is writing {path}. Give another `output`."),
        contextlib.ExitStack() as at_end,
    ):
        at_end.callback(lock.unlink, missing_ok=True)
        results = ResultFile(path, layout, photos, overwrite)
        at_end.callback(results.save)
        yield results
