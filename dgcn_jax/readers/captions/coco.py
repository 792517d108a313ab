"""Tables in which an image has an id apart from its file name, as in COCO's and Karpathy's JSON."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.columns import (
    Columns,
    caption_columns,
    find_columns,
    keys_of,
    mark_columns,
)
from dgcn_jax.readers.captions.mentions import Row, Table
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.names import image_id
from dgcn_jax.records import Skipped

_IMAGES = Columns("file_name", split="split", id="id", id_required=True, sized=True)
_ANNOTATIONS = Columns(id="image_id", id_required=True)
_KARPATHY = Columns("filename", split="split", alias="imgid", id="cocoid", folder="filepath")


def tables(document: dict[str, Any], path: Path, options: CaptionOptions) -> list[Table]:
    """None, if the document is in neither layout."""
    if key := _annotations_key(document, options):
        rows = _rows(document, key, path)
        columns = _with_captions(_ANNOTATIONS, rows, "caption", f"{path} {key}", options)
        return [images(document, path), Table(columns, _of_listed(rows, document, path))]
    if _has(document, "images", "sentences") and _has(document, "images", "filename"):
        rows = _rows(document, "images", path)
        columns = _with_captions(_KARPATHY, rows, "sentences", f"{path} images", options)
        return [Table(dataclasses.replace(columns, sized=True), rows)]
    return []


def images(document: dict[str, Any], path: Path) -> Table:
    return Table(_IMAGES, _rows(document, "images", path))


def _annotations_key(document: dict[str, Any], options: CaptionOptions) -> str | None:
    """That of the one list which points into `images` by `image_id`."""
    keys = [key for key in document if key != "images" and _has(document, key, "image_id")]
    keys = [key for key in keys if key in options.records] or keys
    if "annotations" in keys:
        return "annotations"
    return keys[0] if len(keys) == 1 and _has(document, "images", "id") else None


def _has(document: dict[str, Any], key: str, field: str) -> bool:
    entries = document.get(key)
    return isinstance(entries, list) and any(isinstance(e, dict) and field in e for e in entries)


def _rows(document: dict[str, Any], key: str, path: Path) -> list[Row]:
    entries = document.get(key, [])
    if not isinstance(entries, list):
        raise DgcnError(f"{path}: `{key}` must be a list.")
    rows = [(f"{path} {key}[{n}]", entry) for n, entry in enumerate(entries)]
    for origin, entry in rows:
        if not isinstance(entry, dict):
            raise DgcnError(f"{origin} must be an object, not {entry!r:.80}.")
    return rows


def _with_captions(
    columns: Columns, rows: list[Row], usual: str, origin: str, options: CaptionOptions
) -> Columns:
    names = keys_of(cells for _, cells in rows)
    found, _ = caption_columns(names, options)
    # A flag that fits no field here is meant for another of the files.
    if usual in names and not (options.caption_column and found):
        return dataclasses.replace(columns, captions=(usual,), marks=mark_columns(names))
    try:
        own = find_columns(names, dataclasses.replace(options, split_column=""), origin, columns.id)
    except DgcnError as error:
        where = "COCO keeps captions in captions_*.json, not in instances_*.json."
        raise (error if found else DgcnError(error, where)) from None
    return dataclasses.replace(columns, captions=own.captions, inside=own.inside, marks=own.marks)


def _of_listed(rows: list[Row], document: dict[str, Any], path: Path) -> Iterator[Row | Skipped]:
    listed = {image_id(cells.get("id"), "id", at) for at, cells in _rows(document, "images", path)}
    for origin, cells in rows:
        own = image_id(cells.get("image_id"), "image_id", origin)
        if listed and own not in listed:
            yield Skipped("caption of an image that the file does not list", str(own), origin)
        else:
            yield origin, cells
