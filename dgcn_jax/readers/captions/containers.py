"""Tells a caption file's container from its content, and reads the tables in it."""

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import Photos
from dgcn_jax.readers.captions import json_layouts
from dgcn_jax.readers.captions.column_names import CAPTION, named
from dgcn_jax.readers.captions.delimited import delimited_table, sentence_table
from dgcn_jax.readers.captions.fields import Fields, choose_fields, fit
from dgcn_jax.readers.captions.lines import line_parts
from dgcn_jax.readers.captions.mentions import mentions
from dgcn_jax.readers.captions.sidecars import sidecar_parts
from dgcn_jax.readers.captions.tables import CaptionOptions, Column, Mention, Table
from dgcn_jax.readers.captions.workbook import workbook_tables
from dgcn_jax.readers.names import split_in
from dgcn_jax.readers.user_json import parse_json
from dgcn_jax.readers.user_text import read_user_text
from dgcn_jax.records.origins import ORIGIN_FIELD
from dgcn_jax.records.record import MARK_FIELD
from dgcn_jax.values import Skipped

log = logging.getLogger(__name__)

# JSON below a comment or a Markdown fence is still taken for JSON, to be refused as such.
_JSON = re.compile(
    r"""\s*(?:(?:#|/[/*]|```).*\n\s*)*+(\{\s*(["'}/]|\w+\s*:|$)|\[\s*([\[\]{"/]|$))"""
)
# Within one JSON document, a comma would stand between the two objects.
_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")
_MARKUP = re.compile(r"\s*<(\?xml|\?xpacket|!doctype|html|x:xmpmeta|annotations)", re.IGNORECASE)


def read_file(
    path: Path,
    options: CaptionOptions,
    photos: Photos | None = None,
    read: dict[str, list[str]] | None = None,
) -> Iterator[Mention | Skipped]:
    """What a file, or a folder of sidecars, says about each image.

    `read` gains each table under the description of its columns. Without it, a guess is logged.
    """
    photos = photos or Photos()
    for part in _parts(path, options, photos):
        if not isinstance(part, Table):
            yield part
        elif part.rows:
            fields = choose_fields(part, options)
            if read is not None:
                read.setdefault(_described(part, fields), []).append(part.origin)
            elif not (options.caption_column or named([c[:1] for c in fields.captions], CAPTION)):
                log.info(f"Read {part.origin}: {_described(part, fields)}.")
            yield from mentions(part, fields, options)


def _parts(
    path: Path, options: CaptionOptions, photos: Photos
) -> Iterable[Table | Mention | Skipped]:
    if path.is_dir():
        return sidecar_parts(path, options, photos.files)
    magic = _first_bytes(path)
    if magic.startswith(b"PK\x03\x04"):
        sheets = _chosen(workbook_tables(path, options), path, options)
        # The name of a lone sheet is no split, even if it is "Test".
        return _with_splits(sheets, options) if sheets[1:] else sheets
    if magic == b"PAR1\x15":
        from dgcn_jax.readers.captions.parquet import parquet_table  # Arrow is slow to import.

        return [parquet_table(path, options, photos)]
    text = read_user_text(path, options.encoding, options.keyword("encoding"))
    if not text or text.isspace():
        raise DgcnError(f"{path} is empty.")
    if _MARKUP.match(text):
        raise DgcnError(f"{path} is XML or HTML. Export the {options.purpose} as CSV or JSON.")
    if _JSON.match(text) and not _JSON_LINES.match(text):
        document = parse_json(text, path)
        return json_layouts.coco_parts(document, path, options) or _with_splits(
            _chosen(json_layouts.document_tables(document, path, options), path, options), options
        )
    # Not splitlines, which also breaks at U+2028 and others that occur inside captions.
    lines = text.split("\n")
    if _JSON.match(text):
        filled = ((n, line) for n, line in enumerate(lines, 1) if line.strip())
        items = [(f"{path} line {n}", parse_json(line, path, n)) for n, line in filled]
        return [json_layouts.list_table(items, str(path), options)]
    if parts := line_parts(lines, path, options):
        return parts
    if table := delimited_table(lines, str(path), options):
        return [table]
    if not options.needs_images:
        is_table = bool({".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes})
        return [sentence_table(lines, str(path), options, is_table)]
    if options.purpose == "facts":
        raise DgcnError(
            f"There are no facts in {path}: it is no table with a header. "
            "Give it a header such as `image,people,place`."
        )
    raise DgcnError(
        f"{path} is in no caption format that dgcn reads: it is not JSON, its lines are not a "
        "name and a caption, and it has no header such as `image,caption`."
    )


def _first_bytes(path: Path) -> bytes:
    """Of a regular file only, since a pipe can be read just once."""
    with contextlib.suppress(OSError):  # Reading it as text reports the cause.
        if path.is_file():
            with path.open("rb") as file:
                return file.read(5)
    return b""


def _chosen(tables: list[Table], path: Path, options: CaptionOptions) -> list[Table]:
    """The tables named in `records`, else the one that fits best, else those named after splits."""
    if len(tables) == 1:
        return tables
    advice = f"Name those to read with `{options.keyword('records')}`."
    if wanted := [name.casefold() for name in options.records]:
        if given := [table for table in tables if table.name.casefold() in wanted]:
            return given
        raise DgcnError(f"{path} has no {options.records[0]!r}, only {_listed(tables)}.", advice)
    fits = {table: fit(table, options) for table in tables}
    best = max(tables, key=lambda table: (fits[table], len(table.rows)))
    chosen = [table for table in tables if fits[table] == fits[best]] if fits[best] else [best]
    if fits[best] and all(split_in(table.name) for table in chosen):
        chosen = [table for table in tables if fits[table] and split_in(table.name)]
    elif len(chosen) > 1:
        raise DgcnError(f"{path} could have its captions in {_listed(chosen)}.", advice)
    if others := [table for table in tables if table not in chosen]:
        log.info(f"Reading {_listed(chosen)} of {path}, and not {_listed(others)}.")
    return chosen


def _with_splits(tables: list[Table], options: CaptionOptions) -> list[Table]:
    for table in tables:
        table.split = None if options.split_column == "" else split_in(table.name)
    return tables


def _listed(tables: list[Table]) -> str:
    return ", ".join(f"{t.name!r:.60}" for t in tables[:10]) + " and more" * (len(tables) > 10)


def _described(table: Table, fields: Fields) -> str:
    used = [
        fields.image,
        *fields.captions,
        fields.split,
        fields.alias,
        *fields.facts,
        (MARK_FIELD,),
        (ORIGIN_FIELD,),
    ]
    roles: dict[str, Sequence[Column | None]] = {
        "images from": [fields.image],
        "captions from": fields.captions,
        "splits from": [fields.split],
        "other ids from": [fields.alias],
        "facts from": list(fields.facts),
        "not used:": [] if table.identify else [c for c in table.sample if c not in used],
    }
    names = {role: [repr(".".join(c)) for c in roles[role] if c] for role in roles}
    said = [f"{role} {', '.join(names[role])}" for role in roles if names[role]]
    return "; ".join(said)[:2000]
