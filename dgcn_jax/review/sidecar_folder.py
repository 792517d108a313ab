"""A folder of text sidecars under review, beside their photos or apart from them."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import find_files
from dgcn_jax.records import ledger
from dgcn_jax.records.history import ABSENT, Held, Slot
from dgcn_jax.records.origins import Claim, Photo, Places, find_origin, stored_name
from dgcn_jax.records.record import Mark, Status, find_mark
from dgcn_jax.records.rewriting import taking_turns
from dgcn_jax.records.text_sidecars import (
    TextSidecars,
    read_text,
    record_in,
    write_sidecar,
)
from dgcn_jax.review.entries import Edit, Entry, Overtaken, Remember, Standing

REVIEWED = str(Mark("reviewed"))
"""In the ledger, of a sidecar that a person has decided on. It fits no text."""
READING_SHARE = 0.1
"""Of the time. A small folder is searched for changes at each request, a large one less often."""
_UNNOTICED_SECONDS = 0.02
_SUFFIXES = (".txt", ".caption")


class SidecarFolder:
    """`Captions`. Until it is offered photos, it has just the sidecars that dgcn has written."""

    has_marks = takes_drafts = True

    def __init__(self, path: Path, images: Path, encoding: str = "utf-8-sig") -> None:
        self.path, self._encoding, self._ledgers = path, encoding, ledger.Ledgers()
        self._apart = None if images.resolve() == path.resolve() else path
        self._places, self._keys = Places(self._apart or Path()), {""}
        self._files: dict[Entry, Path] = {}
        self._entries: list[Entry] = []
        self._stamps: dict[Path, object] = {}
        self._due = 0.0

    def list_written(self) -> None:
        """For when the photos are not at hand."""
        folders = [found.parent for found in sorted(self.path.rglob(ledger.LEDGER))]
        files = [folder / name for folder in folders for name in self._ledgers[folder].entries]
        files = [file for file in files if file.suffix in _SUFFIXES]
        self._list({file: Photo(file.relative_to(self.path).as_posix()) for file in files})

    def offer(self, photos: Mapping[str, Path]) -> None:
        if photos.keys() != self._keys:
            listed = [Photo(key, path, key) for key, path in photos.items()]
            store = TextSidecars(self._apart, listed, overwrite=False, follow=False)
            self._list({_either(file): x for x in listed if (file := store.file_of(x))})
            self._keys = set(photos)
            self._check_some_are_theirs(next(iter(photos)))

    def _check_some_are_theirs(self, key: str) -> None:
        if not self._apart or any(entry.slot.held != ABSENT for entry in self._entries):
            return
        if name := next(iter(find_files(self._apart, _SUFFIXES)), None):
            raise DgcnError(
                f"No sidecar in {self._apart} is of these photos. One is named {name!r:.80}, "
                f"and a photo {key!r}. Give the right folder as `images`."
            )

    def _list(self, files: Mapping[Path, Photo]) -> None:
        self._stamps = {file: self._stamp(file) for file in files}
        self._files = {self._entry(file, photo): file for file, photo in files.items()}
        self._entries = list(self._files)

    def _stamp(self, file: Path) -> object:
        written = self._ledgers[file.parent].last(file.name)
        try:
            status = file.stat()
        except FileNotFoundError:
            return written
        return written, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def read(self) -> list[Entry]:
        if (began := time.monotonic()) >= self._due:
            for known in self._ledgers.values():
                known.refresh()
            changed = [entry for entry in self._entries if self._has_changed(entry)]
            for entry in changed:
                self._reread(entry)
            if changed:
                self._entries = self._entries.copy()
            if (seconds := time.monotonic() - began) > _UNNOTICED_SECONDS:
                self._due = began + seconds / READING_SHARE
        return self._entries

    def _has_changed(self, entry: Entry) -> bool:
        return self._stamp(self._files[entry]) != self._stamps[self._files[entry]]

    def _reread(self, entry: Entry) -> None:
        assert entry.photo
        file = self._files[entry]
        self._stamps[file] = self._stamp(file)
        entry.take(self._entry(file, entry.photo))

    def _entry(self, file: Path, photo: Photo) -> Entry:
        text, written = read_text(file), self._ledgers[file.parent].last(file.name)
        record = record_in(file, text, photo, self._ledgers)
        held = Held(text, str(record.mark if record.status is Status.DRAFT else written.mark))
        if record.status is Status.MISSING:
            stored, held = Standing.MISSING, ABSENT
        elif record.status is Status.DROPPED:
            stored = Standing.DROPPED
        elif record.is_decision and written.mark.text:
            stored = Standing.CHECKED
        else:
            stored = Standing.UNCHECKED
        shown = text.encode(errors="surrogateescape").decode(self._encoding, "replace")
        claim = Claim(stored_name(photo.id), find_origin([written.origin]))
        caption = shown.lstrip("\ufeff").rstrip("\r\n")
        return Entry(claim, _slot(file, written, held), caption, stored, photo=photo)

    def suggestions(self, entry: Entry) -> tuple[list[str], list[str]]:
        return [], []

    def _text(self, entry: Entry, caption: str) -> str:
        """The sidecar's, with that caption. It keeps its encoding and its ending."""
        old = entry.slot.held.text
        if caption == entry.caption:
            return old
        if "\ufffd" in caption:
            raise DgcnError(
                f"{entry.slot.name} is not in {self._encoding.removesuffix('-sig')}. Start again "
                "and name its encoding, as in `encoding=cp1252`."
            )
        ending = old[len(old.rstrip("\r\n")) :] if entry.caption and caption else "\n"
        try:
            content = (caption + ending).encode(self._encoding.removesuffix("-sig"))
        except UnicodeEncodeError as error:
            raise DgcnError(f"{self._encoding} has no {caption[error.start]!r}.") from None
        return content.decode(errors="surrogateescape")

    def checked(self, entry: Entry, caption: str) -> Held:
        """A draft's own text is a person's only with an empty line after it."""
        assert entry.photo
        text = self._text(entry, caption)
        if record_in(self._files[entry], text, entry.photo, self._ledgers).status is Status.DRAFT:
            text = text.rstrip("\r\n") + "\n\n"
        return Held(text, REVIEWED)

    def reworded(self, entry: Entry, caption: str) -> Held:
        text, held = self._text(entry, caption), entry.slot.held
        if held.is_ours and (recipe := find_mark([held.mark]).recipe):
            return Held(text, str(Mark.of(text, recipe)))
        return self.checked(entry, caption) if held.mark else Held(text, "")

    def unchecked(self, entry: Entry) -> Held:
        return Held(entry.slot.held.text, "")

    def write(self, edits: Sequence[Edit], remember: Remember) -> None:
        for entry, *_ in edits:
            if self._has_changed(entry):
                self._due = 0
                raise Overtaken
        planned = [(edit, self._files[edit.entry], self._written(edit)) for edit in edits]
        remember([(_slot(file, new, x.held), x.entry.slot.held) for x, file, new in planned])
        for (entry, held, _), file, written in planned:
            file.parent.mkdir(parents=True, exist_ok=True)
            with taking_turns(file.parent):
                if not write_sidecar(file, entry.slot.held.text, held.text, written, self._ledgers):
                    raise DgcnError(f"Another program is writing {file}. Stopped there.")
            self._reread(entry)

    def _written(self, edit: Edit) -> ledger.Entry:
        """What the ledger is to say. A caption that a person had dropped is still dropped."""
        if edit.held == ABSENT:
            return ledger.NO_ENTRY
        file, (text, mark) = self._files[edit.entry], edit.held
        written = self._ledgers[file.parent].last(file.name)
        if (photo := edit.photo) and photo.path:
            written = written._replace(
                photo=photo.path.name, origin=str(self._places.origin(photo))
            )
        return written._replace(mark=find_mark([mark]) if text.strip() or mark else Mark.of(""))


def _either(file: Path) -> Path:
    """Some trainers call their sidecars `a.caption`."""
    other = file.with_suffix(".caption")
    return other if not file.exists() and other.exists() else file


def _slot(file: Path, written: ledger.Entry, held: Held) -> Slot:
    picture = (origin := find_origin([written.origin])) and origin.picture
    return Slot(file.resolve(), file.name, picture.digest if picture else "", held)
