"""How releases up to format 3 noted who wrote a caption, and which photo it was of."""

import re
from pathlib import Path
from typing import Any

from dgcn_jax.storage.digests import digest

_MARK = re.compile(r"\s*dgcn-\w{8}-(\w{8})-(\w{8})-\w{8}\s*")


def origin_in(mark: str) -> tuple[str, str] | None:
    """The digests of the photo's absolute folder, and of its `file_digest`."""
    found = _MARK.fullmatch(mark)
    return (found[2], found[1]) if found else None


def file_digest(photo: Path) -> str:
    """It covers the metadata too, so a photo that no longer fits it may well be the same."""
    try:
        return digest(photo)[:8]
    except OSError:  # Captioning it gives the cause.
        return ""


def ledger_line(line: Any) -> Any:
    """In today's form."""
    if not isinstance(line, list):
        return line
    file, photo, mark = line
    return {"file": file, "photo": photo, "mark": mark, "origin": mark}
