"""BLEU (Papineni et al., 2002): over a corpus as in `pycocoevalcap`, and for single pairs."""

from collections.abc import Sequence

import numpy as np

from dgcn_jax.metrics.ngrams import (
    ORDERS,
    WORD_BITS,
    WORD_MASK,
    ByImage,
    Counts,
    Words,
    count_ngrams,
    pack,
)

# `pycocoevalcap` adds these to each ratio. They decide the scores of single images.
_TINY, _SMALL = 1e-15, 1e-9


def bleu_statistics(candidates: Counts, references: Counts) -> np.ndarray:
    """[images, 10]: the length, the closest reference's, then matched and all n-grams by order."""
    lengths, image = candidates.lengths, references.image
    # Of two references equally close in length, the shorter counts.
    ranked = pack(np.abs(references.lengths - lengths[image]), references.lengths)
    first = np.searchsorted(image, candidates.image)
    columns = [lengths, np.minimum.reduceat(ranked, first) & WORD_MASK]
    for order, theirs in enumerate(references.orders):
        # An n-gram counts as often as it matches the one reference that has it most.
        clipped = candidates.orders[order][image].minimum(theirs).tocoo()
        keys, place = np.unique(pack(image[clipped.row], clipped.col), return_inverse=True)
        np.maximum.at(most := np.zeros(len(keys)), place, clipped.data)
        matched = np.bincount(keys >> WORD_BITS, most, len(lengths))
        columns += [matched, np.maximum(lengths - order, 0)]
    return np.stack(columns, axis=-1, dtype=np.float64)


def bleu(statistics: np.ndarray, order: int) -> np.ndarray:
    """BLEU-`order` from 0 to 1, for rows of `bleu_statistics` or sums of them."""
    precisions = (statistics[..., 2::2] + _TINY) / (statistics[..., 3::2] + _SMALL)
    shortfall = (statistics[..., 1] + _SMALL) / (statistics[..., 0] + _TINY)
    brevity = np.exp(np.minimum(1 - shortfall, 0))
    return brevity * precisions[..., :order].prod(axis=-1) ** (1 / order)


def bleu_by_reference(
    candidates: Sequence[Words], references: ByImage
) -> tuple[np.ndarray, np.ndarray]:
    """BLEU-1 and smoothed BLEU-4, from 0 to 1, of each image's candidate against each reference.

    Orders above the first get one more match and one more n-gram (Lin and Och, 2004; NLTK's
    `method2`).
    """
    ours, theirs = count_ngrams(candidates, references)
    length, precisions = ours.lengths[theirs.image], []
    for order, counts in enumerate(theirs.orders):
        matched = ours.orders[order][theirs.image].minimum(counts).sum(axis=1)
        precisions.append((matched + (order > 0)) / (np.maximum(length - order, 1) + (order > 0)))
    brevity = np.exp(np.minimum(1 - theirs.lengths / np.maximum(length, 1), 0))
    return brevity * precisions[0], brevity * np.prod(precisions, axis=0) ** (1 / ORDERS)
