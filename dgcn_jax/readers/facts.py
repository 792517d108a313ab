"""What is known of each photo, from a table or from its metadata. Neither is read unless asked."""

import collections
import dataclasses
import logging
import posixpath
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import exiftool
from dgcn_jax.photos.folders import Photos
from dgcn_jax.photos.metadata import facts_in
from dgcn_jax.photos.sidecar_names import Folders
from dgcn_jax.readers.captions.containers import read_file
from dgcn_jax.readers.captions.facts import MAX_FACT_CHARACTERS
from dgcn_jax.readers.captions.merging import joined_facts
from dgcn_jax.readers.captions.reading import with_own_photos
from dgcn_jax.readers.captions.tables import CaptionOptions, Mention
from dgcn_jax.readers.matching import match_photos, name_of, photo_finder
from dgcn_jax.readers.names import is_url
from dgcn_jax.records.in_metadata import files_of
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts, ImageId

log = logging.getLogger(__name__)


class FactsSource:
    """A table is read at once, and a photo's metadata when it is asked for."""

    def __init__(
        self, source: Path | None, photos: Mapping[str, Path], encoding: str = "utf-8-sig"
    ) -> None:
        """`source` is a table, or a folder that holds the `photos`, which are by their keys."""
        self._photos, self._encoding, self._folders = photos, encoding, Folders()
        self._folder = source.resolve() if source and source.is_dir() else None
        self.rows = (
            read_facts_table(source, photos, encoding) if source and not self._folder else []
        )
        self.listed = _listed(source, self.rows, photos) if source and self.rows and photos else {}
        self.columns = list(dict.fromkeys(x for row in self.rows for x in row.facts.columns))
        if self._folder:
            exiftool.require("Reading `facts` from metadata")
            if not any(map(self._is_in_folder, photos.values())):
                raise DgcnError(
                    f"`facts` takes a table or the photos' folder, and {source} has none."
                )

    def _is_in_folder(self, photo: Path) -> bool:
        assert self._folder
        return any(self._folder == folder.resolve() for folder in photo.absolute().parents)

    def of(self, key: str) -> Facts:
        """Raises DgcnError if they cannot be read, or are too long."""
        if self._folder and key in self._photos and self._is_in_folder(self._photos[key]):
            return own_facts(self._photos[key], self._encoding, self._folders)
        return self.listed.get(key, NO_FACTS)


def own_facts(photo: Path, encoding: str = "utf-8-sig", folders: Folders | None = None) -> Facts:
    facts = facts_in(files_of(photo, Folders() if folders is None else folders, encoding), photo)
    for label, value in facts.lines():
        if len(value) > MAX_FACT_CHARACTERS:
            raise DgcnError(
                f"Its fact '{label.lower()}' has {len(value):,} characters, and the limit is "
                f"{MAX_FACT_CHARACTERS:,}."
            )
    return facts


def _listed(
    table: Path, rows: list[CaptionedImage], photos: Mapping[str, Path]
) -> dict[str, Facts]:
    """Of those `photos` that have a row."""
    find = photo_finder(tuple(photos))
    named = ((row, name_of(row)) for row in rows)
    ours = [
        row for row, name in named if any(_lies_in(name, key, photos[key]) for key in find(name))
    ]
    matched, skipped = match_photos(ours, photos)
    if not matched and len(photos) != 1:
        message = (
            f"No row of {table} is of these photos. It names {name_of(rows[0])!r}, and a photo is "
            f"{str(next(iter(photos.values())))!r}."
        )
        if not match_photos(rows, photos)[0]:
            raise DgcnError(message)
        log.warning(message)
    if doubtful := [one for one in skipped if one.detail]:
        first = doubtful[0]
        log.warning(f"Left out {len(doubtful):,} rows of {table}: {first.item}, {first.reason}.")
    log.info(f"{table} has a row for {len(matched):,} of {len(photos):,} photos.")
    return {key: row.facts for key, row in matched.items()}


def _lies_in(name: str, key: str, photo: Path) -> bool:
    """Whether the photo lies in any folder that a row names. `1987/a.jpg` is not `1988/a.jpg`.

    Another machine's whole path need only agree from the folder that the user gave.
    """
    if name == key or is_url(name):
        return True
    path = photo.absolute().as_posix()
    named, real = _folders(name), _folders(path)
    own = _folders("/".join(path.split("/")[-key.count("/") - 2 :]))
    is_whole = "/" in key and bool(re.match("(\\w:)?/", name))
    return real.endswith(named) or (is_whole and named.endswith(own))


def _folders(path: str) -> str:
    parts = unicodedata.normalize("NFC", posixpath.normpath(path)).casefold().split("/")[:-1]
    return "/".join(["", *(part for part in parts if part not in ("", "..")), ""])


def read_facts_table(
    table: Path, photos: Mapping[str, Path], encoding: str
) -> list[CaptionedImage]:
    """The images of a table, without captions. `photos` help to tell which column names them."""
    options = CaptionOptions(encoding, split_column="", purpose="facts")
    read: dict[str, list[str]] = {}
    rows: dict[ImageId, list[CaptionedImage]] = collections.defaultdict(list)
    every = list(read_file(table, options, Photos(dict(photos)), read))
    if not any(x.image.facts or x.image.facts.columns for x in every if isinstance(x, Mention)):
        found = "".join(f" It has {columns}." for columns in read)
        raise DgcnError(
            f"There are no facts in {table}.{found} Give it a header, with 'image' and any of "
            "'title', 'place', 'people', 'keywords' and 'date'."
        )
    for columns, (origin, *_) in read.items():
        log.info(f"Read {origin}: {columns}.")
    for row in with_own_photos(every, table, photos):  # It may be a result file, with more columns.
        if isinstance(row, Mention):
            rows[row.image.id].append(row.image)
    return [
        dataclasses.replace(images[0], facts=joined_facts(image.facts for image in images))
        for images in rows.values()
    ]
