"""Each photo's caption in a text file of the photo's name."""

import collections
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import index
from dgcn_jax.photos.folders import PHOTO_SUFFIXES
from dgcn_jax.records import history
from dgcn_jax.records.ledger import LEDGER, NO_ENTRY, Entry, Ledgers
from dgcn_jax.records.origins import Claim, Photo, Places, find_origin, find_owners, stored_name
from dgcn_jax.records.record import (
    MISSING,
    NO_MARK,
    Mark,
    Record,
    Status,
    may_replace,
    short_digest,
)
from dgcn_jax.records.rewriting import content_of, swap, taking_turns
from dgcn_jax.records.store import Named, report_kept

log = logging.getLogger(__name__)


def read_text(file: Path) -> str:
    """Bytes that are not UTF-8 can be written back as they were."""
    return content_of(file).decode(errors="surrogateescape")


def record_in(file: Path, text: str, photo: Photo, ledgers: Ledgers) -> Record:
    """Of a sidecar with this text. A person accepts ours by adding an empty line to it."""
    ledger, plain = ledgers[file.parent], text.lstrip("\ufeff")
    if not plain.strip():
        written = ledger.last(file.name).mark
        if written.fits("") or (written.text and file.exists()):
            return Record.decided("", is_copy=written.fits(""))
        return MISSING
    if plain.replace(" ", "").replace("\r", "").endswith("\n\n"):
        return Record.decided(plain)
    marks = (entry.mark for entry in ledger.current(file.name) if entry.mark.fits(plain))
    mark = next(marks, None) or _moved_mark(file, plain, photo, ledgers)
    return Record.marked(plain, mark) if mark.recipe else Record.decided(plain, bool(mark.text))


def _moved_mark(file: Path, text: str, photo: Photo, ledgers: Ledgers) -> Mark:
    """A draft that was renamed, or moved with its photo, is known by its text and its picture."""
    if not (photo.path and photo.path.is_file()):
        return NO_MARK
    if recipe := index.recipe_of(short_digest(text), lambda: photo.picture.digest):
        return Mark.of(text, recipe)
    for folder in file.absolute().parents:
        for entry in ledgers[folder].with_text(text):
            if entry.mark.recipe and photo.is_same_as(find_origin([entry.origin])):
                return entry.mark
    return NO_MARK


def write_sidecar(file: Path, old: str, new: str, entry: Entry, ledgers: Ledgers) -> bool:
    """Within `taking_turns`. False if it no longer holds `old`. With no text, there is no file."""
    if read_text(file) != old:
        return False
    with ledgers[file.parent].writing([file.name], entry):
        if not new:
            file.unlink(missing_ok=True)
        elif not swap(file, *(text.encode(errors="surrogateescape") for text in (old, new))):
            raise DgcnError(f"Another program is writing {file}.")
    return True


def sidecars_below(folder: Path, ledgers: Ledgers) -> Iterator[tuple[Path, Entry]]:
    """Those that we have written, with their last entries."""
    for ledger in sorted(folder.rglob(LEDGER)):
        for name in filter(lambda name: name.endswith(".txt"), ledgers[ledger.parent].entries):
            yield ledger.parent / name, ledgers[ledger.parent].last(name)


def _stem(name: str) -> str:
    return name.rpartition(".")[0].casefold()


def _by_stem(names: Iterable[str]) -> dict[str, set[str]]:
    """The file names of the photos among `names`."""
    found = collections.defaultdict(set)
    for name in names:
        if (path := PurePosixPath(name)).suffix.lower() in PHOTO_SUFFIXES:
            found[_stem(name)].add(path.name)
    return found


class TextSidecars:
    """A `Store`. `a.txt` stays with the photo that it was written for. Others get `a.png.txt`."""

    def __init__(
        self, folder: Path | None, photos: Sequence[Photo], overwrite: bool, follow: bool = True
    ) -> None:
        """With no `folder`, they lie beside the `photos`. Unless they `follow`, none is moved."""
        self._folder, self._overwrite, self._ledgers = folder, overwrite, Ledgers()
        self._decision, self._kept, self._changed = history.new_decision(), Named(), Named()
        self._places = Places(folder or Path())
        self._given = _by_stem(photo.key for photo in (photos if folder else ()))
        self._listed = functools.cache(lambda folder: _by_stem(x.name for x in folder.iterdir()))
        self._files: dict[Photo, Path | None] = {}
        written = {
            Claim(stored_name(file.with_name(entry.photo).relative_to(folder)), origin): file
            for file, entry in (sidecars_below(folder, self._ledgers) if folder else ())
            if folder and entry.photo and (origin := find_origin([entry.origin]))
            if file.exists() or entry.mark.fits("")
        }
        self._taken = {claim.name for claim in written}
        for claim, photo in find_owners(written, photos, self._places):
            if photo not in self._files:
                file = written[claim]
                self._files[photo] = self._follow(photo, claim.name, file) if follow else file

    def _follow(self, photo: Photo, name: str, file: Path) -> Path:
        """In a folder of their own, sidecars move when their photos do."""
        assert self._folder and photo.path
        ledger = self._ledgers[file.parent]
        entry, new_name = ledger.last(file.name), self._places.name(photo, self._taken, name)
        new = (
            file if stored_name(new_name) == name else self._beside(self._folder / new_name, photo)
        )
        if photo.has_changed(find_origin([entry.origin])) or not new:
            return file
        if new != file and os.path.lexists(new):
            return file
        self._taken.add(stored_name(new_name))
        moved = Entry(entry.mark, photo.path.name, str(self._places.origin(photo)))
        if (new, moved) != (file, entry):
            self._ledgers[new.parent].add(new.name, moved)
        if new != file:
            if file.exists():
                file.rename(new)
            ledger.add(file.name, NO_ENTRY)
        return new

    def file_of(self, photo: Photo) -> Path | None:
        """None if a person's sidecar could be of this photo or of another."""
        if not photo.path:
            relative = PurePosixPath(f"{photo.id}.txt")
            if relative.is_absolute() or ".." in relative.parts or "\0" in str(relative):
                raise DgcnError(f"The id {photo.id!r} cannot name a sidecar. Use `output`.")
            return self._folder and self._folder / relative
        if photo not in self._files:
            place = photo.path
            if self._folder:
                self._taken.add(stored_name(name := self._places.name(photo, self._taken)))
                place = self._folder / name
            self._files[photo] = self._beside(place, photo)
        return self._files[photo]

    def _beside(self, place: Path, photo: Photo) -> Path | None:
        """`place` is where the photo would lie, if it were beside its sidecar."""
        assert photo.path
        rivals = self._listed(photo.path.parent)[_stem(place.name)] | self._given[_stem(photo.key)]
        rivals.discard(place.name)
        short, long = place.with_suffix(".txt"), place.with_name(f"{place.name}.txt")
        ledger = self._ledgers[place.parent]
        if os.path.lexists(long) or ledger.last(long.name).mark.fits(""):
            return long
        if (owner := ledger.last(short.name).photo) == place.name:
            return short
        if not os.path.lexists(short):
            return long if rivals else short
        if owner in rivals or (owner and self._folder):
            return long
        if all(place.with_name(f"{rival}.txt").exists() for rival in rivals):
            return short
        if self._overwrite:
            return long
        log.warning(
            f"Left {photo.id} alone, since {short.name} could be of it or of another photo. "
            f"If it is of this one, rename it {long.name}."
        )
        return None

    def _record(self, file: Path, photo: Photo) -> Record:
        return record_in(file, read_text(file), photo, self._ledgers)

    def _is_of_earlier_picture(self, file: Path, photo: Photo) -> bool:
        return self._ledgers[file.parent].is_of_earlier_picture(file.name, photo)

    def _leave(self, file: Path, photo: Photo) -> None:
        self._ledgers[file.parent].note_confirmed(file.name, photo)
        (self._changed if self._is_of_earlier_picture(file, photo) else self._kept).add(photo.id)

    def wants(self, photo: Photo, recipe: str) -> bool:
        if not (file := self.file_of(photo)):
            return False
        if not may_replace(old := self._record(file, photo), Record(Status.DRAFT), self._overwrite):
            self._leave(file, photo)
            return False
        return old.recipe != recipe

    def put(self, photo: Photo, record: Record, details: Mapping[str, Any]) -> None:
        if not (file := self.file_of(photo)) or self._record(file, photo).agrees_with(record):
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        with taking_turns(file.parent):
            self._ledgers[file.parent].refresh()
            old = record_in(file, text := read_text(file), photo, self._ledgers)
            if not may_replace(old, record, self._overwrite and not record.is_decision):
                self._leave(file, photo)
                return
            mark, name = Mark.of(record.text, record.recipe), photo.path.name if photo.path else ""
            new = record.text and record.text + "\n"
            if old.is_decision and not record.is_decision:
                picture = photo.picture.digest if photo.path else ""
                slot = history.Slot(file, file.name, picture, history.Held(new, str(mark)))
                before = str(Mark.of(text)) if old.is_copy else ""
                history.remember(self._decision, [(slot, history.Held(text, before))])
            origin = str(self._places.origin(photo)) if photo.path else ""
            if photo.path and mark.recipe:
                index.note_draft(mark.text, photo.picture.digest, mark.recipe)
            write_sidecar(file, text, new, Entry(mark, name, origin), self._ledgers)

    def get(self, photo: Photo) -> Record:
        file = self.file_of(photo)
        if not file or self._is_of_earlier_picture(file, photo):
            return MISSING
        return self._record(file, photo)

    def report(self) -> None:
        report_kept("text sidecars", self._kept, self._changed, "save the sidecar again")
