"""Finds the records in a JSON document or in JSON Lines."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions import chat
from dgcn_jax.readers.captions.column_names import CAPTION, IMAGE, called, named
from dgcn_jax.readers.captions.fields import fit, names_fit
from dgcn_jax.readers.captions.mentions import names_in
from dgcn_jax.readers.captions.tables import CaptionOptions, Mention, Row, Table
from dgcn_jax.readers.names import image_id, is_photo, split_in, split_named, whole_number
from dgcn_jax.values import CaptionedImage, Skipped

_SAMPLE = 100


def document_tables(document: Any, path: Path, options: CaptionOptions) -> list[Table]:
    """Every list and mapping that could be the records, or else the document as one record."""
    if not document:
        raise DgcnError(f"{path} is empty.")
    if isinstance(document, list):
        return [list_table(_numbered(document, f"{path} "), str(path), options)]
    tables = list(_tables(document, "", path, options))
    if tables and not tables[0].name:
        return tables
    # A wrapper may have a `name`, a `description` and a cover photo too.
    best = max((fit(table, options) for table in tables), default=0)
    has_text = isinstance(document.get("caption") or document.get("text"), str)
    is_record = names_fit(document, options) and (has_text or not best)
    if not tables or (best < 2 and (is_record or any(map(is_photo, document.values())))):
        return [Table(str(path), [(str(path), document)])]
    return tables


def list_table(items: Sequence[tuple[str, Any]], origin: str, options: CaptionOptions) -> Table:
    """Of values that each follow their place in the file: objects, pairs or sentences."""
    values = [value for _, value in items]
    if not options.needs_images and all(isinstance(value, str | None) for value in values):
        return Table(origin, [(place, {"text": text}) for place, text in items], caption="text")
    if all(isinstance(value, list) and len(value) == 2 and is_photo(value[0]) for value in values):
        return _mapping_table([(place, name, text) for place, (name, text) in items], origin)
    for place, value in items:
        if not isinstance(value, dict):
            raise DgcnError(f"{place} must be an object with an image and a caption.")
    if all(is_photo(key) for value in values for key in value):
        entries = [(place, name, record[name]) for place, record in items for name in record]
        return _mapping_table(entries, origin)
    # A COCO results list means `image_id`, whatever else it holds.
    is_coco = options.purpose == "results" and {"image_id", "caption"} <= values[0].keys()
    return Table(origin, list(items), "image_id" if is_coco and not options.image_column else None)


def _numbered(values: Iterable[Any], origin: str) -> list[tuple[str, Any]]:
    return [(f"{origin}[{n}]", value) for n, value in enumerate(values)]


def _tables(value: Any, name: str, path: Path, options: CaptionOptions) -> Iterator[Table]:
    origin, table = f"{path} {name}".rstrip(), None
    if isinstance(value, dict):
        value = _transposed(value, options) or value
    if isinstance(value, list) and value:
        is_text = isinstance(value[0], str) and not is_photo(value[0]) and not options.needs_images
        kinds = str | None if is_text else dict
        # Among other lists, one with a stray value is refused only if it is of captions.
        is_captions = isinstance(value[0], dict) and names_fit(value[0], options)
        if is_captions or all(isinstance(item, kinds) for item in value):
            table = list_table(_numbered(value, origin), origin, options)
    elif isinstance(value, dict) and _is_mapping(value, options):
        table = _mapping_table([(f"{origin} [{k!r:.80}]", k, v) for k, v in value.items()], origin)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _tables(item, f"{name}.{key}" if name else key, path, options)
    if table:
        table.name = name
        yield table


def _transposed(columns: dict[str, Any], options: CaptionOptions) -> list[dict[str, Any]]:
    """The rows of a table stored by column, as pandas and `datasets` write it."""
    kinds = {type(column) for column in columns.values()}
    if kinds not in ({list}, {dict}) or len(set(map(len, columns.values()))) > 1:
        return []
    if not names_fit(columns, options):
        return []
    if kinds == {dict}:
        first = next(iter(columns.values()))
        return [{name: column.get(row) for name, column in columns.items()} for row in first]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _names_images(keys: Sequence[str]) -> bool:
    return 2 * sum(is_photo(key) or key.isdigit() for key in keys) > len(keys)


def _is_mapping(mapping: dict[str, Any], options: CaptionOptions) -> bool:
    """Whether the keys are images, and the values their captions or records."""
    keys = list(itertools.islice(mapping, _SAMPLE))
    if _names_images(keys):
        return True
    if all(map(split_in, keys)) or named([(key,) for key in keys], IMAGE + CAPTION[:3]):
        return False
    for key in keys:
        value = mapping[key]
        item = value[0] if isinstance(value, list) and value else value
        if isinstance(item, dict) and not chat.is_chat(value):
            columns = [(name,) for name in item]
            has_text = called(columns, options.caption_column) or named(columns, CAPTION)
            names_image = names_fit(item, options) == 2 or any(map(is_photo, item.values()))
            if not (has_text or (names_image and isinstance(value, dict))):
                return False
            is_list = isinstance(value, list) and key not in map(str, item.values())
            if is_list and (names_image or len(keys) == 1 or split_in(key)):
                return False
        elif is_photo(item) or not (item in (None, []) or isinstance(item, str | dict)):
            return False
    return True


def _mapping_table(entries: Sequence[tuple[str, str, Any]], origin: str) -> Table:
    """Of entries that are a place in the file, a key, and captions or records."""
    rows: list[Row] = []
    for place, key, value in entries:
        items = value if isinstance(value, list) else [value]
        if chat.is_chat(value) or not all(isinstance(item, dict) for item in items):
            image = "image" if _names_images([key for _, key, _ in entries[:_SAMPLE]]) else "entry"
            rows = [(place, {image: key, "caption": value}) for place, key, value in entries]
            return Table(origin, rows, image, "caption")
        rows += [(place, {**item, "entry": key}) for item in items or [{}]]
    return Table(origin, rows, "entry" if entries and is_photo(entries[0][1]) else None)


def coco_parts(
    document: Any, path: Path, options: CaptionOptions
) -> list[Table | Mention | Skipped]:
    """Nothing, unless images have ids apart from their names, as COCO's and Karpathy's do."""
    if not isinstance(document, dict):
        return []
    keys = [key for key in document if key != "images" and _has(document, key, "image_id")]
    keys = [key for key in keys if key in options.records] or keys
    if "annotations" in keys or (len(keys) == 1 and _has(document, "images", "id")):
        key = "annotations" if "annotations" in keys else keys[0]
        images = coco_images(document, path)
        listed, rows, strays = {mention.image.id for mention in images}, [], []
        for row in _objects(document, key, path):
            if (own := _annotated(row).id) in listed or not listed:
                rows.append(row)
            else:
                reason = "caption of an image that the file does not list"
                strays.append(Skipped(reason, str(own), row[0]))
        table = Table(f"{path} {key}", rows, caption="caption", identify=_annotated)
        if rows and not named(table.sample, CAPTION) and not fit(table, options):
            raise DgcnError(
                f"{path} has no captions in its {key}. "
                "COCO keeps captions in captions_*.json, not in instances_*.json."
            )
        return [*images, table, *strays]
    if _has(document, "images", "sentences") and _has(document, "images", "filename"):
        rows = _objects(document, "images", path)
        return [Table(f"{path} images", rows, caption="sentences", identify=_karpathy)]
    return []


def coco_images(document: dict[str, Any], path: Path) -> list[Mention]:
    rows = _objects(document, "images", path)
    return [Mention(row[0], _image(row, "id", _name(row, "file_name"))) for row in rows]


def _annotated(row: Row) -> CaptionedImage:
    return CaptionedImage(image_id(row[1].get("image_id"), "image_id", row[0]), ())


def _karpathy(row: Row) -> CaptionedImage:
    name = "/".join(filter(None, (_name(row, "filepath"), _name(row, "filename"))))
    # `imgid` is a row number, which for COCO equals the id of some other image.
    if row[1].get("cocoid") is not None:
        return _image(row, "cocoid", name)
    if not name:
        raise DgcnError(f"{row[0]} has no `filename`.")
    return _image(row, None, name, tuple(names_in(row[1], ("imgid",), row[0])))


def _image(
    row: Row, key: str | None, name: str | None, aliases: tuple[str, ...] = ()
) -> CaptionedImage:
    origin, record = row
    own = image_id(record.get(key), key, origin) if key else str(name)
    split = split_named(record["split"], origin) if record.get("split") else None
    width, height = (whole_number(record.get(side) or 0) for side in ("width", "height"))
    if width is None or height is None:
        raise DgcnError(f"{origin}: `width` and `height` must be whole numbers.")
    # Converters write 0 or -1 for a size that they do not know.
    size = (width, height) if min(width, height) > 0 else None
    return CaptionedImage(own, (), name, split, size, aliases)


def _name(row: Row, key: str) -> str | None:
    return next(iter(names_in(row[1], (key,), row[0])), None)


def _has(document: dict[str, Any], key: str, field: str) -> bool:
    entries = document.get(key)
    return isinstance(entries, list) and any(isinstance(e, dict) and field in e for e in entries)


def _objects(document: dict[str, Any], key: str, path: Path) -> list[Row]:
    entries = document.get(key, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise DgcnError(f"{path}: `{key}` must be a list of objects.")
    return _numbered(entries, f"{path} {key}")
