"""Finds the records in a JSON document or in JSON Lines."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions import chat, coco
from dgcn_jax.readers.captions.columns import (
    Columns,
    caption_columns,
    clear_images,
    find_columns,
    fit,
    has_usual_name,
    keys_of,
)
from dgcn_jax.readers.captions.mentions import Row, Table
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.captions.parts import Part, choose, with_splits
from dgcn_jax.readers.names import is_photo, split_in

_KEY, _VALUE = 0, 1
"""The cells of a mapping's entry. No name in an object equals them."""
_SAMPLE = 100


def document_tables(document: Any, path: Path, options: CaptionOptions) -> Iterable[Table]:
    if not document:
        raise DgcnError(f"{path} is empty.")
    if isinstance(document, list):
        return [list_table(_numbered(document, f"{path} "), str(path), options)]
    if tables := coco.tables(document, path, options):
        return tables
    parts = list(_parts(document, "", path, options))
    if not parts or _is_one_record(document, max(part.fit for part in parts), options):
        return [list_table([(str(path), document)], str(path), options)]
    return with_splits(choose(parts, path, options), options)


def list_table(items: Sequence[tuple[str, Any]], origin: str, options: CaptionOptions) -> Table:
    """Of values that each follow their place in the file: objects, pairs or sentences."""
    values = [value for _, value in items]
    if not options.needs_images and all(isinstance(value, str | None) for value in values):
        return Table(Columns(None, (_VALUE,)), ((at, {_VALUE: text}) for at, text in items))
    if all(isinstance(value, list) and len(value) == 2 and is_photo(value[0]) for value in values):
        return Table(Columns(0, (1,)), ((at, dict(enumerate(pair))) for at, pair in items))
    for place, value in items:
        if not isinstance(value, dict):
            raise DgcnError(f"{place} must be an object with an image and a caption.")
    names = keys_of(values)
    if names and all(map(is_photo, names)):
        entries = [(at, key, value) for at, record in items for key, value in record.items()]
        return _mapping_table(entries, origin, options)
    return Table(find_columns(names, _for_results(names, options), origin), items)


def _for_results(names: Iterable[object], options: CaptionOptions) -> CaptionOptions:
    """A COCO results list means `image_id` and `caption`, whatever else it holds."""
    if options.purpose != "results" or not {"image_id", "caption"} <= set(names):
        return options
    image, caption = options.image_column or "image_id", options.caption_column or "caption"
    return dataclasses.replace(options, image_column=image, caption_column=caption)


def _numbered(values: Iterable[Any], origin: str) -> list[tuple[str, Any]]:
    return [(f"{origin}[{n}]", value) for n, value in enumerate(values)]


def _is_one_record(document: dict[str, Any], rival: int, options: CaptionOptions) -> bool:
    """`rival` is the best fit of its parts. A wrapper may have a `name` and a `description` too."""
    names = keys_of([document])
    if not fit(names, options) or _transposed(document, options):
        return False
    if not rival or any(is_photo(document[str(key)]) for key in clear_images(names, options)):
        return True
    key = str(caption_columns(names, options)[0][0])
    texts = document[key] if isinstance(document[key], list) else [document[key]]
    is_text = all(isinstance(text, str) for text in texts)
    return rival < 2 and is_text and not key.casefold().startswith(("description", "comment"))


def _parts(value: Any, name: str, path: Path, options: CaptionOptions) -> Iterator[Part]:
    """Every list and mapping that could be the records, named by the keys that lead to it."""
    origin = f"{path} {name}".rstrip()
    if isinstance(value, dict) and (rows := _transposed(value, options)):
        value = rows
    if isinstance(value, list) and value:
        if isinstance(value[0], dict):
            rating = fit(keys_of(item for item in value if isinstance(item, dict)), options)
        elif isinstance(value[0], str) and not options.needs_images:
            rating = int(not is_photo(value[0]))
        else:
            return
        table = functools.partial(list_table, _numbered(value, origin), origin, options)
        yield Part(name, rating, len(value), table)
    elif isinstance(value, dict) and (rating := _mapping_fit(value, options)):
        entries = [(f"{origin} [{key!r:.80}]", key, item) for key, item in value.items()]
        table = functools.partial(_mapping_table, entries, origin, options)
        yield Part(name, rating, len(value), table)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _parts(item, f"{name}.{key}" if name else key, path, options)


def _transposed(columns: dict[str, Any], options: CaptionOptions) -> list[dict[str, Any]]:
    """The rows of a table stored by column, as pandas and `datasets` write it."""
    kinds = {type(column) for column in columns.values()}
    if kinds not in ({list}, {dict}) or len(set(map(len, columns.values()))) > 1:
        return []
    if len(columns) < 2 or not fit(keys_of([columns]), options):
        return []
    first = next(iter(columns.values()))
    if kinds == {dict}:
        return [{name: column.get(row) for name, column in columns.items()} for row in first]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _mapping_fit(mapping: dict[str, Any], options: CaptionOptions) -> int:
    """Whether the keys are images and the values their captions, as `columns.fit` rates."""
    sample = dict(itertools.islice(mapping.items(), _SAMPLE))
    if 2 * sum(is_photo(key) or key.isdigit() for key in sample) > len(sample):
        return 2
    if not sample or all(map(split_in, sample)) or has_usual_name(keys_of([sample])):
        return 0
    for key, value in sample.items():
        item = value[0] if isinstance(value, list) and value else value
        if isinstance(item, dict) and not chat.is_chat(value):
            names = keys_of([item])
            if not caption_columns(names, options)[0]:
                return 0
            names_image = fit(names, options) == 2 or any(map(is_photo, item.values()))
            is_list = isinstance(value, list) and key not in map(str, item.values())
            if is_list and (names_image or len(sample) == 1 or split_in(key)):
                return 0
        elif is_photo(item) or not (item in (None, []) or isinstance(item, str | dict)):
            return 0
    return 1


def _mapping_table(
    entries: Sequence[tuple[str, str, Any]], origin: str, options: CaptionOptions
) -> Table:
    """Of entries that are a place in the file, a key, and captions or records."""
    records: list[Row] = []
    for place, key, value in entries:
        items = value if isinstance(value, list) else [value]
        if chat.is_chat(value) or not all(isinstance(item, dict) for item in items):
            rows = ((place, {_KEY: key, _VALUE: value}) for place, key, value in entries)
            return Table(Columns(_KEY, (_VALUE,)), rows)
        records += [(place, {**item, _KEY: key}) for item in items]
    names = {key: str(key) for _, cells in records for key in cells if key != _KEY}
    if not names:
        return Table(Columns(_KEY), records)
    # The key may be a row number or the file's own id for a record that names its photo.
    has_own = clear_images(names, options) and not is_photo(entries[0][1])
    image = None if has_own or options.image_column else _KEY
    return Table(find_columns(names, options, origin, image), records)
