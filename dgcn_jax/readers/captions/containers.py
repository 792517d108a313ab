"""Tells a caption file's container from its content, and reads the records in it."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.delimited import delimited_table
from dgcn_jax.readers.captions.grid import HEAD_ROWS
from dgcn_jax.readers.captions.json_layouts import document_tables, list_table
from dgcn_jax.readers.captions.lines import line_table
from dgcn_jax.readers.captions.mentions import Mention, Table, mentions
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.captions.sidecars import sidecar_table
from dgcn_jax.readers.captions.workbook import workbook_tables
from dgcn_jax.readers.folders import Photos
from dgcn_jax.readers.user_json import parse_json
from dgcn_jax.readers.user_text import read_user_text
from dgcn_jax.records import Skipped

_HEAD_COLUMNS = 4096
# JSON below a comment or a Markdown fence is still taken for JSON, to be refused as such.
_JSON = re.compile(
    r"""\s*(?:(?:#|/[/*]|```).*\n\s*)*+(\{\s*(["'}/]|\w+\s*:|$)|\[\s*([\[\]{"/]|$))"""
)
# Within one JSON document, a comma would stand between the two objects.
_JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")


def read_file(
    path: Path, options: CaptionOptions, photos: Photos | None = None
) -> Iterator[Mention | Skipped]:
    """What a file, or a folder of sidecars, says about each image."""
    for table in _tables(path, options, photos or Photos()):
        yield from mentions(table, options)


def _tables(path: Path, options: CaptionOptions, photos: Photos) -> Iterable[Table]:
    if path.is_dir():
        return [sidecar_table(path, options, photos.files)]
    magic = _first_bytes(path)
    if magic.startswith(b"PK\x03\x04"):
        return workbook_tables(path, options)
    if magic == b"PAR1\x15":
        from dgcn_jax.readers.captions.parquet import parquet_table  # Arrow is slow to import.

        return [parquet_table(path, options, photos)]
    text = read_user_text(path, options.encoding, options.flag("encoding"))
    if not text or text.isspace():
        raise DgcnError(f"{path} is empty.")
    if _JSON.match(text) and not _JSON_LINES.match(text):
        return document_tables(parse_json(text, path), path, options)
    # Not splitlines, which also breaks at U+2028 and others that occur inside captions.
    lines = text.split("\n")
    if _JSON.match(text):
        filled = ((n, line) for n, line in enumerate(lines, 1) if line.strip())
        items = [(f"{path} line {n}", parse_json(line, path, n)) for n, line in filled]
        return [list_table(items, str(path), options)]
    head = [line[:_HEAD_COLUMNS] for line in lines[:HEAD_ROWS]]
    return [line_table(lines, head, path, options) or delimited_table(lines, head, path, options)]


def _first_bytes(path: Path) -> bytes:
    """Of a regular file only, since a pipe can be read just once."""
    with contextlib.suppress(OSError):  # Reading it as text reports the cause.
        if path.is_file():
            with path.open("rb") as file:
                return file.read(5)
    return b""
