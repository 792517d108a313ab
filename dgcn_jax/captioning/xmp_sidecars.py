"""Each photo's caption as the description and alt text in its XMP sidecars."""

import functools
import logging
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.new_images import NewImage
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import RAW_SUFFIXES
from dgcn_jax.readers.authorship import NO_MARK, Ledgers, Mark
from dgcn_jax.readers.metadata import (
    ALT_TEXT,
    DESCRIPTION,
    TIFF_DESCRIPTION,
    WRITER,
    Metadata,
    has_namesake,
    has_raw,
    read_metadata,
    sidecars_of,
)
from dgcn_jax.readers.names import is_photo
from dgcn_jax.readers.xmp import Packet, writable
from dgcn_jax.storage.files import replacing

log = logging.getLogger(__name__)

_NOTICE = " (machine-written, unchecked)"
_OUR_PART = re.compile(rf"(; )?dgcn-[\w-]+({re.escape(_NOTICE)})?")


class XmpSidecars:
    """A model's text has its mark beside it. The ledger knows text copied from a result file."""

    def __init__(self) -> None:
        self._ledgers, self._has_short_names = Ledgers(), functools.cache(_has_short_names)
        self._written, self._theirs = 0, 0
        self._differing: list[Path] = []

    def has(self, image: NewImage) -> bool:
        """Raises DgcnError if its metadata cannot be read, since that may hold a person's text."""
        assert image.photo
        found = read_metadata(image.photo)
        if found.checked or any(self._is_copy(image.photo, text) for text in found.captions):
            self._follow_correction(image.photo, found)
            return True
        texts = [Packet.read(path).values(DESCRIPTION) for path in self._paths(image.photo)]
        marks = [found.mark_of(own[0]) if own else NO_MARK for own in texts]
        return bool(marks) and all(image.is_done_by(mark, True, False) for mark in marks)

    def add(self, image: NewImage, one: Description, model_input: object = None) -> None:
        assert image.photo
        self.write(image.photo, one.caption, image.mark.of(one.caption))

    def write(self, photo: Path, text: str, mark: Mark) -> None:
        """With NO_MARK the text is a person's, and may replace their earlier one that we copied.

        An empty text takes ours away. The metadata is read again, since people edit meanwhile.
        """
        found, text = read_metadata(photo), writable(text)
        mark = mark.of(text) if mark.text else NO_MARK
        copies = [old for old in found.captions if self._is_copy(photo, old)]
        theirs = [old for old in found.checked if old not in copies]
        if theirs or (copies and mark.text):
            self._follow_correction(photo, found)
            self._theirs += bool(mark.text)
            if text and not mark.text and not any(map(NO_MARK.of(text).fits, theirs)):
                self._differing.append(photo)
            return
        for path in self._paths(photo) or [self._new_path(photo)] * bool(text):
            self._update(path, found, text, mark, lambda _: True)
            if not (mark.text or self._ledgers.entry(path).mark.fits(text)):
                self._ledgers.record(path, NO_MARK.of(text), photo.name)

    def _follow_correction(self, photo: Path, found: Metadata) -> None:
        """Where a person has corrected the description, our alt text must not stay as it was."""
        if not found.mark_of(text := found.captions[0]).text and found.checked != found.captions:

            def is_ours(old: list[str]) -> bool:
                return bool(old) and all(found.mark_of(one).text for one in old)

            for path in self._paths(photo):
                self._update(path, found, text, NO_MARK, is_ours)

    def _update(
        self,
        path: Path,
        found: Metadata,
        text: str,
        mark: Mark,
        may_set: Callable[[list[str]], bool],
    ) -> None:
        """`may_set` is shown the texts that a property has."""
        packet = Packet.read(path) if path.exists() else Packet(b"", path)
        before, staying = bytes(packet), list(found.embedded)
        for name in (DESCRIPTION, ALT_TEXT, TIFF_DESCRIPTION):
            if not may_set(old := packet.values(name)):
                staying += old
            elif set(old) != {text} and (old or name != TIFF_DESCRIPTION):
                packet.set(name, text, has_languages=True)
        # Earlier captions of ours keep their marks for as long as they stand anywhere.
        earlier = [one for one in map(found.mark_of, staying) if not one.fits(text)]
        ours = [f"{one}{_NOTICE}" for one in dict.fromkeys([mark, *earlier]) if one.text]
        writer = "; ".join(packet.values(WRITER))
        new_writer = "; ".join(filter(None, [_OUR_PART.sub("", writer).strip("; "), *ours]))
        if new_writer != writer:
            packet.set(WRITER, new_writer)
        if (content := bytes(packet)) != before:
            with replacing(path.resolve()) as scratch:
                scratch.write_bytes(content)
                if path.exists():
                    shutil.copymode(path, scratch)
            self._written += 1

    def _is_copy(self, photo: Path, text: str) -> bool:
        return any(self._ledgers.entry(path).mark.fits(text) for path in sidecars_of(photo))

    def _paths(self, photo: Path) -> list[Path]:
        for path in (paths := sidecars_of(photo)):
            if not os.access(path, os.W_OK):
                raise DgcnError(f"{path} is read-only.")
        return paths

    def _new_path(self, photo: Path) -> Path:
        """Lightroom reads only a raw file's `a.xmp`. digiKam and darktable read `a.jpg.xmp`."""
        is_short = has_raw(photo) or self._has_short_names(photo.parent)
        if is_short and not has_namesake(photo):
            return photo.with_suffix(".xmp")
        return photo.with_name(f"{photo.name}.xmp")

    def report(self) -> None:
        left = f" Left {self._theirs:,} photos that have a person's caption." * bool(self._theirs)
        log.info(f"Wrote {self._written:,} XMP sidecars.{left}")
        if self._differing:
            log.warning(
                f"{len(self._differing):,} photos have a person's caption in their metadata, and "
                f"another in `output` (first: {self._differing[0]}). Their metadata is kept."
            )


def _has_short_names(folder: Path) -> bool:
    """Whether most of its sidecars are called `a.xmp`, less those of raw files, which all are."""
    files = list(folder.iterdir())
    raw = {file.stem for file in files if file.suffix.lower() in RAW_SUFFIXES}
    stems = [file.stem for file in files if file.suffix.lower() == ".xmp" and file.stem not in raw]
    return 2 * sum(map(is_photo, stems)) < len(stems)
