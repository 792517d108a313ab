"""The scores' own words as tokens: lower case, without punctuation."""

import collections
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import regex

from dgcn_jax.text.tokenizer import detokenize, tokenize
from dgcn_jax.types import END, UNKNOWN, Tokens

_NO_LETTER = regex.compile(r"^-[lr][rsc]b-$|[^\p{L}\p{M}]")  # The first part names a bracket.

USUAL_MIN_COUNT = 5
MAX_UNKNOWN_RATE = 0.05
DANGLING_WORDS = {
    *("a", "an", "the", "his", "its", "their", "and", "while", "is", "are"),
    *("of", "with", "in", "into", "on", "at", "to", "for", "from", "by"),
}
"""English words on which a caption should not end."""


def alphabetic(tokens: Iterable[str]) -> list[str]:
    """Paper 2's words: letters of any script with their marks, and nothing else."""
    words = (_NO_LETTER.sub("", token) for token in tokens)
    return [word for word in words if word]


def unknown_rate(counts: collections.Counter[str], min_count: int) -> float:
    """The share of running words that a cut-off leaves out."""
    return sum(count for count in counts.values() if count < min_count) / max(counts.total(), 1)


def fitting_min_count(counts: collections.Counter[str]) -> int:
    """The usual cut-off, lowered for a small data set until few of its words are unknown."""
    cut_offs = range(USUAL_MIN_COUNT, 0, -1)
    return next(n for n in cut_offs if unknown_rate(counts, n) <= MAX_UNKNOWN_RATE)


class Vocabulary:
    """A `Tokenizer`. With `letters_only`, it reads captions as paper 2 does."""

    kind = "words"
    is_pretrained = False

    def __init__(self, entries: Sequence[str], letters_only: bool = False) -> None:
        self.entries, self._letters_only = list(entries), letters_only
        self._ids = {word: index for index, word in enumerate(entries, UNKNOWN + 1)}
        self.starts_word = np.arange(len(self)) >= UNKNOWN

    @classmethod
    def from_counts(
        cls, counts: collections.Counter[str], min_count: int, letters_only: bool = False
    ) -> Self:
        kept = [word for word, count in counts.items() if count >= min_count]
        return cls(sorted(kept, key=lambda word: (-counts[word], word)), letters_only)

    def __len__(self) -> int:
        return UNKNOWN + 1 + len(self.entries)

    def encode(self, caption: str) -> Tokens:
        words = alphabetic(tokenize(caption)) if self._letters_only else tokenize(caption)
        return np.array([*(self._ids.get(word, UNKNOWN) for word in words), END], np.int32)

    def text(self, tokens: Tokens) -> str:
        return detokenize(self.ptb_tokens(tokens))

    def ptb_tokens(self, tokens: Tokens) -> list[str]:
        return [self.entries[token - UNKNOWN - 1] for token in tokens.tolist() if token > UNKNOWN]

    def ptb_ids(self, tokens: Tokens) -> Tokens:
        return tokens

    def spellings(self) -> list[bytes]:
        words = (f" {detokenize([word])}".encode() for word in self.entries)
        return [*[b""] * (UNKNOWN + 1), *words]

    def extended(self, entries: Sequence[str]) -> Self:
        return type(self)([*self.entries, *entries], self._letters_only)
