"""A file of captions that people correct and reruns add to. It is replaced whole, so never cut."""

import codecs
import contextlib
import copy
import functools
import io
import logging
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.records import history
from dgcn_jax.records.origins import ORIGIN_FIELD, Claim, Photo, Places, find_owners, stored_name
from dgcn_jax.records.record import MARK_FIELD, MISSING, Record, Status, may_replace
from dgcn_jax.records.result_layouts import Layout, NotOurs, Row, layout_of
from dgcn_jax.records.rewriting import content_of, keep_original, rewrite
from dgcn_jax.records.store import Named, report_kept
from dgcn_jax.storage.files import locked

log = logging.getLogger(__name__)

SAVING_SHARE = 0.05
"""Of the run's time. A small file is saved after each caption, and a large one less often."""
UNSAVED_SHARE, LEAST_UNSAVED = 0.1, 10_000
"""However fast captions come, it is saved when this share of the photos, and this many, wait."""


class ResultFile:
    """A `Store`. The row of any image but the `photos` is known by its id alone."""

    def __init__(
        self, path: Path, layout: Layout, photos: Sequence[Photo], overwrite: bool
    ) -> None:
        self._path, self._layout, self._overwrite = path, layout, overwrite
        self._places, self._names = Places(path.parent), dict.fromkeys(photos, "")
        self._cut, self._is_foreign, self._decision = "", False, history.new_decision()
        content = content_of(path)
        claims = (row.claim for row in self._read(content) if row.claim.name.strip())
        if self._cut:
            log.warning(f"The last line of {path} is cut short, and is redone: {self._cut:.400}")
        self._owners = find_owners(claims, photos, self._places)
        self._taken = set(self._owners.by_name)
        self._take(content)
        self._overwritable: set[tuple[Claim, history.Held]] = set()
        """The decisions that the run began with. One that is made meanwhile stays."""
        self._changes: dict[object, dict[str, Any]] = {}
        self._kept, self._changed, self._assumed = Named(), Named(), Named()
        self._began, self._saving = time.monotonic(), 0.0

    def _read(self, content: bytes) -> Iterator[Row]:
        self._is_foreign = False
        try:
            return self._parse(content)
        except (ValueError, TypeError, RecursionError) as error:
            if isinstance(error, NotOurs) and self._overwrite:
                self._is_foreign = True
                return self._parse(b"")
            cause = "it is not saved as UTF-8" if isinstance(error, UnicodeError) else error
            fix = "Give `overwrite` to set it aside" if isinstance(error, NotOurs) else "Correct it"
            raise DgcnError(
                f"Cannot add to {self._path}: {cause}. {fix}, or give another `output`."
            ) from None

    def _parse(self, content: bytes) -> Iterator[Row]:
        filled = sum(not line.isspace() for line in _lines(content))  # All of it must be UTF-8.
        try:
            return self._layout.rows(lambda: _lines(content if filled else b""))
        except ValueError:
            whole, _, cut = content.rpartition(b"\n")
            self._cut = "".join(_lines(cut))
            if not (whole and self._layout.is_open(self._cut)):
                self._cut = ""
                raise
            return self._layout.rows(functools.partial(_lines, whole + b"\n"))

    def _key(self, of: Photo | Row) -> object:
        """The same for a photo and its rows. A person may type a row of a name that we gave."""
        if isinstance(of, Photo):
            return of if of in self._names else stored_name(of.id)
        typed = None if of.claim.origin else self._owners.by_name.get(of.claim.name)
        return self._owners.get(of.claim) or typed or of.claim.name

    def _take(self, content: bytes) -> None:
        """Rows are kept as their text, which takes a fifth of the room."""
        self._texts: dict[object, tuple[str, ...]] = {}
        for row in self._read(content):
            if row.claim.name.strip():
                key = self._key(row)
                self._texts[key] = (*self._texts.get(key, ()), row.raw)
                self._taken.add(row.claim.name)
        self._taken_layout = copy.copy(self._layout)  # A person may yet move the columns.

    def _rows(self, photo: Photo) -> list[Row]:
        return list(map(self._taken_layout.parse, self._texts.get(self._key(photo), ())))

    def refresh(self) -> None:
        """For what people have decided meanwhile."""
        self.save()
        self._take(content_of(self._path))

    def wants(self, photo: Photo, recipe: str) -> bool:
        rows = self._rows(photo)
        decided = [row for row in rows if row.record.is_decision and not _may_be_cut(row)]
        if self._overwrite:
            self._overwritable.update((x.claim, x.held) for x in rows if x.record.is_decision)
        elif any(photo.path and photo.has_changed(row.claim.origin) for row in decided):
            self._changed.add(photo.id)
            return False
        elif decided:
            self._kept.add(photo.id)
            origin = decided[0].claim.origin
            if photo.path and origin and origin.file and not photo.is_same_as(origin):
                self._assumed.add(photo.id)
        if rows and photo in self._names:
            claim = rows[0].claim
            identity = self._identity(photo, claim.name)
            if list(identity.values()) != [claim.name, str(claim.origin)]:
                self._changes[photo] = identity
        if decided and not self._overwrite:
            return False
        return not rows or any(row.record.recipe != recipe for row in rows)

    def _identity(self, photo: Photo, old_name: str) -> dict[str, Any]:
        if photo not in self._names:
            return {self._layout.id_key: photo.id}
        name = self._names[photo] or self._places.name(photo, self._taken, old_name)
        name = self._names[photo] = photo.key if name == photo.key else name  # One copy of it.
        origin = self._places.origin(photo)
        self._owners.add(Claim(stored_name(name), origin), photo)
        self._taken.add(stored_name(name))
        return {self._layout.id_key: name, ORIGIN_FIELD: str(origin)}

    def put(self, photo: Photo, record: Record, details: Mapping[str, Any]) -> None:
        rows, key = self._rows(photo), self._key(photo)
        identity = self._identity(photo, rows[0].claim.name if rows else "")
        fields = {self._layout.id_key: "", "caption": record.text, **details}
        self._changes[key] = fields | {MARK_FIELD: str(record.mark)} | identity

    def save_when_due(self) -> None:
        is_full = len(self._changes) >= max(UNSAVED_SHARE * len(self._names), LEAST_UNSAVED)
        if is_full or self._saving <= SAVING_SHARE * (time.monotonic() - self._began):
            self.save()

    def get(self, photo: Photo) -> Record:
        """Of several rows, a checked one comes first, and then a dropped one."""
        records = [x.record for x in self._rows(photo) if not photo.has_changed(x.claim.origin)]
        return max(records, key=lambda x: (x.is_decision, bool(x.text)), default=MISSING)

    def save(self) -> None:
        """Reads the file again, since a person may have corrected it meanwhile."""
        if self._changes:
            began = time.monotonic()
            rewrite(self._path, self._with_changes)
            self._changes = {}
            self._saving += time.monotonic() - began

    def _with_changes(self, content: bytes) -> Iterator[str]:
        rows = self._read(content)
        if self._is_foreign:
            log.warning(f"What {self._path} held is now in {keep_original(self._path)}.")
        return self._layout.pieces(self._changed_lines(rows))

    def _changed_lines(self, rows: Iterable[Row]) -> Iterator[str]:
        """A row that may be cut stays last and open, until its image shows what it is."""
        drafts = {key: fields for key, fields in self._changes.items() if "caption" in fields}
        added, replaced, last = dict(drafts), [], []
        for row in rows:
            key = self._key(row)
            if _may_be_cut(row):
                if any(_is_cut(row, self._layout.row(fields).raw) for fields in drafts.values()):
                    continue
                if key not in drafts:
                    last.append(row.raw)
                    continue
            added.pop(key, None)
            if key not in self._changes:
                yield _ended(row.raw)
                continue
            new = self._changed_row(row, self._changes[key])
            if row.record.is_decision and new.record.status is Status.DRAFT:
                replaced.append((new.slot(self._path), row.held))
            yield _ended(new.raw)
        history.remember(self._decision, replaced)
        yield from (self._layout.row(fields).raw for fields in added.values())
        yield from last

    def _changed_row(self, row: Row, fields: Mapping[str, Any]) -> Row:
        overwrite = (row.claim, row.held) in self._overwritable
        if not may_replace(row.record, Record(Status.DRAFT), overwrite):
            fields = {k: v for k, v in fields.items() if k in (self._layout.id_key, ORIGIN_FIELD)}
        return self._layout.row(fields, row)

    def report(self) -> None:
        confirm = f"accept it in `dgcn review`, or clear its cell in the column '{ORIGIN_FIELD}'"
        report_kept(self._path, self._kept, self._changed, confirm)
        if self._assumed:
            log.info(
                f"Took {len(self._assumed):,} photos whose files have changed since an earlier "
                f"release wrote their rows for the same pictures: {self._assumed}."
            )


def _lines(content: bytes) -> Iterator[str]:
    """A last character that is cut short is left out."""
    decode = codecs.getincrementaldecoder("utf-8-sig")().decode
    lines = (line for whole in io.BytesIO(content) for line in whole.splitlines(keepends=True))
    return filter(None, map(decode, lines))


def _ended(raw: str) -> str:
    return raw if raw.endswith(("\n", "\r")) else raw + "\n"


def _may_be_cut(row: Row) -> bool:
    """As by a full disk, when releases still added to a file in place."""
    return row.raw != _ended(row.raw) and not (row.mark.recipe or row.claim.origin)


def _is_cut(row: Row, whole: str) -> bool:
    """Whether `row` is a start of the `whole` line that no person would have left.

    A person may drop a caption's last words, or the cells after it, or the mark.
    """
    rest = whole.removeprefix(row.raw)
    if rest == whole or rest.startswith("dgcn-"):
        return False
    ends_in_caption = row.caption and row.raw.rstrip('"').endswith(row.caption.rstrip())
    return not ends_in_caption or bool(re.match("[A-Za-z]", rest))


@contextlib.contextmanager
def result_file(
    path: Path, count: int, photos: Sequence[Photo], overwrite: bool, has_facts: bool = False
) -> Iterator[ResultFile]:
    """`count` is of each image's captions. Nothing changes until an image is done."""
    columns = [*(f"alternative_{n}" for n in range(1, count)), MARK_FIELD, "doubtful"]
    columns += ["omitted"] * has_facts
    if not (layout := layout_of(path, columns + [ORIGIN_FIELD] * bool(photos))):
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
