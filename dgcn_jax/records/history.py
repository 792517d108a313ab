"""What each decision replaced, so that it can be undone, and text that was typed and not saved.

It lies in the user's own state folder, so text that a person removed travels with no file.
"""

import collections
import functools
import itertools
import json
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.records.record import find_mark
from dgcn_jax.storage.state import Database, state_folder

_SCHEMA = """
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY, decision INTEGER, file BLOB, change TEXT, undone INTEGER DEFAULT 0
);
CREATE INDEX IF NOT EXISTS by_file ON changes (file, undone);
CREATE INDEX IF NOT EXISTS by_decision ON changes (decision);
CREATE TABLE IF NOT EXISTS typed (file BLOB, key TEXT, texts TEXT, PRIMARY KEY (file, key));
"""


class Held(NamedTuple):
    """A caption as its file has it."""

    text: str
    mark: str
    """What stands in its `unchecked` cell, or in the ledger."""

    @property
    def is_ours(self) -> bool:
        return find_mark([self.mark]).fits(self.text)


ABSENT = Held("", "absent")
"""Of a photo with no row, or no sidecar."""


class Slot(NamedTuple):
    """Where one photo's caption stands."""

    file: Path
    name: str
    picture: str
    """Its digest, if the record knows it."""
    held: Held


class Change(NamedTuple):
    id: int
    decision: int
    slot: Slot
    """As the decision left it."""
    before: Held
    is_check: bool
    """Whether a person judged this very caption. Not so if they replaced a word in many."""
    is_undone: bool


Trail = list[Change]
"""The changes to one caption, each made to what the last one left. The oldest is first."""


@functools.cache
def _open(folder: Path) -> Database:
    return Database(folder / "history-1.sqlite", _SCHEMA)


def _history() -> Database:
    return _open(state_folder())


def _key(file: Path) -> bytes:
    return os.fsencode(file.resolve())


def version() -> int:
    """It changes when another process changes the history."""
    return int(_history().select("PRAGMA data_version")[0][0])


def new_decision() -> int:
    """One key pressed in a review, or all that one `overwrite` replaces. It is also the time."""
    return time.time_ns()


def remember(decision: int, changes: Iterable[tuple[Slot, Held]], is_check: bool = False) -> None:
    """Each slot as it is about to be, with what it holds. Call it before the file is written."""
    key = functools.cache(_key)
    rows = [
        (decision, key(slot.file), json.dumps([*slot[1:], before, is_check]))
        for slot, before in changes
    ]
    if rows:
        _history().change("INSERT INTO changes (decision, file, change) VALUES (?, ?, ?)", rows)


def _changes(column: str, value: object) -> list[Change]:
    query = f"SELECT id, decision, file, change, undone FROM changes WHERE {column} = ? ORDER BY id"
    found, path = [], functools.cache(lambda file: Path(os.fsdecode(file)))
    for number, decision, file, change, undone in _history().select(query, value):
        name, picture, after, before, is_check = json.loads(change)
        slot = Slot(path(file), name, picture, Held(*after))
        found.append(Change(number, decision, slot, Held(*before), is_check, bool(undone)))
    return found


def changes_in(decision: int) -> list[Change]:
    return _changes("decision", decision)


def changes_to(files: Iterable[Path]) -> list[Change]:
    """To these resolved paths, the newest first. A file that is gone may be one of them, moved."""
    own, found = set(map(os.fsencode, files)), []
    for (file,) in _history().select("SELECT DISTINCT file FROM changes"):
        if file in own or not Path(os.fsdecode(file)).exists():
            found += _changes("file", file)
    return sorted(found, key=lambda change: (change.decision, change.id), reverse=True)


def last_decision(slots: Sequence[Slot]) -> dict[int, Change]:
    """The changes of the newest decision that still stands, by their places among the `slots`.

    A draft stands until a person changes it, even if another model has redone it.
    """
    changes = [x for x in changes_to({slot.file for slot in slots}) if not x.is_undone]
    places = _Places(slots)
    for _, group in itertools.groupby(changes, lambda change: change.decision):
        found: dict[int, Change] = {}
        for change in group:
            own = (n for n in places.of(change.slot) if n not in found)
            if (place := next((n for n in own if _stands(change.slot, slots[n])), -1)) >= 0:
                found[place] = change
        if found:
            return found
    return {}


class _Places:
    """Finds the slots that an earlier one may now be."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots, self._files = slots, {slot.file for slot in slots}
        self._by_name, self._by_picture = (collections.defaultdict(list) for _ in range(2))
        for place, slot in enumerate(slots):
            self._by_name[slot.name].append(place)
            self._by_picture[slot.picture].append(place)

    def of(self, then: Slot) -> list[int]:
        """By its name, or else by its picture, since a rerun may rename a row."""
        named = [n for n in self._by_name.get(then.name, ()) if self._fits(then, self._slots[n])]
        if named or not then.picture:
            return named
        return [
            n for n in self._by_picture.get(then.picture, ()) if self._fits(then, self._slots[n])
        ]

    def _fits(self, then: Slot, now: Slot) -> bool:
        is_moved = then.file not in self._files and then.file.suffix == now.file.suffix
        is_like = then.picture == now.picture or not (then.picture and now.picture)
        return is_like and (is_moved or then.file == now.file)


def _stands(then: Slot, now: Slot) -> bool:
    is_same_photo = bool(then.picture) or then.file == now.file
    return now.held == then.held or (is_same_photo and now.held.is_ours and then.held.is_ours)


def trails(
    slots: Sequence[Slot], changes: Sequence[Change]
) -> tuple[dict[int, Trail], dict[int, Trail]]:
    """By their places among the `slots`: those that stand, and those that their file has lost.

    A trail is lost if its slot has gone back to an earlier text, a draft or nothing, as when an
    editor saves an older copy. If a person has written something new there, it is neither.
    """
    standing: dict[int, Trail] = {}
    lost: dict[int, Trail] = {}
    places, chained = _Places(slots), _chained(changes)
    for trail, earlier in sorted(chained, key=lambda pair: -pair[0][-1].id):
        then, own = trail[-1].slot, places.of(trail[-1].slot)
        free = {n: slots[n] for n in own if n not in standing and n not in lost}
        here = {n: now.held for n, now in free.items() if now.file == then.file}
        befores = {change.before for change in trail}
        same = [n for n in free if free[n].held == then.held]
        redone = [n for n in free if _stands(then, free[n]) and free[n].held not in befores]
        if same or redone:
            standing[(same or redone)[0]] = trail
        elif older := [n for n in here if here[n].text in earlier]:
            lost[older[0]] = trail
        elif len(own) == len(here) == 1 and (here[own[0]].is_ours or here[own[0]] == ABSENT):
            lost[own[0]] = trail
    return standing, lost


def _chained(changes: Sequence[Change]) -> list[tuple[Trail, set[str]]]:
    """Each trail, with the texts that its caption has had, in that trail or in one before it."""
    of_photo: dict[tuple[Path, str], list[Trail]] = collections.defaultdict(list)
    for change in reversed(changes):
        if not change.is_undone:
            own = of_photo[change.slot.file, change.slot.name]
            if trail := next((x for x in reversed(own) if _continues(x, change)), None):
                trail.append(change)
            else:
                own.append([change])
    chained = []
    for own in of_photo.values():
        for trail in own:
            kin = [x for other in own if other[0].before == trail[0].before for x in other]
            texts = {x.before.text for x in kin}
            chained.append((trail, texts | {x.slot.held.text for x in kin if x not in trail}))
    return chained


def _continues(trail: Trail, change: Change) -> bool:
    """A caption is accepted only once, so a second time was in a row that repeats it."""
    is_again = change.before == change.slot.held and any(x.is_check for x in trail)
    return trail[-1].slot.held == change.before and not is_again


def mark_undone(changes: Iterable[Change]) -> None:
    _history().change("UPDATE changes SET undone = 1 WHERE id = ?", [(x.id,) for x in changes])


def typed_in(file: Path) -> dict[str, list[str]]:
    """What was typed for its captions and not saved, by the keys that `keep_typed` was given."""
    rows = _history().select("SELECT key, texts FROM typed WHERE file = ?", _key(file))
    return {key: json.loads(texts) for key, texts in rows}


def keep_typed(file: Path, key: str, texts: Sequence[str]) -> None:
    if texts:
        row = _key(file), key, json.dumps(texts)
        _history().change("INSERT OR REPLACE INTO typed VALUES (?, ?, ?)", [row])
    else:
        _history().change("DELETE FROM typed WHERE file = ? AND key = ?", [(_key(file), key)])
