"""Users' paths, writes that appear whole or not at all, and the guards on what is stored."""

import contextlib
import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dgcn_jax.errors import DgcnError

_FORMULA = re.compile(r"\s*[=+\-@]")
Location = str | os.PathLike[str]


class Workdir(NamedTuple):
    path: Path
    """On local disk."""
    publish: Callable[[], None] = lambda: None
    """Brings a bucket up to date with `path`, if the user named one."""
    location: str = ""
    """As the user named it."""


def user_path(text: str | os.PathLike[str]) -> Path:
    """A shell leaves a tilde after an equals sign as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on an unknown user)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "dgcn_jax"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=indent) + "\n")


def read_json(path: Path) -> Any:
    """Reads a JSON file that this program wrote."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DgcnError(f"{path} is damaged: {error}.") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads the JSON file that heads a stored format, unless a later release wrote it."""
    stored = read_json(path)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise DgcnError(
            f"{path} has no format_version, so dgcn did not write it. Give another folder."
        )
    if version > newest:
        raise DgcnError(
            f"{path} has format version {version}, and this release reads up to {newest}. "
            "Upgrade dgcn_jax."
        )
    return dict(stored)


@contextlib.contextmanager
def locked(lock_file: Path, busy_message: str) -> Iterator[None]:
    """The system frees the lock if the process is killed."""
    import filelock  # Slow to import, and help should not wait.

    try:
        held = filelock.FileLock(lock_file, blocking=False).acquire()
    except filelock.Timeout:
        raise DgcnError(busy_message) from None
    with held:
        yield


def exclusive(folder: Path, header: str, option: str) -> contextlib.AbstractContextManager[None]:
    """Holds an output folder, which the user gave as `option`, for this process.

    It must be new, empty, or one that has our file `header`, so that nothing of the user's is
    overwritten.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / header).exists() and any(f.name[0] != "." for f in folder.iterdir()):
        raise DgcnError(f"{folder} holds other files. Give a new or empty folder as `{option}`.")
    return locked(
        folder / ".lock", f"Another run is using {folder}. Wait, or give another `{option}`."
    )


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A table in which a spreadsheet will take no text for a formula."""
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return table.getvalue()


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    write_text(path, csv_text(rows))


def location(given: Location) -> str:
    if not isinstance(given, str | os.PathLike):
        raise DgcnError(f"Give a path, and not {given!r:.80}.")
    return os.fspath(given)


def locations(given: Location | Iterable[Location]) -> list[str]:
    try:
        return [os.fspath(x) for x in ([given] if isinstance(given, str | os.PathLike) else given)]
    except TypeError:
        raise DgcnError(f"Give a path or a list of paths, and not {given!r:.80}.") from None
