"""The output of `caption` or `audit` under review. The file is the only record of decisions."""

import math
import threading
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.captioning.result_files import rewrite
from dgcn_jax.captioning.result_layouts import Row, layout_of, row_name
from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.authorship import MARK_FIELD, TO_REVIEW
from dgcn_jax.readers.captions.merging import MAX_CAPTION_CHARACTERS

_OFFERED = ("alternative_", "suggestion")


class Entry(NamedTuple):
    """A row as the page shows it."""

    image: str
    caption: str
    unchecked: bool
    score: float | None
    """A model's confidence or an audit's score. Low is doubtful."""
    alternatives: list[str]


class Outdated(DgcnError):
    """The row that a decision is about is no longer in the file."""


class CaptionFile:
    """Follows what other programs do to the file. Any thread may call it."""

    def __init__(self, path: Path) -> None:
        if not (layout := layout_of(path)):
            raise DgcnError(f"{path} is not the .csv, .jsonl or .json of `caption` or `audit`.")
        if not path.is_file():
            raise DgcnError(f"There is no file {path}.")
        self._path, self._layout, self._lock = path, layout, threading.Lock()
        self._content: bytes | None = None
        """What `_rows` were read from. Parsing takes far longer than comparing."""
        self._rows: list[Row] = []
        self._entries: list[Entry] | None = None
        self.images: frozenset[str] = frozenset()
        """Those of the last `entries`."""
        if not self.entries():
            raise DgcnError(f"There are no captions in {path}.")

    def entries(self) -> list[Entry]:
        """The most doubtful first, checked or not."""
        with self._lock:
            self._follow(self._path.read_bytes())
            if self._entries is None:
                named = [self._entry(row) for row in self._rows if row.name.strip()]
                self._entries = sorted(named, key=lambda e: (e.score is None, e.score))
                self.images = frozenset(entry.image for entry in named)
            return self._entries

    def decide(self, image: str, shown: str, caption: str) -> Entry:
        """Saves `caption` as checked, in the row of `image` that says `shown`. "" drops it."""
        if caption != shown:
            caption = " ".join(caption.replace("\0", " ").split())
            if len(caption) > MAX_CAPTION_CHARACTERS:
                raise DgcnError(f"A caption may have {MAX_CAPTION_CHARACTERS:,} characters.")
        rows: list[Row] = []
        place = 0

        def decided(content: bytes) -> str:
            nonlocal rows, place
            self._follow(content)
            rows, place = self._rows.copy(), self._place(image, shown)
            rows[place] = self._layout.reviewed(rows[place], caption)
            return self._layout.text([row.raw for row in rows])

        with self._lock:
            self._content = rewrite(self._path, decided)
            self._rows, self._entries = rows, None
            return self._entry(rows[place])

    def _place(self, image: str, shown: str) -> int:
        """By what the row says, since a spreadsheet may have sorted the file."""
        name = row_name(image)
        own = {n: self._entry(row) for n, row in enumerate(self._rows) if row.name == name}
        if not (same := [n for n in own if (own[n].image, own[n].caption) == (image, shown)]):
            raise Outdated(f"Another program has changed this row of {self._path.name}.")
        return max(same, key=lambda n: own[n].unchecked)

    def _follow(self, content: bytes) -> None:
        if content == self._content:
            return
        self._content = self._entries = None
        try:
            self._rows = self._layout.read(content.decode("utf-8-sig"))
        except (ValueError, TypeError, RecursionError) as error:
            cause = "it is not saved as UTF-8" if isinstance(error, UnicodeError) else error
            raise DgcnError(f"Cannot review {self._path}: {cause}.") from None
        self._content = content

    def _entry(self, row: Row) -> Entry:
        fields, plain = row.fields, self._layout.plain
        listed = fields.get("alternatives")
        if not isinstance(listed, list):
            listed = [fields[name] for name in fields if name.startswith(_OFFERED)]
        return Entry(
            plain(fields[self._layout.id_key]),
            plain(fields.get("caption")),
            row.is_ours or plain(fields.get(MARK_FIELD)).strip().lower() == TO_REVIEW,
            _number(fields.get("confidence", fields.get("score"))),
            [plain(text) for text in listed if text],
        )


def _number(cell: object) -> float | None:
    """A spreadsheet may have saved it with a decimal comma."""
    try:
        number = float(str(cell).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
