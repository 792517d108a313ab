"""Which captions a person asks to see, in which order, and what a replacement makes of them."""

import operator
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.review.entries import Entry

_ACCENTS = re.compile("[\u0300-\u036f]")
_NUMBER = re.compile("[0-9]+")


class View(NamedTuple):
    search: str = ""
    folder: str = ""
    sort: str = ""
    status: str = ""


def fold(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))


def _by_path(entry: Entry) -> str:
    """IMG_2 comes before IMG_10."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), entry.name.casefold())


def in_order(entries: Sequence[Entry], sort: str) -> list[Entry]:
    """By "path", the "surest" first, or else the least sure first. Those with no score are last."""
    if sort == "path":
        return sorted(entries, key=_by_path)
    if sort == "surest":
        return sorted(entries, key=lambda x: (x.score == float("inf"), -x.score))
    return sorted(entries, key=operator.attrgetter("score"))


def found(entries: list[Entry], view: View) -> list[Entry]:
    """Those in its folder that have each word of its search, in their name or their caption."""
    if view.folder:
        entries = [entry for entry in entries if entry.name.startswith(f"{view.folder}/")]
    if words := fold(view.search).split():
        prepare_search(entries)
    for word in words:
        entries = [entry for entry in entries if word in entry.folded]
    return entries


def prepare_search(entries: Sequence[Entry]) -> None:
    for entry in [entry for entry in entries if not entry.folded]:
        entry.folded = fold(f"{entry.name}\n{entry.caption}")


def folders(entries: Sequence[Entry]) -> list[str]:
    """Each that has a photo, at any depth."""
    own = [name.split("/") for name in {entry.name.rpartition("/")[0] for entry in entries}]
    every = {"/".join(parts[: n + 1]) for parts in own for n in range(len(parts))}
    return sorted(every - {""}, key=lambda name: name.casefold().split("/"))


class Replacement:
    """Of literal text."""

    def __init__(self, find: str, put: str, match_case: bool, whole_words: bool) -> None:
        if not find:
            raise DgcnError("Type the text to find.")
        forms = "|".join(re.escape(unicodedata.normalize(form, find)) for form in ("NFC", "NFD"))
        word = r"[\w\u0300-\u036f]"
        pattern = rf"(?<!{word})({forms})(?!{word})" if whole_words else f"({forms})"
        self._pattern, self.put = re.compile(pattern, 0 if match_case else re.IGNORECASE), put

    def pieces(self, caption: str) -> list[str]:
        """What stays and what goes, in turn."""
        return self._pattern.split(caption)

    def of(self, caption: str) -> str:
        return self._pattern.sub(lambda _: self.put, caption)
