"""What each decision replaced, so that it can be undone.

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
"""


class Held(NamedTuple):
    """A caption as its file has it."""

    text: str
    mark: str
    """What stands in its `unchecked` cell, or in the ledger."""

    @property
    def is_ours(self) -> bool:
        return find_mark([self.mark]).fits(self.text)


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


@functools.cache
def _open(folder: Path) -> Database:
    return Database(folder / "history-1.sqlite", _SCHEMA)


def _history() -> Database:
    return _open(state_folder())


def new_decision() -> int:
    """One key pressed in a review, or all that one `overwrite` replaces. It is also the time."""
    return time.time_ns()


def remember(decision: int, changes: Iterable[tuple[Slot, Held]]) -> None:
    """Each slot as it is about to be, with what it holds. Call it before the file is written."""
    rows = [
        (decision, os.fsencode(slot.file.resolve()), json.dumps([*slot[1:], before]))
        for slot, before in changes
    ]
    if rows:
        _history().change("INSERT INTO changes (decision, file, change) VALUES (?, ?, ?)", rows)


def changes_to(files: Iterable[Path]) -> list[Change]:
    """Those not undone, the newest first. A file that is gone may be one of these, moved."""
    own = {os.fsencode(file.resolve()) for file in files}
    found = []
    for (file,) in _history().select("SELECT DISTINCT file FROM changes"):
        path = Path(os.fsdecode(file))
        if file in own or not path.exists():
            query = "SELECT id, decision, change FROM changes WHERE file = ? AND NOT undone"
            for number, decision, change in _history().select(query, file):
                name, picture, after, before = json.loads(change)
                slot = Slot(path, name, picture, Held(*after))
                found.append(Change(number, decision, slot, Held(*before)))
    return sorted(found, key=lambda change: (change.decision, change.id), reverse=True)


def last_decision(slots: Sequence[Slot]) -> dict[int, Change]:
    """The changes of the newest decision that still stands, by their places among the `slots`.

    A draft stands until a person changes it, even if another model has redone it.
    """
    places = collections.defaultdict(list)
    for place, slot in enumerate(slots):
        places[slot.picture or slot.name].append(place)
    changes = changes_to({slot.file for slot in slots})
    for _, group in itertools.groupby(changes, lambda change: change.decision):
        found: dict[int, Change] = {}
        for change in group:
            then = change.slot
            own = [n for n in places.get(then.picture or then.name, ()) if n not in found]
            if own := [n for n in own if _stands(then, slots[n])]:
                found[max(own, key=lambda n: slots[n].name == then.name)] = change
        if found:
            return found
    return {}


def _stands(then: Slot, now: Slot) -> bool:
    if then.file.suffix.lower() != now.file.suffix.lower():
        return False
    is_same_photo = bool(then.picture) or then.file == now.file.resolve()
    return now.held == then.held or (is_same_photo and now.held.is_ours and then.held.is_ours)


def mark_undone(changes: Iterable[Change]) -> None:
    _history().change("UPDATE changes SET undone = 1 WHERE id = ?", [(x.id,) for x in changes])
