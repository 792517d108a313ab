"""A photo's known facts as a part of a prompt, and the names that only facts may bring."""

import collections
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Int

from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import PAD
from dgcn_jax.values import Facts

MOST_TOKENS, ROOM_STEP = 128, 16
"""Facts past the first are left out. Room comes in steps, so that few shapes are compiled."""
_ORDER = "People", "Place", "Date", "Title", "Keywords"
_OPENERS = "A An The One Two Three Some Several People"


def _encoded(tokenizer: Tokenizer, facts: Facts) -> Int[np.ndarray, " tokens"]:
    lines = sorted(facts.lines(), key=lambda line: _ORDER.index(line[0]))
    text = "".join(f"{label}: {value}; " for label, value in lines)
    tokens = tokenizer.encode(text[: 16 * MOST_TOKENS])[:-1]
    if len(tokens) <= MOST_TOKENS:
        return tokens
    return tokens[: np.flatnonzero(tokenizer.starts_word[tokens[: MOST_TOKENS + 1]])[-1]]


def fact_room(tokenizer: Tokenizer, facts: Iterable[Facts]) -> int:
    """The tokens that hold any of them."""
    most = max((len(_encoded(tokenizer, one)) for one in facts if one), default=0)
    return -(-most // ROOM_STEP) * ROOM_STEP


def fact_tokens(
    tokenizer: Tokenizer, facts: Sequence[Facts], slots: int, room: int
) -> Int[np.ndarray, "slots room"]:
    table = np.full((slots, room), PAD, np.int32)
    for row, one in zip(table, facts, strict=False):
        tokens = _encoded(tokenizer, one)
        row[: len(tokens)] = tokens
    return table


@functools.lru_cache(4)
def capitals(tokenizer: Tokenizer) -> Bool[np.ndarray, " ids"]:
    """The tokens that begin a word with a capital, or with a part of a letter that may be one."""
    starts = (one.decode(errors="replace")[:2] for one in tokenizer.spellings())
    return np.array([one == " \ufffd" or (one[:1] == " " and one.isupper()) for one in starts])


def uses_names(captions: Sequence[str], facts: Facts) -> bool:
    """Whether a caption has the first word of a known person or place."""
    firsts = {name.split()[0].strip(".,") for name in (*facts.people, facts.place) if name}
    return any(word.strip(".,") in firsts for text in captions for word in text.split())


def plain_capitals(
    tokenizer: Tokenizer, photos: Sequence[tuple[Sequence[str], Facts]]
) -> list[int] | None:
    """Of `capitals`, those that the captions mostly use where no known name or place has them.

    Any other may then come only from a photo's own facts. None if no photo has any.
    """
    if not any(facts for _, facts in photos):
        return None
    votes: collections.Counter[int] = collections.Counter()
    for captions, facts in photos:
        named = {*tokenizer.encode(" ".join([*facts.people, facts.place])).tolist()}
        for token in {*tokenizer.encode(" ".join(captions)).tolist()}:
            votes[token] += -1 if token in named else 1
    openers = (int(tokenizer.encode(word)[0]) for word in _OPENERS.split())
    is_capital = capitals(tokenizer)
    return sorted(token for token in {*(+votes), *openers} if is_capital[token])
