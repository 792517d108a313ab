"""A review: the captions as their files hold them now, and the decisions that change them."""

import collections
import contextlib
import functools
import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.merging import MAX_CAPTION_CHARACTERS
from dgcn_jax.records import history
from dgcn_jax.records.history import ABSENT, Change, Trail
from dgcn_jax.records.origins import Claim, Photo
from dgcn_jax.review import views
from dgcn_jax.review.album import Album
from dgcn_jax.review.entries import Captions, Edit, Entry, Outdated, Standing
from dgcn_jax.review.undo import undo_last
from dgcn_jax.review.views import View
from dgcn_jax.storage.digests import digest

FEW = 2000
"""With more rows than this, the page does not wait until the photos are listed."""
SCANNING_SHARE = 0.03
"""Of the time is spent on looking for new photos."""


class Review:
    """Any thread may call it, within `current`."""

    def __init__(self, captions: Captions, album: Album) -> None:
        """Raises DgcnError if no caption is of a photo of the album."""
        self.captions, self.album = captions, album
        self.version = 0
        """It grows with each change that the page could show."""
        self.typed = history.typed_in(captions.path)
        self._lock, self._is_stale = threading.Lock(), threading.Event()
        self.entries, self._history = captions.read(), history.version()
        self._recall()
        some = self._claims[:: len(self._claims) // 20 + 1]
        if len(self._claims) <= FEW or not any(map(album.named, some)):
            album.scan()
            self._check_photos(some)
            self._offer_photos()
            self._reload()

    def _check_photos(self, some: Sequence[Claim]) -> None:
        if not some or any(map(self.album.named, some)):
            return
        for claim in self._claims:
            with contextlib.suppress(DgcnError):
                if self.album.photo(claim, self._claims).key:
                    return
        raise DgcnError(
            f"No caption is of a photo in {self.album.folder}. One is of {some[0].name!r:.80}, and "
            f"a photo is named {next(iter(self.album.files))!r}. Give the right folder as `images`."
        )

    def _offer_photos(self) -> None:
        with self.current():
            claims = self._claims
            views.prepare_search(self.entries)
        photos = self.album.unclaimed(claims)
        with self.current():
            if claims is self._claims:
                self.captions.offer(photos)
            else:
                self._is_stale.set()

    def watch(self) -> None:
        """Keeps the list of photos up to date, for ever. The first picture is served first."""
        time.sleep(1)
        due = self._scan()
        while True:
            began = time.monotonic()
            self._is_stale.clear()
            with contextlib.suppress(DgcnError, OSError):  # The page says why, or it has passed.
                due = self._scan() if began > due else due
                self._offer_photos()
            time.sleep(1 + time.monotonic() - began)
            self._is_stale.wait(max(due - time.monotonic(), 0))

    def _scan(self) -> float:
        """Returns when the next is due."""
        began = time.monotonic()
        self.album.scan()
        return began + (time.monotonic() - began) / SCANNING_SHARE

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with self._lock:
            entries, version = self.captions.read(), history.version()
            if entries is not self.entries or version != self._history:
                self.entries, self._history = entries, version
                self._recall()
                self._is_stale.set()
            yield

    def _recall(self) -> None:
        """Sets the entries beside the history."""
        named: dict[str, list[Entry]] = collections.defaultdict(list)
        for entry in self.entries:
            entry.number, entry.trail, entry.standing = len(named[entry.name]), (), entry.stored
            named[entry.name].append(entry)
        self._named = dict(named)
        self._claims = [entry.claim for entry in self.entries if not entry.photo]
        self._orders: dict[str, list[Entry]] = {}
        self.folders = functools.cache(functools.partial(views.folders, self.entries))
        slots = [entry.slot for entry in self.entries]
        changes = history.changes_to({slot.file for slot in slots})
        standing, lost = history.trails(slots, changes) if changes else ({}, {})
        for place, trail in standing.items():
            self._set_trail(self.entries[place], trail)
        self.lost = {self.entries[place]: lost[place] for place in sorted(lost)}
        """The decisions that the file no longer holds."""
        self._past: dict[tuple[Path, str], Trail] = collections.defaultdict(list)
        self._add_to_past(reversed(changes))
        self.version += 1

    def _add_to_past(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self._past[change.slot.file, change.slot.name].append(change)

    def _set_trail(self, entry: Entry, trail: Sequence[Change]) -> None:
        entry.trail, entry.standing = trail, entry.stored
        is_open = entry.stored is not Standing.CHECKED and self.captions.has_marks
        if is_open or not (checks := entry.checks):
            return
        first = checks[0].before.text
        if not entry.caption.strip():
            entry.standing = Standing.DROPPED
        elif first.rstrip("\r\n") == entry.slot.held.text.rstrip("\r\n"):
            entry.standing = Standing.ACCEPTED
        else:
            entry.standing = Standing.CORRECTED

    def _namesakes(self, id: str) -> list[Entry]:
        return self._named.get(id) or self._named.get(id.rpartition("//")[0], [])

    def entry(self, id: str) -> Entry:
        for entry in self._namesakes(id):
            if entry.id == id:
                return entry
        raise Outdated(f"{self.captions.path.name} does not list {id!r:.200}.")

    def as_shown(self, id: str, shown: str) -> Entry:
        """By what it holds, since a spreadsheet may have sorted the rows of one photo."""
        if not (same := [entry for entry in self._namesakes(id) if self.shown(entry) == shown]):
            raise Outdated(f"Another program has changed the caption of {self.entry(id).name}.")
        return max(same, key=lambda entry: entry.id == id)

    def shown(self, entry: Entry) -> str:
        """Stands for all of it that a person sees."""
        return digest(json.dumps([*entry.slot[1:], entry.standing]).encode())[:16]

    def photo(self, entry: Entry) -> Photo:
        """It may have to wait for the list of photos, so call it outside `current`."""
        return entry.photo or self.album.photo(entry.claim, self._claims)

    def counts(self) -> collections.Counter[Standing]:
        return collections.Counter([entry.standing for entry in self.entries])

    def listed(self, view: View) -> list[Entry]:
        """Of any status."""
        if view.sort not in self._orders:
            self._orders[view.sort] = views.in_order(self.entries, view.sort)
        return views.found(self._orders[view.sort], view)

    def having(self, entries: list[Entry], status: str) -> list[Entry]:
        if status == "unsaved":
            return [entry for entry in entries if entry.id in self.typed]
        return [entry for entry in entries if entry.standing == status] if status else entries

    def earlier(self, entry: Entry) -> list[str]:
        """The captions that its photo has had, the newest first."""
        past = [*self._past.get((entry.slot.file, entry.slot.name), ()), *entry.trail]
        own = [x for x in past if x.slot.picture in ("", entry.slot.picture or x.slot.picture)]
        helds = (held for x in reversed(own) for held in (x.slot.held, x.before))
        texts = dict.fromkeys(held.text.lstrip("\ufeff").rstrip("\r\n") for held in helds)
        now = {other.caption for other in self._named[entry.name]}
        return [text for text in texts if text.strip() and text not in now]

    def keep_typed(self, id: str, texts: Sequence[str]) -> None:
        if list(texts) != self.typed.get(id, []):
            history.keep_typed(self.captions.path, id, texts)
            self.version += bool(texts) != (id in self.typed)
            self.typed[id] = list(texts)
            if not texts:
                del self.typed[id]

    def decide(self, entry: Entry, caption: str, photo: Photo | None = None) -> None:
        """Saves `caption` as checked, for the `photo` on the screen. "" drops it."""
        held = self.captions.checked(entry, _cleaned(caption, entry.caption))
        is_open = entry.standing in (Standing.UNCHECKED, Standing.MISSING)
        if is_open or held != entry.slot.held or (photo and photo.has_changed(entry.claim.origin)):
            self._write([Edit(entry, held, photo)], is_check=True)
        if caption:  # A slip of the hand can drop a caption.
            self.keep_typed(entry.id, [])

    def accept(self, entries: Iterable[Entry]) -> int:
        """Those that are unchecked, as one decision. Returns their number."""
        unchecked = [x for x in dict.fromkeys(entries) if x.standing is Standing.UNCHECKED]
        edits = [Edit(entry, self.captions.checked(entry, entry.caption)) for entry in unchecked]
        self._write(edits, is_check=True)
        return len(edits)

    def reword(self, captions: Mapping[Entry, str]) -> None:
        """As one decision. It checks nothing, so a model's draft stays a draft."""
        reworded = self.captions.reworded
        edits = [Edit(x, reworded(x, _cleaned(new, x.caption))) for x, new in captions.items()]
        self._write(edits, is_check=False)

    def uncheck(self, entry: Entry, photo: Photo | None = None) -> None:
        """Back to what it held before it was checked here. Else a person's caption is flagged."""
        if taken_back := entry.checks:
            before = taken_back[0].before
            self.captions.write(
                [Edit(entry, before, photo if before == ABSENT else None)], _nothing
            )
            history.mark_undone(taken_back)
            self._reload()
            entry = self.entry(entry.id)
        if entry.standing is Standing.CHECKED:
            self._write([Edit(entry, self.captions.unchecked(entry))], is_check=False)

    def undo(self) -> list[Entry]:
        """The entries, as they were, of the last decision that still stands."""
        undone = undo_last(self.captions, lambda x: x.photo or self.album.named(x.claim))
        self._reload()
        return list(undone)

    def restore(self) -> None:
        """Writes the lost decisions again, as one."""
        edits = [Edit(x, trail[-1].slot.held, x.photo) for x, trail in self.lost.items()]
        checks = [any(x.is_check for x in trail) for trail in self.lost.values()]
        decision = history.new_decision()
        for is_check in (True, False):
            own = [edit for edit, kind in zip(edits, checks, strict=True) if kind == is_check]
            self._write(own, is_check, decision)

    def forget(self) -> None:
        """Stops offering the lost decisions. Their texts stay among the `earlier` ones."""
        past = (x for entry in self.lost for x in self._past[entry.slot.file, entry.slot.name])
        kept = {x.id for entry in self.entries for x in entry.trail}
        history.mark_undone([change for change in past if change.id not in kept])
        self._reload()

    def _reload(self) -> None:
        self.entries = self.captions.read()
        self._recall()

    def _write(self, edits: Sequence[Edit], is_check: bool, decision: int = 0) -> None:
        if not edits:
            return
        decision = decision or history.new_decision()
        try:
            self.captions.write(edits, lambda pairs: history.remember(decision, pairs, is_check))
        except (DgcnError, OSError):
            written = {(x.slot.file, x.slot.name, x.slot.held) for x, *_ in edits}
            changes = history.changes_in(decision)
            history.mark_undone(x for x in changes if (*x.slot[:2], x.slot.held) not in written)
            self._recall()
            raise
        changes = history.changes_in(decision)[-len(edits) :]
        self._add_to_past(changes)
        for (entry, *_), change in zip(edits, changes, strict=True):
            self._set_trail(entry, [*entry.trail, change])
            self.lost.pop(entry, None)
        if any(change.before == ABSENT for change in changes):
            self._claims = [entry.claim for entry in self.entries if not entry.photo]
        self.version += 1


def _nothing(changes: object) -> None:
    """What is taken back needs no place in the history."""


def _cleaned(caption: str, old: str) -> str:
    """As it was typed. A browser's field has no carriage returns, so the old ones come back."""
    if caption == old:
        return old
    caption = caption.encode(errors="replace").decode().replace("\0", " ").rstrip(" \n")
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise DgcnError(f"A caption may have {MAX_CAPTION_CHARACTERS:,} characters.")
    if "\r\n" in old and "\r" not in caption:
        caption = caption.replace("\n", "\r\n")
    return caption if caption.strip() else ""
