"""A table under review: the output of `caption` or `audit`, or a person's own."""

import codecs
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.tables import CaptionOptions
from dgcn_jax.readers.user_text import read_user_text
from dgcn_jax.records.history import ABSENT, Held, Slot
from dgcn_jax.records.origins import ORIGIN_FIELD, Claim, Photo, Places, stored_name
from dgcn_jax.records.record import MARK_FIELD, TO_REVIEW, Mark
from dgcn_jax.records.result_layouts import Layout, NotOurs, Row, layout_of
from dgcn_jax.records.rewriting import swap, taking_turns
from dgcn_jax.review.entries import Edit, Entry, Overtaken, Remember, Standing
from dgcn_jax.review.plain_tables import PlainTable, plain_table


class CaptionFile:
    """`Captions`. It is parsed again only when another program has changed it."""

    def __init__(self, path: Path, options: CaptionOptions) -> None:
        self.path, self._options, self._places = path, options, Places(path.parent)
        self._content: bytes | None = None
        self._spare: dict[str, Entry] = {}
        """For the photos with no row."""
        self.read()

    @property
    def takes_drafts(self) -> bool:
        return any(row.claim.origin for row in self._rows)

    def offer(self, photos: Mapping[str, Path]) -> None:
        taken, spare = {entry.name for entry in self._places_of}, {}
        for key, path in photos.items():
            name = stored_name(self._places.name(photo := Photo(key, path, key), taken))
            spare[name] = self._absent(name, photo)
        if spare.keys() != self._spare.keys():
            self._spare = spare
            self._list()

    def _absent(self, name: str, photo: Photo | None) -> Entry:
        slot = Slot(self._real, name, "", ABSENT)
        return Entry(Claim(name, None), slot, "", Standing.MISSING, photo=photo)

    def read(self) -> list[Entry]:
        if (content := self.path.read_bytes()) != self._content:
            self._content, self._real = None, self.path.resolve()
            self._take(self._parse(content))
            self._content = content
        return self._entries

    def _parse(self, content: bytes) -> list[Row]:
        if not content.strip():
            raise DgcnError(f"There are no captions in {self.path}.")
        self._layout: Layout | PlainTable
        if layout := layout_of(self.path):
            try:
                rows = layout.read(content.decode("utf-8-sig", "replace"))
                content.decode()
                self._layout, self._encoding, self.has_marks = layout, "utf-8", True
                return rows
            except NotOurs:
                pass
            except (ValueError, TypeError, RecursionError) as error:
                cause = "it is not saved as UTF-8" if isinstance(error, UnicodeError) else error
                raise DgcnError(f"Cannot read {self.path}: {cause}.") from None
        self._layout, self.has_marks = plain_table(self.path, self._options), False
        read_user_text(self.path, self._options.encoding)  # For its messages.
        self._encoding = codecs.lookup(self._options.encoding).name
        if self._encoding.startswith("utf-8"):
            self._encoding = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"
        return self._layout.read(content.decode(self._encoding))

    def _take(self, rows: list[Row]) -> None:
        self._rows = rows
        self._places_of = {self._entry(x): n for n, x in enumerate(rows) if x.claim.name.strip()}
        self._list()

    def _list(self) -> None:
        names = {entry.name for entry in self._places_of} if self._spare else ()
        spare = (entry for name, entry in self._spare.items() if name not in names)
        self._entries = [*self._places_of, *spare]

    def _entry(self, row: Row) -> Entry:
        if not row.caption.strip():
            stored = Standing.DROPPED if self.has_marks else Standing.MISSING
        elif not self.has_marks or row.is_flagged or row.mark.fits(row.caption):
            stored = Standing.UNCHECKED
        else:
            stored = Standing.CHECKED
        return Entry(row.claim, row.slot(self._real), row.caption, stored, _number(row.score))

    def suggestions(self, entry: Entry) -> tuple[list[str], list[str]]:
        if entry not in self._places_of:
            return [], []
        fields = self._layout.fields(self._rows[self._places_of[entry]])
        others = _texts(fields.get("alternatives")) + _texts(fields.get("suggestion"))
        doubtful = _texts(fields.get("doubtful")) if entry.slot.held.is_ours else []
        return others, " ".join(doubtful).split()

    def checked(self, entry: Entry, caption: str) -> Held:
        return Held(caption, "")

    def reworded(self, entry: Entry, caption: str) -> Held:
        row = self._rows[self._places_of[entry]]
        if row.mark.fits(row.caption):
            return Held(caption, str(Mark.of(caption, row.mark.recipe)))
        return Held(caption, TO_REVIEW * row.is_flagged)

    def unchecked(self, entry: Entry) -> Held:
        return Held(entry.caption, TO_REVIEW)

    def write(self, edits: Sequence[Edit], remember: Remember) -> None:
        rows, places = self._rows.copy(), {}
        for edit in edits:
            if (place := self._places_of.get(edit.entry)) is None:
                place = len(rows)
                rows[-1:] = [_ended(row) for row in rows[-1:]]
                rows.append(self._row(edit, None))
            elif edit.held != ABSENT:
                rows[place] = self._row(edit, rows[place])
            places[edit.entry] = place
        gone = {places[edit.entry]: edit for edit in edits if edit.held == ABSENT}
        kept = [row for place, row in enumerate(rows) if place not in gone] if gone else rows
        content, now = self._encoded(kept), {x: self._entry(rows[n]) for x, n in places.items()}
        assert self._content is not None
        with taking_turns(self._real.parent):
            remember([(new.slot, entry.slot.held) for entry, new in now.items()])
            if content != self._content and not swap(self.path, self._content, content):
                raise Overtaken
        self._content, self._rows = content, kept
        self._places_of.update(places)
        for entry, new in now.items():
            entry.take(new)
            self._spare.pop(entry.name, None)
        if gone:
            for entry, _, photo in gone.values():
                self._spare[entry.name] = self._absent(entry.name, photo)
            self._take(kept)

    def _row(self, edit: Edit, old: Row | None) -> Row:
        """A caption that stays is not written again, so its cell stays as it is spelt."""
        entry, (text, mark), photo = edit
        fields = {} if old else {self._layout.id_key: entry.name}
        if not old or text != old.caption:
            fields["caption"] = text
        fields[MARK_FIELD] = mark
        if photo and self.has_marks and (not old or photo.has_changed(old.claim.origin)):
            fields[ORIGIN_FIELD] = str(self._places.origin(photo))
        return self._layout.row(fields, old)

    def _encoded(self, rows: Sequence[Row]) -> bytes:
        text = self._layout.text([row.raw for row in rows])
        try:
            return text.encode(self._encoding, "backslashreplace" if self.has_marks else "strict")
        except UnicodeEncodeError as error:
            raise DgcnError(
                f"{self.path.name} is in {self._encoding}, which has no {text[error.start]!r}."
            ) from None


def _ended(row: Row) -> Row:
    return row if row.raw.endswith(("\n", "\r")) else row._replace(raw=row.raw + "\n")


def _texts(field: Any) -> list[str]:
    texts = (str(item).strip() for item in (field if isinstance(field, list) else [field]) if item)
    return list(filter(None, texts))


def _number(score: str) -> float:
    """Infinite if it is none. A spreadsheet may have saved it with a decimal comma."""
    try:
        number = float(score.replace(",", "."))
    except ValueError:
        return math.inf
    return number if math.isfinite(number) else math.inf
