"""What keeps a pretrained model to plain prose: whole sentences, and pairs of tokens to avoid."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import regex
from jaxtyping import Array, Bool, Int

from dgcn_jax.text.english import ABBREVIATION
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import Tensor

MARKDOWN = ((".*", r".*(?:[\n*`|]|##).*"), (".*#", " .*"), ("|.*[.:]", " [-•]"))
"""Any token and then markup, the mark of a heading and then a word, and a list's bullet."""
THE_IMAGE = ((" (?i:the|this|given|provided)", " (?i:image|picture|photo|photograph)"),)
"""As in "The image shows" and "on the left of the picture"."""
PREAMBLE = (("", " (?:In|On|At|This|These|That|The|There|Here|It|I|We|Image|Picture|Photo)"),)
"""First words after which some models, and any that is asked to describe, talk of the image."""


@functools.lru_cache(64)
def spelled(tokenizer: Tokenizer, pattern: str) -> Bool[np.ndarray, " ids"]:
    """The tokens whose whole text, with any space before it, fits the pattern."""
    fits = regex.compile(pattern, regex.DOTALL).fullmatch
    return np.array([bool(fits(one.decode(errors="replace"))) for one in tokenizer.spellings()])


def full_stops(tokenizer: Tokenizer) -> Bool[np.ndarray, " ids"]:
    return spelled(tokenizer, r""".*[.!?]["'”)]*""")


class Pairs(NamedTuple):
    """In each row, none of the `second` tokens may follow one of the `first`."""

    first: Bool[Tensor, "rows ids"]
    second: Bool[Tensor, "rows ids"]

    @classmethod
    def of(cls, tokenizer: Tokenizer, patterns: tuple[tuple[str, str], ...]) -> "Pairs":
        sides = zip(*patterns, strict=True)
        return cls(*(np.array([spelled(tokenizer, one) for one in side]) for side in sides))

    def forbidden(self, last: Int[Array, "images beams"]) -> Bool[Array, "images beams ids"]:
        return (jnp.asarray(self.first).T[last][..., None] & self.second).any(axis=-2)


class Progress(NamedTuple):
    """Of a caption through its sentences."""

    begun: Int[Array, "images beams"]
    has_stopped: Bool[Array, "images beams"]
    is_quoting: Bool[Array, "images beams"]

    @classmethod
    def at_start(cls, shape: tuple[int, ...]) -> "Progress":
        return cls(jnp.ones(shape, int), jnp.zeros(shape, bool), jnp.zeros(shape, bool))

    @property
    def is_between(self) -> Bool[Array, "images beams"]:
        """Whether a sentence may have ended. "3." may also go on as "3.5"."""
        return self.has_stopped & ~self.is_quoting


class Sentences(NamedTuple):
    """How many a caption has, and the tokens by which they are counted."""

    least: int
    most: int
    stops: Bool[Tensor, " ids"]
    abbreviations: Bool[Tensor, " ids"]
    quotes: Bool[Tensor, " ids"]
    unquotes: Bool[Tensor, " ids"]
    closers: Bool[Tensor, " ids"]
    openers: Bool[Tensor, " ids"]

    @classmethod
    def of(cls, tokenizer: Tokenizer, least: int, most: int) -> "Sentences":
        patterns = (
            f" ?(?:{ABBREVIATION})",
            ' ["“][^"”]*',
            '.*["”].*',
            """["'”)]+""",
            r"\s(?!\p{Ll}).*",
        )
        return cls(least, most, full_stops(tokenizer), *(spelled(tokenizer, x) for x in patterns))

    def after(self, now: Progress, before: Array, token: Array) -> Progress:
        """Once `token` follows the token `before`."""
        stops, abbreviations, quotes, unquotes, closers, openers = map(jnp.asarray, self[2:])
        return Progress(
            now.begun + (now.is_between & openers[token]),
            (stops[token] & ~abbreviations[before]) | (now.has_stopped & closers[token]),
            jnp.where(now.is_quoting, ~unquotes[token], quotes[token]),
        )
