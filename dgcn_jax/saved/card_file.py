"""A model's card as a file. It is the user's to edit, so no export writes over an edited one."""

import logging
import re
from pathlib import Path

from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import write_text

log = logging.getLogger(__name__)

CARD, NEW_CARD = "README.md", "README.new.md"
_LAST_LINE = re.compile(rb"<!-- dgcn [0-9a-f]+ -->\n\Z")


def _mark(text: bytes) -> bytes:
    return f"<!-- dgcn {digest(text)[:16]} -->\n".encode()


def is_edited(card: bytes) -> bool:
    text = _LAST_LINE.sub(b"", card)
    return card != text + _mark(text)


def write_card(folder: Path, text: str) -> None:
    """If the user's card was made of another text than this, this one goes beside it."""
    file, mark = folder / CARD, _mark(text.encode())
    if file.is_file() and is_edited(theirs := file.read_bytes()):
        if mark.strip() in theirs:
            return
        log.warning(f"Kept the edited {file}. This model's figures are in {NEW_CARD} beside it.")
        file = folder / NEW_CARD
    write_text(file, text + mark.decode())
