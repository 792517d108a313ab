"""What the rest of the package may assume of tokens. A token need not be a word."""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
from jaxtyping import Bool

from dgcn_jax.types import END, Tokens


class Tokenizer(Protocol):
    """Every tokenizer begins with PAD, START, END and UNKNOWN, which have no spelling."""

    kind: str
    is_pretrained: bool
    """Whether it came with a model that can write any text, and not from the captions."""
    entries: list[str]
    """What a model folder stores, for the ids after UNKNOWN."""
    starts_word: Bool[np.ndarray, " ids"]

    def __len__(self) -> int: ...

    def __hash__(self) -> int: ...

    def encode(self, caption: str) -> Tokens:
        """With END."""

    def text(self, tokens: Tokens) -> str: ...

    def ptb_tokens(self, tokens: Tokens) -> list[str]:
        """The words that the scores see in the text."""

    def ptb_ids(self, tokens: Tokens) -> Tokens:
        """Those words as numbers above END, which may be mixed with PAD and END."""

    def spellings(self) -> Sequence[bytes]:
        """Each id's text in UTF-8, with the space before it."""

    def extended(self, entries: Sequence[str]) -> Self:
        """With more entries after its own, which keep their ids."""


def word_spans(tokenizer: Tokenizer, tokens: Tokens) -> list[slice]:
    """The tokens of each word, with any punctuation that follows it."""
    count = int((tokens > END).sum())
    starts = sorted({0, *np.flatnonzero(tokenizer.starts_word[tokens]).tolist()})
    return [slice(*ends) for ends in zip(starts, [*starts[1:], count], strict=True)][:count]
