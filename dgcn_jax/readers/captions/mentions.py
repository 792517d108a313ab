"""What each record of a table says about images, once its columns are chosen."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jinja2.filters import do_striptags

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.column_names import plain
from dgcn_jax.readers.captions.facts import by_header, check_date, facts_in
from dgcn_jax.readers.captions.fields import Fields
from dgcn_jax.readers.captions.tables import (
    MAX_CELL_CHARACTERS,
    CaptionOptions,
    Column,
    Mention,
    Row,
    Table,
    cell_text,
    is_blank,
)
from dgcn_jax.readers.names import photo_paths, split_named, whole_number
from dgcn_jax.records.origins import find_origin
from dgcn_jax.records.record import NO_MARK, find_mark
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts, Skipped

MAX_RECORD_PHOTOS = 100
# Spreadsheets write TRUE in the user's language.
_YES = {"true", "1", "1.0", "yes", "y", "t", "x", "wahr", "vrai", "verdadero", "vero", "waar"}
_MARK = re.compile(r"(?:is|was)?(?:pre)?(rejected|canned|cancelled)")
_STATUS = re.compile(r"(review|caption)?status")


class _Written(NamedTuple):
    text: Any
    mark: str = ""
    """Why it is left out, if it is."""


def mentions(table: Table, fields: Fields, options: CaptionOptions) -> Iterator[Mention | Skipped]:
    for origin, record in _records(table, fields):
        written = _captions((origin, record), fields, options) if fields.captions else []
        facts = _facts((origin, record), table, fields, options)
        if table.identify:
            images = [table.identify((origin, record))]
        elif not (images := _images((origin, record), fields, options, table.split)):
            text = " ".join(one.text for one in written)
            yield Skipped("row without an image name", origin, text[:80])
            continue
        ours = NO_MARK if options.purpose == "results" else find_mark(record.values())
        known_as = find_origin(record.values())
        is_paired = _is_paired(len(images), len(written), origin, options)
        for n, image in enumerate(images):
            own = written[n : n + 1] if is_paired else written
            for one in own:
                if one.mark:
                    yield Skipped(f"caption marked as {one.mark}", str(image.id), origin)
            texts = tuple(one.text for one in own if not one.mark)
            checked = tuple(text for text in texts if not ours.fits(text))
            unchecked = bool(texts) and not checked
            image = dataclasses.replace(
                image, captions=checked or texts, unchecked=unchecked, facts=facts
            )
            yield Mention(origin, image, known_as)


def names_in(record: dict[str, Any], column: Column | None, origin: str) -> list[str]:
    """The photos or ids in a cell."""
    names = []
    for value in _filled(record, column):
        if (number := whole_number(value)) is not None:
            value = number
        if type(value) not in (str, int):
            raise DgcnError(f"{origin}: an image must be a file name or an id, not {value!r:.80}.")
        names += photo_paths(str(value))
    return list(dict.fromkeys(names))


def _filled(record: dict[str, Any], column: Column | None) -> list[Any]:
    return (
        [one.text for one in _written(record, column) if not is_blank(one.text)] if column else []
    )


def _facts(row: Row, table: Table, fields: Fields, options: CaptionOptions) -> Facts:
    """A table of facts also gives every other cell, for templates."""
    origin, record = row

    def cells(columns: Iterable[Column]) -> dict[Column, list[str]]:
        return {
            column: [_text(cell_text(value), fields).strip() for value in _filled(record, column)]
            for column in columns
        }

    facts = facts_in(cells(fields.facts), fields.facts, origin) if fields.facts else NO_FACTS
    if options.purpose != "facts":
        return facts
    check_date(facts.date, origin)
    others = cells(column for column in table.sample if column != fields.image)
    return dataclasses.replace(facts, columns=by_header(others, origin))


def _text(cell: str, fields: Fields) -> str:
    """A longer cell is left for the limits to refuse, as stripping tags takes quadratic time."""
    return do_striptags(cell) if fields.is_html and len(cell) <= MAX_CELL_CHARACTERS else cell


def _records(table: Table, fields: Fields) -> Iterator[Row]:
    """Where a photo and its caption lie in the same list, each item of that list is a record."""
    key = fields.image[0] if fields.image else ""
    is_shared = any(column[0] == key for column in fields.captions)
    for origin, record in table.rows:
        if is_shared and isinstance(record.get(key), list):
            yield from ((origin, {**record, key: item}) for item in record[key])
        else:
            yield origin, record


def _images(
    row: Row, fields: Fields, options: CaptionOptions, default_split: str | None
) -> list[CaptionedImage]:
    origin, record = row
    said = _filled(record, fields.split)
    ignoring = ', or ignore the column with `split_column=""`'
    split = split_named(said[0], origin, ignoring) if said else default_split
    names = names_in(record, fields.image, origin)
    if not names and not options.needs_images:
        return [CaptionedImage(origin, (), split=split)]
    if len(names) > MAX_RECORD_PHOTOS:
        raise DgcnError(f"{origin} has more than {MAX_RECORD_PHOTOS} photos. Give it in parts.")
    if len(names) > 1:
        return [CaptionedImage(name, (), name, split, groups=(origin,)) for name in names]
    aliases = tuple(names_in(record, fields.alias, origin))
    return [CaptionedImage(name, (), name, split, aliases=aliases) for name in names]


def _captions(row: Row, fields: Fields, options: CaptionOptions) -> list[_Written]:
    origin, record = row
    is_result = options.purpose == "results"
    columns = [_written(record, column) for column in fields.captions]
    # With a column for each caption, an image that has fewer leaves the others blank.
    filled = [one for cell in columns if not all(is_blank(c.text) for c in cell) for one in cell]
    missing = [] if fields.captions[0][0] in record else [_Written("")]
    captions = []
    for text, mark in filled or columns[0] or missing:
        if not isinstance(text, str) and (is_result or not is_blank(text)):
            name = ".".join(fields.captions[0])
            raise DgcnError(f"{origin}: `{name}` must be text in quotes, not {text!r:.80}.")
        text = "" if is_blank(text) else _text(text, fields)
        captions.append(_Written(text, "" if is_result else mark))
    return captions


def _written(value: Any, column: Column) -> list[_Written]:
    """An object's mark holds for all the captions inside it, or is a list like theirs."""
    if isinstance(value, list):
        return [one for item in value for one in _written(item, column)]
    if not (isinstance(value, dict) and column):
        return [_Written(value)]
    captions = _written(value.get(column[0], []), column[1:])
    for key in _mark_keys(tuple(value)):
        is_each = isinstance(value[key], list) and len(value[key]) == len(captions)
        for n, (text, mark) in enumerate(captions):
            said = str(value[key][n] if is_each else value[key]).strip().casefold()
            # Either `is_rejected: true` or `status: rejected`.
            if found := _MARK.fullmatch(plain(key) if said in _YES else said):
                captions[n] = _Written(text, mark or found[1])
    return captions


@functools.lru_cache(64)
def _mark_keys(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if _MARK.fullmatch(plain(key)) or _STATUS.fullmatch(plain(key))]


def _is_paired(photos: int, captions: int, origin: str, options: CaptionOptions) -> bool:
    if photos == 1 or not options.needs_images:
        return False
    if photos == captions and not options.photo_lists:
        raise DgcnError(
            f"{origin} has {photos} photos and {photos} captions. Give `photo_lists=paired` if "
            "each photo has its own, or `photo_lists=shared` if all are of every photo."
        )
    if photos != captions and options.photo_lists == "paired":
        raise DgcnError(f"{origin} has {photos} photos and {captions} captions, which do not pair.")
    return options.photo_lists == "paired"
