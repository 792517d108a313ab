"""A file of captions that people correct and reruns add to. It is replaced whole, so never cut."""

import codecs
import collections
import contextlib
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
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


class ResultFile:
    """A `Store`. The row of any image but the `photos` is known by its id alone."""

    def __init__(
        self, path: Path, layout: Layout, photos: Sequence[Photo], overwrite: bool
    ) -> None:
        self._path, self._layout, self._overwrite = path, layout, overwrite
        self._places, self._photos = Places(path.parent), set(photos)
        self._cut, self._decision = "", history.new_decision()
        rows = self._read(content_of(path))
        if self._cut:
            log.warning(f"The last line of {path} is cut short, and is redone: {self._cut:.400}")
        claims = dict.fromkeys(row.claim for row in rows if row.claim.name.strip())
        self._owners = find_owners(claims, photos, self._places)
        self._taken = {claim.name for claim in claims}
        self._names: dict[Photo, str] = {}
        self._take(rows)
        self._overwritable: set[tuple[Claim, history.Held]] = set()
        """The decisions that the run began with. One that is made meanwhile stays."""
        self._changes: dict[object, dict[str, Any]] = {}
        self._kept, self._changed, self._assumed = Named(), Named(), Named()
        self._began, self._saving = time.monotonic(), 0.0

    def _read(self, content: bytes) -> list[Row]:
        try:
            return self._parse(codecs.getincrementaldecoder("utf-8-sig")().decode(content))
        except (ValueError, TypeError, RecursionError) as error:
            if isinstance(error, NotOurs) and self._overwrite:
                return self._layout.read("")
            cause = "it is not saved as UTF-8" if isinstance(error, UnicodeError) else error
            fix = "Give `overwrite` to set it aside" if isinstance(error, NotOurs) else "Correct it"
            raise DgcnError(
                f"Cannot add to {self._path}: {cause}. {fix}, or give another `output`."
            ) from None

    def _parse(self, text: str) -> list[Row]:
        try:
            return self._layout.read(text if text.strip() else "")
        except ValueError:
            whole, _, self._cut = text.rpartition("\n")
            if not (whole and self._layout.is_open(self._cut)):
                self._cut = ""
                raise
            return self._layout.read(whole + "\n")

    def _key(self, of: Photo | Row) -> object:
        """The same for a photo and its rows."""
        if isinstance(of, Photo):
            return of if of in self._photos else stored_name(of.id)
        return self._owners.get(of.claim, of.claim.name)

    def _take(self, rows: Sequence[Row]) -> None:
        self._rows: dict[object, list[Row]] = collections.defaultdict(list)
        for row in rows:
            self._rows[self._key(row)].append(row)

    def refresh(self) -> None:
        """For what people have decided meanwhile."""
        self.save()
        self._take(self._read(content_of(self._path)))

    def wants(self, photo: Photo, recipe: str) -> bool:
        rows = self._rows.get(self._key(photo), [])
        decided = [row for row in rows if row.record.is_decision and not _may_be_cut(row)]
        if self._overwrite:
            self._overwritable.update((row.claim, row.held) for row in rows)
        elif any(photo.path and photo.has_changed(row.claim.origin) for row in decided):
            self._changed.add(photo.id)
            return False
        elif decided:
            self._kept.add(photo.id)
            origin = decided[0].claim.origin
            if photo.path and origin and origin.file and not photo.is_same_as(origin):
                self._assumed.add(photo.id)
        if rows and photo in self._photos:
            claim = rows[0].claim
            identity = self._identity(photo, claim.name)
            if list(identity.values()) != [claim.name, str(claim.origin)]:
                self._changes[photo] = identity
        if decided and not self._overwrite:
            return False
        return not rows or any(row.record.recipe != recipe for row in rows)

    def _identity(self, photo: Photo, old_name: str) -> dict[str, Any]:
        if photo not in self._photos:
            return {self._layout.id_key: photo.id}
        name = self._names.get(photo) or self._places.name(photo, self._taken, old_name)
        self._names[photo] = name
        origin = self._places.origin(photo)
        self._owners[Claim(stored_name(name), origin)] = photo
        if stored_name(name) not in self._taken:  # A person may yet type a row of that name.
            self._owners[Claim(stored_name(name), None)] = photo
            self._taken.add(stored_name(name))
        return {self._layout.id_key: name, ORIGIN_FIELD: str(origin)}

    def put(self, photo: Photo, record: Record, details: Mapping[str, Any]) -> None:
        rows = self._rows.get(key := self._key(photo))
        identity = self._identity(photo, rows[0].claim.name if rows else "")
        fields = {self._layout.id_key: "", "caption": record.text, **details}
        self._changes[key] = fields | {MARK_FIELD: str(record.mark)} | identity

    def save_when_due(self) -> None:
        if self._saving <= SAVING_SHARE * (time.monotonic() - self._began):
            self.save()

    def get(self, photo: Photo) -> Record:
        """Of several rows, a checked one comes first, and then a dropped one."""
        rows = self._rows.get(self._key(photo), [])
        records = [row.record for row in rows if not photo.has_changed(row.claim.origin)]
        return max(records, key=lambda x: (x.is_decision, bool(x.text)), default=MISSING)

    def save(self) -> None:
        """Reads the file again, since a person may have corrected it meanwhile."""
        if self._changes:
            began = time.monotonic()
            rewrite(self._path, self._with_changes)
            self._changes = {}
            self._saving += time.monotonic() - began

    def _with_changes(self, content: bytes) -> str:
        rows = self._read(content)
        if self._overwrite and not rows and _is_foreign(self._layout, content):
            log.warning(f"What {self._path} held is now in {keep_original(self._path)}.")
            rows = self._layout.read("")
        drafts = {key: fields for key, fields in self._changes.items() if "caption" in fields}
        last = self._take_off_cut_row(rows, drafts)
        pairs = [(row, self._changed_row(row)) for row in rows]
        history.remember(
            self._decision,
            [
                (new.slot(self._path), old.held)
                for old, new in pairs
                if old.record.is_decision and new.record.status is Status.DRAFT
            ],
        )
        known = {self._key(row) for row in rows}
        added = [self._layout.row(fields) for key, fields in drafts.items() if key not in known]
        lines = [_ended(new.raw) for _, new in pairs] + [row.raw for row in added + last]
        return self._layout.text(lines)

    def _changed_row(self, row: Row) -> Row:
        if not (fields := self._changes.get(self._key(row))):
            return row
        overwrite = (row.claim, row.held) in self._overwritable
        if not may_replace(row.record, Record(Status.DRAFT), overwrite):
            fields = {k: v for k, v in fields.items() if k in (self._layout.id_key, ORIGIN_FIELD)}
        return self._layout.row(fields, row)

    def _take_off_cut_row(self, rows: list[Row], drafts: Mapping[object, Any]) -> list[Row]:
        """A row that may be cut stays last and open, until its image shows what it is."""
        if not (rows and _may_be_cut(rows[-1])):
            return []
        if any(_is_cut(rows[-1], self._layout.row(fields).raw) for fields in drafts.values()):
            rows.pop()
            return []
        return [] if self._key(rows[-1]) in drafts else [rows.pop()]

    def report(self) -> None:
        confirm = f"accept it in `dgcn review`, or clear its cell in the column '{ORIGIN_FIELD}'"
        report_kept(self._path, self._kept, self._changed, confirm)
        if self._assumed:
            log.info(
                f"Took {len(self._assumed):,} photos whose files have changed since an earlier "
                f"release wrote their rows for the same pictures: {self._assumed}."
            )


def _is_foreign(layout: Layout, content: bytes) -> bool:
    try:
        layout.read(content.decode("utf-8-sig").strip())
    except ValueError as error:
        return isinstance(error, NotOurs)
    return False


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
