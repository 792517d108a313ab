"""The record that a photo's metadata holds, in its XMP sidecars and in the photo itself."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.devices import is_a_devices, may_be_a_persons
from dgcn_jax.photos.metadata import (
    ALT_TEXT,
    CAPTIONS,
    COMMENTS,
    DESCRIPTION,
    DESCRIPTIONS,
    WRITERS,
    Metadata,
    is_sidecar,
    read_metadata,
    without_language,
)
from dgcn_jax.photos.sidecar_names import Folders
from dgcn_jax.records.ledger import Ledger
from dgcn_jax.records.origins import Photo
from dgcn_jax.records.record import MARK, MISSING, Mark, Record, Status

MOST_ALT_TEXT = 250
"""Characters, beyond which editors warn. A longer caption goes whole into Extended Description."""


def alt_text(caption: str) -> str:
    """As many whole sentences as fit, or else words."""
    if len(caption) <= MOST_ALT_TEXT:
        return caption
    start = caption[: MOST_ALT_TEXT + 1]
    if end := max(start.rfind(f"{stop} ") + 1 for stop in ".!?"):
        return start[:end]
    return (start[:-1].rpartition(" ")[0] or start[:-2]).rstrip(",;: ") + "…"


def files_of(photo: Path, folders: Folders, encoding: str) -> list[Metadata]:
    """Its sidecars, itself, and then any raw file of the same picture."""
    folder = folders[photo.parent]
    files = [read_metadata(path, encoding) for path in [*folder.sidecars(photo.name), photo]]
    for raw in folder.raws(photo.name):
        with contextlib.suppress(DgcnError):
            files.append(read_metadata(photo.with_name(raw), encoding))
    return files


class Field(NamedTuple):
    file: Metadata
    tag: str
    record: Record


class Described:
    """Who wrote each of a photo's descriptions and alt texts.

    A draft has its mark in Description Writer, which photo tools show, keep and copy. A copy of
    a decision has its mark in the ledger: under the file's name if it came from a result file or
    a text sidecar, and under `key` of the file and the tag if it came from this metadata.
    """

    def __init__(self, photo: Path, files: list[Metadata], ledger: Ledger, new: Path) -> None:
        """`new` is what a new sidecar would be called."""
        self.photo, self.files, self._ledger = photo, files, ledger
        self.marks = [mark for file in files for mark in self.marks_in(file)]
        names = {new.name, *(file.path.name for file in files)}
        self._copies = {x.mark for name in names for x in ledger.all(name) if not x.mark.recipe}
        self._was_dropped = any(ledger.last(name).mark.fits("") for name in names)
        self._texts = [
            (file, tag, file.text(tag)) for file in files for tag in file.with_languages(CAPTIONS)
        ]
        self.fields = [
            Field(file, tag, self._record(file, tag, text))
            for file, tag, text in self._texts
            if text
        ]
        self.fields += [Field(x, DESCRIPTION, drop) for x in files if (drop := self._drop_in(x))]
        self.fields.sort(key=lambda field: files.index(field.file))

    @staticmethod
    def key(file: Path, tag: str) -> str:
        return f"{file.name}/{tag}"

    @staticmethod
    def marks_in(file: Metadata) -> list[Mark]:
        writers = " ".join(map(file.text, WRITERS))
        return [Mark(*found.groups("")) for found in MARK.finditer(writers)]

    def _record(self, file: Metadata, tag: str, text: str) -> Record:
        is_alt_text = without_language(tag) == ALT_TEXT
        wholes = (whole for *_, whole in self._texts if is_alt_text and alt_text(whole) == text)
        relayed = [x.mark for x in self._ledger.current(self.key(file.path, tag))]
        for whole in (text, *wholes):
            if mark := next((mark for mark in self.marks if mark.fits(whole)), None):
                return Record(Status.DRAFT, whole, mark.recipe)
            if Mark.of(whole) in self._copies or Mark.of(whole) in relayed:
                return Record.decided(whole, is_copy=True)
        return MISSING if is_a_devices(text) else Record.decided(text)

    def _drop_in(self, file: Metadata) -> Record | None:
        """If a person has emptied its description. Many programs write an empty one unasked."""
        if file.text(DESCRIPTION) or any(map(file.text, DESCRIPTIONS)):
            return None
        if self._ledger.last(self.key(file.path, DESCRIPTION)).mark.fits(""):
            return Record.decided("", is_copy=True)
        written = self._ledger.last(file.path.name).mark
        if written.fits(""):
            return Record.decided("", is_copy=True)
        had_ours = self.marks_in(file) or (written.text and not written.recipe)
        hides = (x.record.is_decision for x in self.fields if x.file.path == self.photo)
        if had_ours or (is_sidecar(file.path) and DESCRIPTION in file.tags and any(hides)):
            return Record.decided("")
        return None

    def _theirs(self) -> Iterator[Field]:
        return (x for x in self.fields if x.record.is_decision and not x.record.is_copy)

    @property
    def has_a_persons(self) -> bool:
        """In any field and any language."""
        return any(self._theirs())

    @property
    def description(self) -> Field | None:
        """A person's own, which may be their dropping of it."""
        return next((field for field in self._theirs() if field.tag in DESCRIPTIONS), None)

    @property
    def copy(self) -> Field | None:
        copies = [field for field in self.fields if field.record.is_copy]
        if self._was_dropped:
            copies.append(Field(self.files[0], DESCRIPTION, Record.decided("", is_copy=True)))
        return max(copies, key=lambda field: bool(field.record.text), default=None)

    @property
    def drafts(self) -> list[Record]:
        return [field.record for field in self.fields if field.record.status is Status.DRAFT]

    @property
    def decision(self) -> Field | None:
        """A person's own words come before our copy of them."""
        return self.description or next(self._theirs(), None) or self.copy

    @property
    def record(self) -> Record:
        return field.record if (field := self.decision) else next(iter(self.drafts), MISSING)

    def is_of_earlier_picture(self, field: Field, photo: Photo) -> bool:
        """What a photo holds inside is always its own."""
        path = field.file.path
        return is_sidecar(path) and self._ledger.is_of_earlier_picture(path.name, photo)

    @property
    def has_comment(self) -> bool:
        """Photo tools show a comment where there is no description, so a draft would hide it."""
        texts = (file.text(tag) for file in self.files for tag in COMMENTS)
        ours = [*self.marks, *self._copies]
        return any(
            may_be_a_persons(x) and not any(mark.fits(x) for mark in ours) for x in texts if x
        )


def described(photo: Path, folders: Folders, ledger: Ledger, encoding: str) -> Described:
    """Raises DgcnError if its metadata cannot be read."""
    new = folders[photo.parent].new_sidecar(photo.name)
    return Described(photo, files_of(photo, folders, encoding), ledger, new)
