"""CIDEr-D on token ids and on the device: the reward of self-critical training.

Document frequencies are looked up in a trie of the training n-grams, held as sorted arrays. There
is no hashing, so the lookup is exact. Counts within captions come from comparing every position
with every other, which for captions is cheaper than sorting and needs no scatter.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.cider import SCALE, SIGMA, inverse_frequencies
from dgcn_jax.metrics.ngrams import ORDERS, WORD_BITS, WORD_MASK, number_ngrams


class Level(NamedTuple):
    """The n-grams of one order, sorted by prefix and last word, and a last entry for all others."""

    first: Int[Array, " bounds"]
    """The n-grams that extend entry p of the level before are `first[p]` up to `first[p + 1]`."""
    word: Int[Array, " entries"]
    idf: Float[Array, " entries"]
    """The inverse document frequency."""


class Table(NamedTuple):
    """Pass it to a jitted step as an argument: a closure would compile it in as a constant."""

    levels: tuple[Level, ...]


def build_table(references: Iterable[Sequence[np.ndarray]]) -> Table:
    """Counts document frequencies, given each training image's captions as token ids."""
    groups = list(references)
    captions = [caption for group in groups for caption in group]
    if not captions:
        raise DgcnError("Self-critical training needs training captions, and there are none.")
    image = np.repeat(np.arange(len(groups), dtype=np.int32), [len(group) for group in groups])
    words = np.concatenate(captions, dtype=np.int32, casting="unsafe")
    owner = np.repeat(np.arange(len(captions), dtype=np.int32), [len(one) for one in captions])
    lengths = np.bincount(owner[words != 0], minlength=len(captions))

    levels = []
    prefixes = 1
    for keys, caption, ngram in number_ngrams(words[words != 0], lengths):
        idf = inverse_frequencies(image[caption], ngram, len(groups))
        level = Level(
            first=jnp.asarray(np.searchsorted(keys >> WORD_BITS, np.arange(prefixes + 1)), "int32"),
            word=jnp.asarray(np.append(keys & WORD_MASK, 0), "int32"),
            idf=jnp.asarray(np.append(idf, np.log(len(groups))), "float32"),
        )
        levels.append(level)
        prefixes = len(keys) + 1
    return Table(tuple(levels))


def cider_reward(
    table: Table, samples: Int[Array, "images n T"], references: Int[Array, "images R L"]
) -> Float[Array, "images n"]:
    """Each sample's CIDEr-D, from 0 to 10. Zeros are padding; a row of them is no reference."""
    n = samples.shape[1]
    width = max(samples.shape[2], references.shape[2], ORDERS)
    captions = jnp.concatenate([_widen(samples, width), _widen(references, width)], axis=1)
    captions = captions.astype(jnp.int32)

    similarity = jnp.zeros(())
    for idf, within, across in zip(
        _idfs(table, captions),
        _counts(captions, captions),
        _counts(captions[:, :n, None], captions[:, None, n:]),
        strict=True,
    ):
        # Sums run over positions, which meets each n-gram `within` times.
        norm = jnp.sqrt(jnp.sum(within * idf**2, axis=-1))
        norm = jnp.where(norm > 0, norm, 1.0)
        own = within[:, :n, None]
        products = jnp.minimum(own, across) * across * idf[:, :n, None] ** 2
        overlap = jnp.sum(products / jnp.maximum(own, 1), axis=-1)
        similarity += overlap / (norm[:, :n, None] * norm[:, None, n:])

    lengths = jnp.sum(captions != 0, axis=-1)
    gap = lengths[:, :n, None] - lengths[:, None, n:]
    total = jnp.sum(similarity * jnp.exp(-(gap**2) / (2 * SIGMA**2)), axis=-1)
    present = jnp.sum(lengths[:, n:] > 0, axis=-1, keepdims=True)
    return SCALE / ORDERS * total / jnp.maximum(present, 1)


def _widen(captions: Array, width: int) -> Array:
    return jnp.pad(captions, [(0, 0), (0, 0), (0, width - captions.shape[2])])


def _counts(
    captions: Int[Array, "... T"], others: Int[Array, "... T"]
) -> Iterator[Int[Array, "... starts"]]:
    """For each order, how often `others` holds the n-gram that starts at each position."""
    words = captions[..., :, None]
    same_word: Bool[Array, "... T T"] = (words == others[..., None, :]) & (words != 0)
    same = same_word
    for last in range(ORDERS):
        if last:
            same = same[..., :-1, :-1] & same_word[..., last:, last:]
        yield jnp.sum(same, axis=-1)


def _idfs(table: Table, captions: Int[Array, "... T"]) -> Iterator[Float[Array, "... starts"]]:
    """For each order, the idf of the n-gram that starts at each position."""
    # No prefix has more extensions than there are words.
    halvings = len(table.levels[0].word).bit_length()
    entry = jnp.zeros_like(captions)
    for last, level in enumerate(table.levels):
        words = captions[..., last:]
        entry = _extend(level, entry[..., : words.shape[-1]], words, halvings)
        yield level.idf[entry]


def _extend(level: Level, prefix: Array, word: Array, halvings: int) -> Array:
    """The entry of each prefix followed by each word, by binary search among its extensions."""

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        above = (low < high) & (level.word[middle] < word)
        return jnp.where(above, middle + 1, low), jnp.where(above, high, middle)

    end = level.first[prefix + 1]
    entry, _ = jax.lax.fori_loop(0, halvings, halve, (level.first[prefix], end))
    return jnp.where((entry < end) & (level.word[entry] == word), entry, len(level.word) - 1)
