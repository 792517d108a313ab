"""The output of `caption` or `audit` under review. Each decision is in it at once."""

import math
import threading
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.merging import MAX_CAPTION_CHARACTERS
from dgcn_jax.records import history
from dgcn_jax.records.origins import ORIGIN_FIELD, Claim, Origin, stored_name
from dgcn_jax.records.record import MARK_FIELD, Status
from dgcn_jax.records.result_layouts import Row, layout_of
from dgcn_jax.records.rewriting import rewrite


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

    def __init__(self, message: str, now: Entry | None) -> None:
        super().__init__(message)
        self.now = now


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
        self._queue: list[Row] = []
        self._unchecked: list[bool] | None = None
        """Of the queue's rows. None once the file has changed."""
        self.images: dict[str, Claim] = {}
        """Those of the entries that were given out."""
        if not self.queue():
            raise DgcnError(f"There are no captions in {path}.")

    def queue(self) -> list[bool]:
        """Lines the rows up, the most doubtful first, and gives whether each is unchecked."""
        with self._lock:
            self._follow(self._path.read_bytes())
            if self._unchecked is None:
                self._queue = sorted(
                    (row for row in self._rows if row.claim.name.strip()), key=_score
                )
                self._unchecked = list(map(_is_unchecked, self._queue))
            return self._unchecked

    def claims(self) -> list[Claim]:
        return list(dict.fromkeys(row.claim for row in self._queue))

    def entry(self, place: int) -> Entry:
        """A row keeps its place until the next `queue`, whatever is added to the file."""
        with self._lock:
            if not 0 <= place < len(self._queue):
                raise DgcnError(f"{self._path.name} has changed. Load this page again.")
            return self._entry(self._queue[place])

    def decide(self, image: str, shown: str, caption: str, origin: Origin | None = None) -> Entry:
        """Saves `caption` as checked, in the row of `image` that says `shown`. "" drops it.

        `origin` is that of the photo on the screen, if it has changed since the row was made.
        """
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
            fields = {"caption": caption, MARK_FIELD: ""} | (
                {ORIGIN_FIELD: str(origin)} if origin else {}
            )
            before, rows[place] = rows[place].held, self._layout.row(fields, rows[place])
            history.remember(history.new_decision(), [(rows[place].slot(self._path), before)])
            return self._layout.text([row.raw for row in rows])

        with self._lock:
            self._content = rewrite(self._path, decided)
            self._rows, self._unchecked = rows, None
            return self._entry(rows[place])

    def _place(self, image: str, shown: str) -> int:
        """By what the row says, since a spreadsheet may have sorted the file."""
        name = stored_name(image)
        own = {n: self._entry(row) for n, row in enumerate(self._rows) if row.claim.name == name}
        if not (same := [n for n in own if (own[n].image, own[n].caption) == (image, shown)]):
            known = {row.caption for row in self._queue if row.claim.name == name}
            now = next((own[n] for n in own if self._rows[n].caption not in known), None)
            raise Outdated(f"Another program has changed this row of {self._path.name}.", now)
        return max(same, key=lambda n: own[n].unchecked)

    def _follow(self, content: bytes) -> None:
        if content == self._content:
            return
        self._content = self._unchecked = None
        try:
            self._rows = self._layout.read(content.decode("utf-8-sig"))
        except (ValueError, TypeError, RecursionError) as error:
            cause = "it is not saved as UTF-8" if isinstance(error, UnicodeError) else error
            raise DgcnError(f"Cannot review {self._path}: {cause}.") from None
        self._content = content

    def _entry(self, row: Row) -> Entry:
        record, score = self._layout.fields(row), _score(row)
        image, others = str(record[self._layout.id_key]), record.get("alternatives")
        offered = [*(others if isinstance(others, list) else ()), record.get("suggestion")]
        self.images[image] = row.claim
        return Entry(
            image,
            str(record["caption"] or ""),
            _is_unchecked(row),
            score if score < math.inf else None,
            list(dict.fromkeys(str(text).strip() for text in offered if text)),
        )


def _is_unchecked(row: Row) -> bool:
    return row.is_flagged or row.record.status is Status.DRAFT


def _score(row: Row) -> float:
    """Infinite if it has none. A spreadsheet may have saved it with a decimal comma."""
    try:
        number = float(row.score.replace(",", "."))
    except ValueError:
        return math.inf
    return number if math.isfinite(number) else math.inf
