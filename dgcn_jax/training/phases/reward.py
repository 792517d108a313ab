"""The reward of self-critical training: CIDEr-D, less what a caption loses by repeating itself."""

import collections
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.text.subwords import hashed
from dgcn_jax.types import Tokens

MOST_REFERENCES = 64
"""An image with more captions is rewarded against its first ones."""
STOP = "<end>"
"""The end is rewarded like a word, or captions would learn to end in "with a"."""

Words = Sequence[str]


class Reward:
    def __init__(self, references: Sequence[Sequence[Words]], repeat_penalty: float) -> None:
        """`references` has each training image's captions."""
        self._references = [[hashed([*words, STOP]) for words in image] for image in references]
        self._frequencies = Frequencies.count(self._references)
        self._repeat_penalty = repeat_penalty

    def __call__(self, image: int, samples: Sequence[Words]) -> Float[np.ndarray, " samples"]:
        """From 0 to 10. A sample that ended has STOP as its last word."""
        references, ids = self._references[image][:MOST_REFERENCES], list(map(hashed, samples))
        cider = self._frequencies.cider([*ids, *references], len(ids)).mean(axis=1)
        return cider * np.exp(-self._repeat_penalty * self._repeats(ids, references))

    def _repeats(self, samples: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
        """The summed rarity of the words that a sample repeats more often than any reference.

        CIDEr-D alone pays for "a crowd of people are standing in a crowd", which has two common
        phrases. Rarity spares words such as "a" in any language.
        """
        most: collections.Counter[int] = collections.Counter()
        for reference in references:
            most |= collections.Counter(reference.tolist())
        totals = []
        for sample in samples:
            words, counts = np.unique(sample, return_counts=True)
            allowed = [max(most[word], 1) for word in words.tolist()]
            totals.append(np.maximum(counts - allowed, 0) @ self._frequencies.rarity(words))
        return np.array(totals)
