"""What is known of each photo: its row in a table of facts, or else its own metadata."""

import collections
import dataclasses
import logging
import posixpath
from collections.abc import Callable, Mapping
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import Photos
from dgcn_jax.readers.captions.containers import read_file
from dgcn_jax.readers.captions.merging import joined_facts
from dgcn_jax.readers.captions.tables import CaptionOptions, Mention
from dgcn_jax.readers.matching import match_photos, name_of
from dgcn_jax.readers.metadata import read_metadata
from dgcn_jax.readers.names import is_url
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts, ImageId

log = logging.getLogger(__name__)


def facts_finder(
    photos: Mapping[str, Path], table: Path | None = None, encoding: str = "utf-8-sig"
) -> Callable[[str], Facts]:
    """Gives the facts of a key of `photos`, which is a photo's path below its folder.

    The table is read at once, and a photo's metadata when it is asked for.
    """
    rows = listed_facts(table, photos, encoding) if table else {}
    return lambda key: rows[key] if key in rows else own_facts(photos[key])


def own_facts(photo: Path) -> Facts:
    try:
        return read_metadata(photo).facts
    except DgcnError as error:
        log.warning(f"Read no facts of {photo.name}. {error}")
        return NO_FACTS


def listed_facts(table: Path, photos: Mapping[str, Path], encoding: str) -> dict[str, Facts]:
    """Of those `photos` that have a row."""
    rows = read_facts(table, photos, encoding)
    matched, skipped = match_photos(_without_elsewhere(rows, photos), photos)
    if not matched and len(photos) != 1:
        raise DgcnError(
            f"No row of {table} is of these photos. It names {name_of(rows[0])!r}, and a photo is "
            f"named {next(iter(photos), '')!r}."
        )
    if doubtful := [one for one in skipped if one.detail]:
        first = doubtful[0]
        log.warning(f"Left out {len(doubtful):,} rows of {table}: {first.item}, {first.reason}.")
    log.info(f"{table} has a row for {len(matched):,} of {len(photos):,} photos.")
    return {key: row.facts for key, row in matched.items()}


def _without_elsewhere(
    rows: list[CaptionedImage], photos: Mapping[str, Path]
) -> list[CaptionedImage]:
    """If the table names the folder `day1` that was given, its `day2/a.jpg` is not our `a.jpg`."""
    names = [name_of(row) for row in rows]
    folders = [
        "" if name in photos or is_url(name) else posixpath.dirname(name).lstrip("/").casefold()
        for name in names
    ]
    if not any(folders):
        return rows
    ours = [folder.resolve().parts[1:] for folder in {photo.parent for photo in photos.values()}]
    tails = {"/".join(parts[n:]).casefold() for parts in ours for n in range(len(parts))}
    if tails.isdisjoint(folders):
        return rows
    return [row for row, folder in zip(rows, folders, strict=True) if not folder or folder in tails]


def read_facts(table: Path, photos: Mapping[str, Path], encoding: str) -> list[CaptionedImage]:
    """The images of a table, without captions. `photos` help to tell which column names them."""
    if table.is_dir():
        raise DgcnError(f"`facts` takes a table, and {table} is a folder.")
    options = CaptionOptions(encoding, split_column="", purpose="facts")
    read: dict[str, list[str]] = {}
    rows: dict[ImageId, list[CaptionedImage]] = collections.defaultdict(list)
    for row in read_file(table, options, Photos(dict(photos)), read):
        if isinstance(row, Mention):
            rows[row.image.id].append(row.image)
    if not any(image.facts for images in rows.values() for image in images):
        found = "".join(f" It has {columns}." for columns in read)
        raise DgcnError(
            f"There are no facts in {table}.{found} Give it a header, with 'image' and any of "
            "'title', 'place', 'people' and 'keywords'."
        )
    for columns, (origin, *_) in read.items():
        log.info(f"Read {origin}: {columns}.")
    return [
        dataclasses.replace(images[0], facts=joined_facts(image.facts for image in images))
        for images in rows.values()
    ]
