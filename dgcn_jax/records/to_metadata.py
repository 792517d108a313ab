"""Writes records as description and alt text, into XMP sidecars and into photos."""

import logging
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import exiftool
from dgcn_jax.photos.folders import RAW_SUFFIXES
from dgcn_jax.photos.metadata import (
    ALT_TEXT,
    BARE,
    BARE_TAGS,
    DESCRIPTION,
    EXIF_DESCRIPTION,
    EXTENDED,
    OLDER_DESCRIPTIONS,
    TIFF_DESCRIPTION,
    WRITER,
    Metadata,
    all_tags,
    is_sidecar,
    read_metadata,
    without_language,
)
from dgcn_jax.photos.new_sidecar import mapped_to_xmp, packet_of
from dgcn_jax.photos.pictures import picture_of, read_picture
from dgcn_jax.photos.sidecar_names import Folders
from dgcn_jax.records.in_metadata import Described, alt_text, described
from dgcn_jax.records.ledger import Entry, Ledgers
from dgcn_jax.records.origins import Photo, Places, find_origin
from dgcn_jax.records.record import MISSING, Mark, Record, Status, may_replace
from dgcn_jax.records.rewriting import content_of, keep_original, swap, taking_turns
from dgcn_jax.records.store import Named, report_kept

log = logging.getLogger(__name__)

_NOTICE = " (machine-written, unchecked)"
_OUR_PART = re.compile(rf"(; )?dgcn-[\w-]+({re.escape(_NOTICE)})?")
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

Edits = dict[str, str | None]
"""New values by tag. None deletes one."""


class MetadataStore:
    """A `Store`. A person's words in it are never replaced, whatever the command says."""

    def __init__(self, xmp: bool, embed: bool, encoding: str) -> None:
        self._xmp, self._embed, self._encoding = xmp, embed, encoding
        self._folders, self._ledgers, self._places = Folders(), Ledgers(), Places(Path())
        self._kept, self._changed, self._sidecars, self._photos = Named(), Named(), Named(), Named()

    def _read(self, photo: Photo) -> Described:
        assert photo.path
        ledger = self._ledgers[photo.path.parent]
        return described(photo.path, self._folders, ledger, self._encoding)

    def get(self, photo: Photo) -> Record:
        return self._read(photo).record

    def wants(self, photo: Photo, recipe: str) -> bool:
        """A current draft or a decision that it has already is copied where it is missing."""
        found = self._read(photo)
        current = next((draft for draft in found.drafts if draft.recipe == recipe), None)
        if current or found.record.is_decision or (found.has_comment and not found.drafts):
            self._put(photo, found, current or MISSING)
            return False
        return True

    def put(self, photo: Photo, record: Record, details: Mapping[str, Any]) -> None:
        if re.search("[\ud800-\udfff]", record.text):
            raise DgcnError("Its caption is not saved as UTF-8.")
        text = _NOT_IN_XML.sub(" ", record.text).strip()
        self._put(
            photo, self._read(photo), Record(record.status, text, record.recipe, record.is_copy)
        )

    def _put(self, photo: Photo, found: Described, offered: Record) -> None:
        record, source = self._choose(photo, found, offered)
        if self._plan(found, record, source):
            with taking_turns(found.photo.parent):  # And then looks again.
                self._ledgers[found.photo.parent].refresh()
                record, source = self._choose(photo, found := self._read(photo), offered)
                for file, edits in self._plan(found, record, source):
                    self._write(photo, found, file, edits, record, source)

    def _choose(
        self, photo: Photo, found: Described, offered: Record
    ) -> tuple[Record, Path | None]:
        """The record that its fields should hold, and the file of its own that this comes from."""
        own = found.description
        if not own and found.copy and not may_replace(found.copy.record, offered):
            own = found.copy
        is_hidden = found.has_comment and not (offered.is_decision or found.drafts)
        if found.has_a_persons or is_hidden or (own and not own.record.agrees_with(offered)):
            self._kept.add(photo.id)
        if not own:
            return (MISSING if is_hidden else offered), None
        if found.is_of_earlier_picture(own, photo):
            self._changed.add(photo.id)
            return MISSING, None
        self._ledgers[found.photo.parent].note_confirmed(own.file.path.name, photo)
        return own.record, None if own.record.is_copy else own.file.path

    def _plan(
        self, found: Described, record: Record, source: Path | None
    ) -> list[tuple[Metadata, Edits]]:
        """Beside a person's words, ours are put right, and only a photo gets theirs added."""
        if record.status is Status.MISSING:
            return []
        sidecars = [file for file in found.files if is_sidecar(file.path)]
        own = found.files[len(sidecars)]
        is_raw = found.photo.suffix.lower() in RAW_SUFFIXES
        adds = (self._xmp or is_raw) and not found.has_a_persons
        targets = [(file, adds) for file in sidecars]
        if adds and not sidecars:
            path = self._folders[found.photo.parent].new_sidecar(found.photo.name)
            targets.append((own._replace(path=path, tags={}), True))
        if self._embed and not is_raw:
            has_theirs = any(x.file is own for x in found.fields if not _is_ours(x.record))
            targets.append((own, not has_theirs and bool(source or not found.has_a_persons)))
        plans = [(file, _edits(found, file, own, record, adds)) for file, adds in targets]
        ledger = self._ledgers[found.photo.parent]
        is_new_drop = record.status is Status.DROPPED and not (source or record.is_copy)
        return [
            (file, edits)
            for file, edits in plans
            if edits or (is_new_drop and not ledger.last(file.path.name).mark.fits(""))
        ]

    def _write(
        self,
        photo: Photo,
        found: Described,
        file: Metadata,
        edits: Edits,
        record: Record,
        source: Path | None,
    ) -> None:
        path, ledger = file.path, self._ledgers[file.path.parent]
        names = [found.key(path, tag) for tag in edits if tag != WRITER] if source else [path.name]
        mark = Mark.of(record.text, record.recipe)
        entry = Entry(mark, found.photo.name, str(self._places.origin(photo)))
        if not edits:
            ledger.add(path.name, entry)
            return
        old = content_of(path)
        if old and read_metadata(path).tags != file.tags:
            raise DgcnError(f"Another program is writing {path}.")
        new = _edited(found.photo, file, old, edits)
        if not is_sidecar(path):
            _check_picture(path, new)
            self._keep_original(photo, path)
        with ledger.writing(names, entry):
            if not swap(path, old, new):
                raise DgcnError(f"Another program is writing {path}.")
        (self._sidecars if is_sidecar(path) else self._photos).add(path)
        read_metadata(path)  # While it is at hand, so that a rerun need not read it.
        picture_of(found.photo)

    def _keep_original(self, photo: Photo, path: Path) -> None:
        """Once for each picture."""
        ledger, name = self._ledgers[path.parent], f"{path.name}/original"
        kept = find_origin([ledger.last(name).origin])
        if not kept or kept.picture != photo.picture:
            keep_original(path)
            ledger.add(name, Entry(photo=path.name, origin=str(self._places.origin(photo))))

    def report(self) -> None:
        if self._xmp or self._sidecars:
            log.info(f"Wrote {len(self._sidecars):,} XMP sidecars.")
        if self._embed:
            originals = " Their originals end in _original." * bool(self._photos)
            log.info(f"Wrote into {len(self._photos):,} photos.{originals}")
        report_kept("metadata", self._kept, self._changed, "save its description again")


def _is_ours(record: Record) -> bool:
    return not record.is_decision or record.is_copy


def _edits(found: Described, file: Metadata, own: Metadata, record: Record, adds: bool) -> Edits:
    """What brings `file` in line with `record`. `own` is the photo's. Unless it `adds`, only
    fields that hold our text change.
    """
    is_new = is_sidecar(file.path) and not file.tags
    held = {
        field.tag: field.record
        for field in found.fields
        if field.file is file or (is_new and field.file is own and field.tag.startswith("XMP"))
    }
    text = record.text
    usual = {DESCRIPTION: text, ALT_TEXT: alt_text(text), EXTENDED: text * (alt_text(text) != text)}
    if is_sidecar(file.path) and EXIF_DESCRIPTION in own.tags:
        usual[TIFF_DESCRIPTION] = text  # Immich would show even a blank one.
    blank = [tag for tag in (*OLDER_DESCRIPTIONS, TIFF_DESCRIPTION) if tag in file.tags]
    edits: Edits = {}
    for tag in dict.fromkeys([*held, *usual, *blank]):
        old, plain = held.get(tag, MISSING), without_language(tag)
        new = "" if tag in OLDER_DESCRIPTIONS else usual.get(plain, text)
        if not _is_ours(old) or (old.status is Status.MISSING and not (adds and text)):
            continue
        if tag in OLDER_DESCRIPTIONS and old.text == text and text:
            continue
        if file.text(tag) != new or (tag in OLDER_DESCRIPTIONS and tag in file.tags):
            edits[tag] = new or None
    if is_new and not text:
        return {}
    if BARE in file.tags and adds and text:  # So that it gets what the photo holds.
        edits[DESCRIPTION] = text
    writer = _writer(found, own if is_new else file, record, edits)
    if (edits or any(x.status is Status.DRAFT for x in held.values())) and (
        writer != file.text(WRITER)
    ):
        edits[WRITER] = writer or None
    return edits


def _writer(found: Described, file: Metadata, record: Record, edits: Edits) -> str:
    """A person's name stays, and an earlier draft keeps its mark while it stands anywhere."""
    if any(x.file is file and x.record == Record.decided("") for x in found.fields):
        return file.text(WRITER)  # Its mark shows that the description was emptied.
    staying = [x.record for x in found.fields if x.file is found.files[-1] or x.tag not in edits]
    marks = [record.mark, *(one.mark for one in staying if not one.mark.fits(record.text))]
    ours = [f"{mark}{_NOTICE}" for mark in dict.fromkeys(marks) if mark.text]
    theirs = _OUR_PART.sub("", file.text(WRITER)).strip("; ")
    return "; ".join(filter(None, [theirs, *ours]))


def _edited(photo: Path, file: Metadata, old: bytes, edits: Edits) -> bytes:
    """The file's new content, once ExifTool has read back what it was told to write."""
    values: list[tuple[str, str | None]] = []
    if BARE in file.tags:
        edits = {tag: file.text(tag) or None for tag in BARE_TAGS} | edits
    if is_sidecar(file.path) and (BARE in file.tags or not old.strip()):
        tags = all_tags(photo)
        old, values = packet_of(tags) or old.strip(), list(mapped_to_xmp(tags, file.decoded))
        values = [(tag, value) for tag, value in values if tag not in edits]
    # Without its language, a tag would lose all the others.
    has_default = (DESCRIPTION, TIFF_DESCRIPTION, ALT_TEXT, EXTENDED)
    values += [(f"{tag}-x-default" if tag in has_default else tag, x) for tag, x in edits.items()]
    new = exiftool.edit(old, values, ".xmp" if is_sidecar(file.path) else "")
    written = file._replace(tags=all_tags(file.path, new))
    if any(written.text(tag).split() != (text or "").split() for tag, text in edits.items()):
        raise DgcnError(f"ExifTool could not write the description into {file.path}.")
    return new


def _check_picture(photo: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(suffix=photo.suffix) as copy:
        copy.write(content)
        copy.flush()
        if read_picture(Path(copy.name)) != picture_of(photo):
            raise DgcnError(f"Writing into {photo} would change its picture.")
