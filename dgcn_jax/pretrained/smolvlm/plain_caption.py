"""How a base with no training is led to write one plain sentence."""

import functools

import numpy as np
from jaxtyping import Bool

from dgcn_jax.config.schema import DecodeConfig
from dgcn_jax.text.facts import capitals
from dgcn_jax.text.lengths import Limit
from dgcn_jax.text.protocol import Tokenizer

PROMPT = "Provide a one-sentence caption for the provided image."
SEARCH = DecodeConfig(beam=3, length_penalty=0.7, batch_images=16, no_repeat=3, plain_sentence=True)
LIMIT, ANSWER_WORDS = Limit(words=32, tokens=48), 256
_PREAMBLES = "In On At This These That The There Here It I We Image Picture Photo"
"""They begin a remark about the photo, such as "In this image we can see" or "The image shows"."""


def answer_limit(max_words: int) -> Limit:
    """For a user's own prompt."""
    words = max_words or ANSWER_WORDS
    return Limit(words, words * 3 // 2 + 2)


@functools.lru_cache(4)
def openings(tokenizer: Tokenizer) -> Bool[np.ndarray, " ids"]:
    """The tokens that a caption may begin with: those that begin any other word with a capital."""
    preambles = {f" {word}".encode() for word in _PREAMBLES.split()}
    return capitals(tokenizer) & np.array([one not in preambles for one in tokenizer.spellings()])


@functools.lru_cache(4)
def full_stops(tokenizer: Tokenizer) -> Bool[np.ndarray, " ids"]:
    """The tokens that only END may follow."""
    return np.array(
        [one.rstrip(b"\"')").endswith((b".", b"!", b"?")) for one in tokenizer.spellings()]
    )
