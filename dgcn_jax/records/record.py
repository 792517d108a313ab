"""A photo's caption with who wrote it, and the one rule for what may replace it."""

import dataclasses
import enum
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from dgcn_jax.storage.digests import digest

MARK_FIELD = "unchecked"
TO_REVIEW = "yes"
"""In place of a mark, beside a person's caption that `dgcn review` should show."""
MARK = re.compile(r"dgcn-(\w{8})(?:(?:-\w{8}){2})?(?:-(\w{8}))?")
"""Marks of format 3 have two more parts in the middle, which `old_marks.py` reads."""


def short_digest(text: str) -> str:
    """The same whatever a spreadsheet or an editor did to the text's spacing."""
    plain = unicodedata.normalize("NFC", " ".join(text.lstrip("\ufeff'").split()))
    return digest(plain.encode(errors="backslashreplace"))[:8]


class Mark(NamedTuple):
    """Stands beside what we wrote. A text that no longer fits it is a person's."""

    text: str = ""
    recipe: str = ""
    """Of all that a draft was made from: the picture, its facts, the model and the search."""

    @classmethod
    def of(cls, text: str, recipe: str = "") -> "Mark":
        return cls(short_digest(text), recipe)

    def fits(self, text: str) -> bool:
        return bool(self.text) and self.text == short_digest(text)

    def __str__(self) -> str:
        return "-".join(["dgcn", *filter(None, self)]) if self.text else ""


NO_MARK = Mark()


def find_mark(cells: Iterable[object]) -> Mark:
    """In any cell of a row, so that columns may be moved and renamed."""
    for cell in cells:
        if isinstance(cell, str) and "dgcn-" in cell and (found := MARK.fullmatch(cell.strip())):
            return Mark(*found.groups(""))
    return NO_MARK


class Status(enum.StrEnum):
    MISSING = "missing"
    DRAFT = "draft"
    CHECKED = "checked"
    DROPPED = "dropped"


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """What one file says of one photo's caption."""

    status: Status = Status.MISSING
    text: str = ""
    recipe: str = ""
    """A draft's, as in its mark."""
    is_copy: bool = False
    """Whether we copied a person's decision here, and nobody has changed it since."""

    @classmethod
    def decided(cls, text: str, is_copy: bool = False) -> "Record":
        """A person's text. With none, they dropped the caption."""
        return cls(Status.CHECKED if text.strip() else Status.DROPPED, text.strip(), "", is_copy)

    @classmethod
    def marked(cls, text: str, mark: Mark) -> "Record":
        """Of a field that has, or once had, a caption."""
        if text.strip() and mark.fits(text):
            return cls(Status.DRAFT, text.strip(), mark.recipe)
        return cls.decided(text)

    @property
    def is_decision(self) -> bool:
        return self.status in (Status.CHECKED, Status.DROPPED)

    @property
    def mark(self) -> Mark:
        return Mark.of(self.text, self.recipe) if self.status is Status.DRAFT else NO_MARK

    def agrees_with(self, other: "Record") -> bool:
        same_kind = (self.status, self.recipe) == (other.status, other.recipe)
        return same_kind and self.text.split() == other.text.split()


MISSING = Record()


def may_replace(old: Record, new: Record, overwrite: bool = False) -> bool:
    """A missing caption and a draft give way to anything, and our copy of a decision gives way to
    a newer decision. All else is a person's, and stays unless they ask to `overwrite` it.
    """
    if not old.is_decision or overwrite:
        return True
    return old.is_copy and new.is_decision and not new.is_copy
