"""The way out to a terminal: users' text as text, and messages above any progress bar."""

import logging
import re
import sys
from collections.abc import Callable
from typing import Any, TextIO

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
"""What a terminal would obey, or let reorder a line. Tab and line feed are ours to use."""


def inert(text: str) -> str:
    """In the escapes of JSON, so that printed JSON keeps its meaning."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_field(value: object) -> str:
    """A name or a caption that cannot split its line, or its record."""
    return inert(str(value)).replace("\t", "\\t").replace("\n", "\\n")


class InertOutput:
    """Stands in for standard output."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(inert(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _AboveProgress(logging.Handler):
    def __init__(self, spell: Callable[[str], str]) -> None:
        super().__init__()
        self._spell = spell

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + one_field(self._spell(record.getMessage())), file=sys.stderr)


def show_messages(spell: Callable[[str], str] = str) -> None:
    """A handler or a level that the caller gave the `dgcn_jax` logger stays as it is."""
    log = logging.getLogger("dgcn_jax")
    others = [handler for handler in log.handlers if not isinstance(handler, _AboveProgress)]
    if not others or others != log.handlers:
        log.handlers, log.propagate = [_AboveProgress(spell), *others], False
    log.setLevel(log.level or logging.INFO)
