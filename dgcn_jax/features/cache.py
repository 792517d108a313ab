"""The one cache of features that lie outside a data set. Any of them can be computed again."""

import contextlib
import math
import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.checksums import sealed, unsealed
from dgcn_jax.storage.files import cache_folder

LIMIT_VARIABLE, DEFAULT_GIGABYTES = "DGCN_CACHE_GB", 10
_DISK_BLOCK = 4096


def key(feature: str, extractor_digest: str, input_digest: str) -> str:
    return f"{feature}/{extractor_digest[:16]}/{input_digest[:2]}/{input_digest[2:32]}"


def _folder() -> Path:
    return cache_folder() / "features"


def get(key: str) -> bytes | None:
    """None if it is missing or damaged."""
    file = _folder() / key
    try:
        content = file.read_bytes()
    except FileNotFoundError:
        return None
    with contextlib.suppress(OSError):
        os.utime(file)  # `trim` goes by the time of the last use.
    return unsealed(content)


def put(key: str, content: bytes) -> None:
    file = _folder() / key
    file.parent.mkdir(parents=True, exist_ok=True)
    scratch = file.with_suffix(f".{uuid.uuid4().hex}")  # Other processes may write the same.
    scratch.write_bytes(sealed(content))
    scratch.replace(file)


def _limit() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_GIGABYTES)
    with contextlib.suppress(ValueError):
        if (gigabytes := float(text)) >= 0:
            return gigabytes * 1e9
    raise DgcnError(f"{LIMIT_VARIABLE} is {text!r}, and must be a number of gigabytes.")


def trim(in_use: Iterable[str] = ()) -> None:
    """Deletes the least recently used until the rest fit the limit. The keys `in_use` stay."""
    folder, entries = _folder(), []
    for file in folder.glob("*/*/*/*"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be trimming too.
            status = file.stat()
            size = math.ceil(status.st_size / _DISK_BLOCK) * _DISK_BLOCK
            entries.append((status.st_mtime_ns, size, file))
    excess = sum(size for _, size, _ in entries) - _limit()
    spared = {folder / key for key in in_use}
    for _, size, file in sorted(entries):
        if excess > 0 and file not in spared:
            file.unlink(missing_ok=True)
            excess -= size
