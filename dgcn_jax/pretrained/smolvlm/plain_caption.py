"""How a base with no training is led to write one plain sentence."""

import numpy as np
from jaxtyping import Bool

from dgcn_jax.text.protocol import Tokenizer

PROMPT = "Provide a one-sentence caption for the provided image."
_PREAMBLES = "In On At This These That The There Here It I We Image Picture Photo"
"""They begin a remark about the photo, such as "In this image we can see" or "The image shows"."""


def openings(tokenizer: Tokenizer) -> Bool[np.ndarray, " ids"]:
    """The tokens that a caption may begin with: those that begin any other word with a capital."""
    preambles = {f" {word}".encode() for word in _PREAMBLES.split()}
    return np.array(
        [
            one[:1] == b" " and one[1:2].isupper() and one not in preambles
            for one in tokenizer.spellings()
        ]
    )


def full_stops(tokenizer: Tokenizer) -> Bool[np.ndarray, " ids"]:
    """The tokens that only END may follow."""
    return np.array(
        [one.rstrip(b"\"')").endswith((b".", b"!", b"?")) for one in tokenizer.spellings()]
    )
