"""The captioned images in a user's files."""

import dataclasses
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import PHOTO_SUFFIXES, Photos, find_files
from dgcn_jax.readers.captions.containers import read_file
from dgcn_jax.readers.captions.json_layouts import coco_images
from dgcn_jax.readers.captions.merging import merge
from dgcn_jax.readers.captions.tables import CaptionOptions, Mention
from dgcn_jax.readers.matching import name_of, photo_finder
from dgcn_jax.readers.names import SPLIT_NAMES
from dgcn_jax.readers.owners import OF_ANOTHER, photos_of
from dgcn_jax.readers.user_json import read_user_json
from dgcn_jax.records.origins import ORIGIN_FIELD, Claim
from dgcn_jax.values import CaptionedImage, Skipped

log = logging.getLogger(__name__)

_DEFAULTS = CaptionOptions()
_HUB_SHARD = re.compile(r"([a-z]+)-\d{5}-of-\d{5}.*\.parquet")


def read_captions(
    paths: Sequence[Path],
    options: CaptionOptions = _DEFAULTS,
    photos: Photos | None = None,
    notes: list[str] | None = None,
) -> tuple[list[CaptionedImage], list[Skipped]]:
    """The images that have captions, in the order of the files, and all that was left out.

    Sidecars take their names from `photos`, and photos inside a file are added to them.
    `notes` gains lines that name the columns that were read.
    """
    photos, folders = photos or Photos(), _own_folders(paths)
    splits = {} if options.split_column == "" else _hub_splits(paths)
    splits |= {path: SPLIT_NAMES.get(own.name.casefold()) for path, own in folders.items()}
    read: dict[str, list[str]] | None = None if notes is None else {}
    images, skipped = merge(
        _placed(
            with_own_photos(list(read_file(path, options, photos, read)), path, photos.files),
            folders.get(path),
            splits.get(path),
        )
        for path in paths
    )
    if not images:
        raise nothing_in(paths, "captions", skipped)
    if notes is not None and read:
        for columns, (first, *others) in read.items():
            more = f" and {len(others):,} more" if others else ""
            notes.append(f"Read {first}{more}: {columns}.")
    return images, skipped


def read_image_ids(path: Path) -> list[CaptionedImage]:
    """The images, without captions, of one of COCO's `image_info` or caption files."""
    document = read_user_json(path)
    if not isinstance(document, dict) or not document.get("images"):
        raise DgcnError(f"{path} has no list of `images`, as COCO's image_info files do.")
    images: dict[object, CaptionedImage] = {}
    for row in coco_images(document, path):
        if images.setdefault(row.image.id, row.image) != row.image:
            raise DgcnError(f"{row.origin} has the id {row.image.id} of an earlier image.")
    return list(images.values())


def photos_beside(paths: Sequence[Path]) -> dict[str, Path]:
    """The photos in those of `paths` that are folders of sidecars."""
    folders = _own_folders(paths)
    return {
        (folders.get(path, Path()) / name).as_posix(): file
        for path in filter(Path.is_dir, paths)
        for name, file in find_files(path, PHOTO_SUFFIXES).items()
    }


def nothing_in(paths: Sequence[Path], what: str, skipped: Sequence[Skipped]) -> DgcnError:
    example = f" First skipped: {skipped[0].item}, {skipped[0].reason}." if skipped else ""
    if any(one.reason == OF_ANOTHER for one in skipped) and not all(map(Path.is_dir, paths)):
        example += f" To pair them by name all the same, delete the column '{ORIGIN_FIELD}'."
    return DgcnError(f"There are no {what} in {', '.join(map(str, paths))}.{example}")


def log_skipped(skipped: Sequence[Skipped]) -> None:
    for reason, count in Counter(one.reason for one in skipped).items():
        first = next(one.item for one in skipped if one.reason == reason)
        log.info(f"Skipped {count:,} ({reason}), starting with {first}.")


def _own_folders(paths: Sequence[Path]) -> dict[Path, Path]:
    """Where `train/metadata.csv` and `test/metadata.csv`, or folders of photos, lie to each other.

    Each names photos from its own folder, so the same name in two of them is two photos.
    """
    folders = {}
    for path in paths if len(paths) > 1 else ():
        if path.is_dir() and find_files(path, PHOTO_SUFFIXES):
            folders[path] = path.resolve()
        elif Path(path.name.removesuffix(".gz")).stem == "metadata":
            folders[path] = path.parent.resolve()
    if len(set(folders.values())) < 2:
        return {}
    root = os.path.commonpath(list(folders.values()))
    return {path: folder.relative_to(root) for path, folder in folders.items()}


def _hub_splits(paths: Sequence[Path]) -> dict[Path, str | None]:
    """The hub calls a data set without splits `train`, so one name alone says nothing."""
    names = {path: found[1] for path in paths if (found := _HUB_SHARD.fullmatch(path.name))}
    splits = {path: SPLIT_NAMES[name] for path, name in names.items() if name in SPLIT_NAMES}
    return {**splits} if len(set(splits.values())) > 1 else {}


def with_own_photos(
    rows: Sequence[Mention | Skipped], path: Path, photos: Mapping[str, Path]
) -> Iterator[Mention | Skipped]:
    """In a file of our records, each row is renamed after its own photo, or it is left out."""
    if not (photos and any(isinstance(row, Mention) and row.photo for row in rows)):
        yield from rows
        return
    claims = [Claim(name_of(x.image), x.photo) if isinstance(x, Mention) else None for x in rows]
    base = path if path.is_dir() else path.parent
    owners = photos_of(dict.fromkeys(filter(None, claims)), photos, base)
    find = photo_finder(tuple(photos))
    for row, claim in zip(rows, claims, strict=True):
        if isinstance(row, Skipped) or not claim:
            yield row
        elif (photo := owners.get(claim)) and not photo.has_changed(claim.origin):
            yield Mention(
                row.origin, dataclasses.replace(row.image, id=photo.key, file_name=photo.key)
            )
        elif photo or find(claim.name):
            fix = f"if it fits this one, clear the row's cell in the column '{ORIGIN_FIELD}'"
            yield Skipped(OF_ANOTHER, claim.name, fix)
        else:
            yield row


def _placed(
    file: Iterable[Mention | Skipped], folder: Path | None, split: str | None
) -> Iterator[Mention | Skipped]:
    """With the names and the default split that the file's place among the others gives."""

    for row in file:
        if isinstance(row, Mention) and (folder or split):
            image = row.image
            if folder and image.id == image.file_name:
                name = (folder / str(image.id)).as_posix()
                image = dataclasses.replace(image, id=name, file_name=name)
            row = Mention(row.origin, dataclasses.replace(image, split=image.split or split))
        yield row
