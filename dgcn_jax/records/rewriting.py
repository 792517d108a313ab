"""Replaces a user's file whole, while other programs may be saving it too."""

import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from dgcn_jax.errors import DgcnError

_SCRATCH = ".dgcn-partial"
_BLOCK = 1 << 20


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """With our other processes. The lock is on the folder itself, so it leaves no file there."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def content_of(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _holds(path: Path, content: bytes) -> bool:
    if not path.exists():
        return not content
    with path.open("rb") as file:
        parts = (content[start : start + _BLOCK] for start in range(0, len(content), _BLOCK))
        return all(file.read(_BLOCK) == part for part in parts) and not file.read(1)


def swap(path: Path, old: bytes, new: bytes | Iterable[bytes]) -> bool:
    """Within `taking_turns`. False, with nothing changed, if the file no longer holds `old`.

    Its owner and its mode stay.
    """
    path = path.resolve()
    if path.exists() and not os.access(path, os.W_OK):
        raise DgcnError(f"{path} is read-only.")
    scratch = path.with_name(_SCRATCH)
    try:
        scratch.unlink(missing_ok=True)
        with scratch.open("xb") as file:
            if path.exists():
                _take_rights(scratch, path)
            file.writelines([new] if isinstance(new, bytes) else new)
            file.flush()
            os.fsync(file.fileno())
        if not _holds(path, old):
            return False
        scratch.replace(path)
        return True
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def _take_rights(new: Path, old: Path) -> None:
    """Only root may give a file away, and some shares have no modes."""
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(new, owner, group)
    with contextlib.suppress(OSError):
        shutil.copystat(old, new)


def rewrite(path: Path, change: Callable[[bytes], Iterable[str]]) -> None:
    """Replaces the file by the pieces that `change` makes of its content.

    An editor takes no turns, so if it saves meanwhile, the change is made again.
    """
    with taking_turns(path.resolve().parent):
        while True:
            old = content_of(path)
            if swap(path, old, (piece.encode(errors="backslashreplace") for piece in change(old))):
                return


def keep_original(path: Path) -> Path:
    """Within `taking_turns`. Copies it to `a.jpg_original`, as ExifTool does, or a free name."""
    content = path.read_bytes()
    for number in itertools.count(1):
        copy = path.with_name(f"{path.name}_original{number if number > 1 else ''}")
        if not os.path.lexists(copy):
            swap(copy, b"", content)
            _take_rights(copy, path)
        if copy.is_file() and copy.read_bytes() == content:
            break
    return copy
