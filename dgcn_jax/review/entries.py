"""A caption under review, and what tables and folders of sidecars do with one."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from dgcn_jax.errors import DgcnError
from dgcn_jax.records.history import Change, Held, Slot
from dgcn_jax.records.origins import Claim, Photo


class Standing(enum.StrEnum):
    """A record's status, with what the history adds to it."""

    UNCHECKED = "unchecked"
    ACCEPTED = "accepted"
    CORRECTED = "corrected"
    DROPPED = "dropped"
    CHECKED = "checked"
    """In another program, or on another machine."""
    MISSING = "missing"


@dataclasses.dataclass(slots=True, eq=False)
class Entry:
    """A row, a sidecar, or a photo that has neither."""

    claim: Claim
    slot: Slot
    caption: str
    stored: Standing
    """As its file alone says."""
    score: float = math.inf
    """A model's confidence or an audit's score. Low is doubtful."""
    photo: Photo | None = None
    """If it was listed for this photo, so that there is no need to look for it."""
    trail: Sequence[Change] = ()
    """The decisions that led to what it holds."""
    standing: Standing = Standing.MISSING
    """By its file and its trail."""
    number: int = 0
    """Among the entries of its name."""
    folded: str = ""
    """Its name and caption as a search compares them, once one has."""

    @property
    def name(self) -> str:
        return self.claim.name

    @property
    def id(self) -> str:
        return f"{self.name}//{self.number + 1}" if self.number else self.name

    @property
    def checks(self) -> Sequence[Change]:
        """Its trail, from the first check of its last draft on."""
        drafts = [n for n, change in enumerate(self.trail, 1) if change.slot.held.is_ours]
        since = self.trail[max(drafts, default=0) :]
        return list(itertools.dropwhile(lambda change: not change.is_check, since))

    def take(self, other: "Entry") -> None:
        """What its file now holds."""
        self.claim, self.slot, self.caption = other.claim, other.slot, other.caption
        self.stored, self.photo, self.folded = other.stored, other.photo, ""


class Edit(NamedTuple):
    entry: Entry
    held: Held
    photo: Photo | None = None
    """The photo that was on the screen, which the record is then of."""


Remember = Callable[[list[tuple[Slot, Held]]], None]


class Outdated(DgcnError):
    """What a decision is about is no longer what the file holds."""


class Overtaken(DgcnError):
    """Nothing was written, since a file has changed after it was read."""

    def __init__(self) -> None:
        super().__init__("Another program is writing the captions. Try again.")


class Captions(Protocol):
    """Follows what other programs do to its files. One thread at a time may call it."""

    path: Path
    has_marks: bool
    """Without room for them, only the history knows what was checked."""

    @property
    def takes_drafts(self) -> bool:
        """Whether `dgcn caption` writes there."""

    def offer(self, photos: Mapping[str, Path]) -> None:
        """The photos that no row is of, by their keys."""

    def read(self) -> list[Entry]:
        """The very same list, until another program has changed something."""

    def suggestions(self, entry: Entry) -> tuple[list[str], list[str]]:
        """Its alternatives, and its doubtful words."""

    def checked(self, entry: Entry, caption: str) -> Held:
        """What it holds once a person has decided on `caption`. With none, they dropped it."""

    def reworded(self, entry: Entry, caption: str) -> Held:
        """What it holds with this `caption`, if it stays as checked or unchecked as it is."""

    def unchecked(self, entry: Entry) -> Held:
        """What it holds once its caption, which is a person's, awaits review."""

    def write(self, edits: Sequence[Edit], remember: Remember) -> None:
        """Tells `remember` of the changes first. May raise Overtaken."""
