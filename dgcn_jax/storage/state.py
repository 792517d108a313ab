"""The databases that stay with a user on one machine, and never travel with their files."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "dgcn_jax"


class Database:
    """Any thread may call it, and other processes may have it open."""

    def __init__(self, path: Path | None, schema: str) -> None:
        """With no `path`, it lasts as long as the process."""
        self._path, self._lock = path, threading.Lock()
        with self._explained():
            if path:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(path or ":memory:", 60, check_same_thread=False)
            self._connection.executescript(schema)

    def select(self, query: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            return self._connection.execute(query, values).fetchall()

    def change(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """For all of the `rows`, or for none."""
        with self._lock, self._explained(), self._connection:
            self._connection.executemany(statement, rows)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise DgcnError(
                f"Cannot use {self._path}: {error}. Move it away, or set XDG_STATE_HOME to a "
                "folder that you can write to."
            ) from None
