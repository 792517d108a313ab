"""Paths as the API takes them: local, in a bucket or on the hub."""

import os
from collections.abc import Iterable

from dgcn_jax.errors import DgcnError

Location = str | os.PathLike[str]


def location(given: Location) -> str:
    if not isinstance(given, str | os.PathLike):
        raise DgcnError(f"Give a path, and not {given!r:.80}.")
    return os.fspath(given)


def locations(given: Location | Iterable[Location]) -> list[str]:
    try:
        return [os.fspath(x) for x in ([given] if isinstance(given, str | os.PathLike) else given)]
    except TypeError:
        raise DgcnError(f"Give a path or a list of paths, and not {given!r:.80}.") from None
