"""What the usual scores do not show of a set of captions."""

import array
import collections
import itertools
from collections.abc import Sequence

import numpy as np

from dgcn_jax.captioning.description import Description
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.text.vocabulary import DANGLING_WORDS

LEAST_CAPTIONS, SAME_SHARE, DISTINCT_SHARE = 10, 0.5, 0.05
"""Among at least so many, captions are nearly all alike if one takes more than the first share, or
if those that differ are fewer than both the second and `LEAST_CAPTIONS`."""
REPEATING_SHARE, WINDOW = 0.25, 8
IN_USE = "If the pictures do differ, try another `model`."
IN_TRAINING = "Add captioned photos. If you gave a `config`, try the default, which may need fewer."
"""The advice that goes with a warning."""

NAMES = {
    "distinct": "distinct",
    "copied": "copied from training",
    "unfinished": "cut at the limit",
    "unfamiliar": "of unfamiliar images",
}


class Variety:
    """Counts captions as they come, and keeps only their hashes."""

    def __init__(self) -> None:
        self._hashes = array.array("q")
        self._counts: dict[str, int] = collections.defaultdict(int)

    def add(self, one: Description) -> None:
        words = tuple(tokenize(one.caption))
        self._hashes.append(hash(words))
        marks = {
            "dangling": bool(words) and words[-1] in DANGLING_WORDS,
            "repeating": _repeats(words),
            "copied": one.copied,
            "unfinished": not one.finished,
            "unfamiliar": one.unfamiliar,
        }
        for name, mark in marks.items():
            if mark is not None:
                self._counts[name] += mark

    @property
    def total(self) -> int:
        return len(self._hashes)

    def _uses(self) -> np.ndarray:
        """Of each distinct caption."""
        return np.unique(self._hashes, return_counts=True)[1]

    def shares(self) -> dict[str, float]:
        """In percent."""
        counts = {**self._counts, "distinct": len(self._uses())}
        return {name: 100 * count / self.total for name, count in counts.items()}

    def warnings(self, advice: str = IN_USE) -> list[str]:
        distinct, commonest = len(uses := self._uses()), uses.max(initial=0)
        few = distinct < min(DISTINCT_SHARE * self.total, LEAST_CAPTIONS)
        found = []
        if self.total >= LEAST_CAPTIONS and (few or commonest > SAME_SHARE * self.total):
            found.append(
                f"Nearly all captions are the same: {distinct:,} distinct among {self.total:,}, "
                f"and one is given {commonest:,} times. {advice}"
            )
        if (repeating := self._counts["repeating"]) > REPEATING_SHARE * self.total:
            found.append(f"{repeating:,} of {self.total:,} captions repeat their words. {advice}")
        return found


def _repeats(words: Sequence[str]) -> bool:
    """A word twice running, or a stretch in which half the words have just been used."""
    if any(a == b and len(a) > 1 for a, b in itertools.pairwise(words)):
        return True
    windows = (words[n : n + WINDOW] for n in range(len(words) - WINDOW + 1))
    return any(2 * len(set(window)) <= WINDOW for window in windows)


def format_shares(shares: dict[str, float]) -> str:
    parts = (f"{shares[name]:.0f}% {words}" for name, words in NAMES.items() if name in shares)
    return f"Captions: {', '.join(parts)}"
