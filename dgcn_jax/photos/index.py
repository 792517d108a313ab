"""What was read from each file, so that it is not read again until it changes.

It also tells where a picture has been seen, and so a photo that was moved from one that was copied.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.state import Database, state_folder

Kind = Literal["picture", "tags"]
_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS files (
    kind TEXT, folder BLOB, name BLOB, stamp TEXT, value TEXT,
    PRIMARY KEY (folder, name, kind)
);
CREATE INDEX IF NOT EXISTS by_picture ON files (value) WHERE kind = 'picture';
CREATE TABLE IF NOT EXISTS drafts (
    text TEXT, picture TEXT, recipe TEXT, PRIMARY KEY (text, picture)
);
"""
_MOST_PLACES = 100


@functools.cache
def _open(folder: Path) -> Database:
    try:
        return Database(folder / "photos-1.sqlite", _SCHEMA)
    except DgcnError:  # As with a home that is read-only. All of it can be read again.
        return Database(None, _SCHEMA)


def _index() -> Database:
    return _open(state_folder())


def remembered(kind: Kind, path: Path, read: Callable[[], str], stamp: str = "") -> str:
    """What `read` gave when the file last had this `stamp`: by default, its size and times."""
    status = path.stat()
    stamp = stamp or f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    key = kind, *os.path.split(os.fsencode(os.path.abspath(path)))  # noqa: PTH100 (it keeps "..")
    query = "SELECT value FROM files WHERE kind = ? AND folder = ? AND name = ? AND stamp = ?"
    if known := _index().select(query, *key, stamp):
        return str(known[0][0])
    row = *key, stamp, (value := read())
    _index().change("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", [row])
    return value


def places_of(digest: str) -> list[Path]:
    """Where the picture with this digest has lain."""
    query = (
        "SELECT folder, name FROM files WHERE kind = 'picture' AND value BETWEEN ? AND ? LIMIT ?"
    )
    rows = _index().select(query, digest, f"{digest}~", _MOST_PLACES)
    return [Path(os.fsdecode(folder), os.fsdecode(name)) for folder, name in rows]


def note_draft(text: str, picture: str, recipe: str) -> None:
    """All three are digests. A text sidecar that leaves its ledger behind is known by them."""
    _index().change("INSERT OR REPLACE INTO drafts VALUES (?, ?, ?)", [(text, picture, recipe)])


def recipe_of(text: str, picture: Callable[[], str]) -> str:
    """Of the draft with these digests, if there was one. Most texts need no look at the picture."""
    query = "SELECT recipe FROM drafts WHERE text = ?"
    if not _index().select(f"{query} LIMIT 1", text):
        return ""
    return next(
        (row[0] for row in _index().select(f"{query} AND picture = ?", text, picture())), ""
    )
