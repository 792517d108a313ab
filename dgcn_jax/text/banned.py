"""Banned words as an automaton over tokens, which catches them however tokens spell them."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Int

from dgcn_jax.errors import DgcnError
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.text.tokenizer import UNSPACED, tokenize
from dgcn_jax.types import Tensor

MOST_BYTES = 10_000
DEAD = -1
_SPACE = ord(" ")
_NO_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}\udc80-\udcff]+")
_IS_UNSPACED = regex.compile(UNSPACED, regex.V1).search


def _plain(spelled: bytes) -> bytes:
    """In lower case, with a space for all else. The bytes of half a character stay as they are."""
    text = _NO_WORD.sub(" ", spelled.decode(errors="surrogateescape").replace("İ", "i").lower())
    return text.encode(errors="surrogateescape")


def _patterns(phrase: str) -> set[bytes]:
    plain = _plain(phrase.encode(errors="replace")).decode().strip()
    if not plain:
        raise DgcnError(f"Cannot ban {phrase!r}, which holds no word.")
    official = _plain(" ".join(tokenize(phrase)).encode(errors="replace")).decode().strip()
    edge = "" if _IS_UNSPACED(plain) else " "
    # A capital that tokens spell byte by byte cannot be lowered, so it is looked for as it is.
    forms = {plain, official or plain, plain.upper(), plain.title(), plain.capitalize()}
    return {f"{edge}{form}{edge}".encode().lower() for form in forms}


def _by_byte(patterns: set[bytes]) -> tuple[Int[np.ndarray, "states 256"], np.ndarray]:
    """Aho-Corasick, with a state for each prefix. A state that holds a match is never left."""
    prefixes = {b"", b" ", *(one[: n + 1] for one in patterns for n in range(len(one)))}
    states = {prefix: n for n, prefix in enumerate(sorted(prefixes, key=lambda p: (len(p), p)))}
    table, matched = np.zeros((len(states), 256), np.int32), np.zeros(len(states), bool)
    for prefix, state in states.items():
        suffixes = (prefix[n:] for n in range(1, len(prefix) + 1))
        fallback = next((states[suffix] for suffix in suffixes if suffix in states), 0)
        matched[state] = prefix in patterns or matched[fallback]
        table[state] = [states.get(prefix + bytes([b]), table[fallback, b]) for b in range(256)]
        if prefix.endswith(b" "):
            table[state, _SPACE] = state
    table[matched] = np.flatnonzero(matched)[:, None]
    return table, matched


def _all_patterns(phrases: Sequence[str]) -> set[bytes]:
    if sum(len(phrase.encode(errors="replace")) for phrase in phrases) > MOST_BYTES:
        raise DgcnError(f"The banned words may take at most {MOST_BYTES:,} bytes. Give fewer.")
    return {pattern for phrase in phrases for pattern in _patterns(phrase)}


def matcher(phrases: Sequence[str]) -> Callable[[str], bool]:
    """Whether a finished text holds one of them."""
    patterns = _all_patterns(phrases)

    def holds(text: str) -> bool:
        plain = _plain(f" {text} ".encode(errors="replace"))
        return any(pattern in plain for pattern in patterns)

    return holds


class Automaton(NamedTuple):
    """Tokens that move every state alike share a column, so the vocabulary's size costs little."""

    column: Int[Tensor, " tokens"]
    following: Int[Tensor, "states columns"]
    """The state after a token, or DEAD if it completes a banned phrase. The first state is 0."""
    pending: Bool[Tensor, " states"]
    """Whether a banned phrase is complete unless its last word goes on, as "dog" may to "dogs"."""

    def after(self, state: Tensor, tokens: Tensor) -> Tensor:
        return self.following[state, self.column[tokens]]


def automaton(tokenizer: Tokenizer, phrases: Sequence[str]) -> Automaton:
    table, matched = _by_byte(_all_patterns(phrases))
    kind = np.int16 if len(table) < 2**15 else np.int32
    columns: dict[bytes, int] = {}

    @functools.cache
    def column(plain: bytes) -> int:
        states = np.arange(len(table))
        for byte in plain:
            states = table[states, byte]
        moves = np.where(matched[states], DEAD, states).astype(kind).tobytes()
        return columns.setdefault(moves, len(columns))

    # A token without text, such as END, ends the word before it.
    by_token = np.array([column(_plain(one) or b" ") for one in tokenizer.spellings()])
    following = np.stack([np.frombuffer(moves, kind) for moves in columns], axis=1)
    return Automaton(by_token, following, matched[table[:, _SPACE]])
