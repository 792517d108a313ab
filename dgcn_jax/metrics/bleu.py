"""BLEU (Papineni et al., 2002): over a corpus as in `pycocoevalcap`, and for single pairs."""

from collections.abc import Sequence

import numpy as np

from dgcn_jax.metrics.ngrams import ORDERS, WORD_MASK, References, Sentences, pack

# `pycocoevalcap` adds these to each ratio. They decide the scores of single images.
_TINY, _SMALL = 1e-15, 1e-9


def bleu_statistics(
    candidates: Sentences, references: References, matches: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """[images, 10]: the length, the closest reference's, then matched and all n-grams by order."""
    lengths, reference_lengths = candidates.lengths, references.sentences.lengths
    # Of two references equally close in length, the shorter counts.
    ranked = pack(np.abs(reference_lengths - lengths[references.image]), reference_lengths)
    first = np.cumsum(references.per_image) - references.per_image
    columns = [lengths, np.minimum.reduceat(ranked, first) & WORD_MASK]
    for order, (rows, reference_rows) in enumerate(matches):
        counts = candidates.orders[order]
        allowed = np.zeros_like(counts.count)
        np.maximum.at(allowed, rows, references.sentences.orders[order].count[reference_rows])
        matched = np.bincount(counts.sentence, np.minimum(counts.count, allowed), len(lengths))
        columns += [matched, np.maximum(lengths - order, 0)]
    return np.stack(columns, axis=-1, dtype=np.float64)


def bleu(statistics: np.ndarray, order: int) -> np.ndarray:
    """BLEU-`order` from 0 to 1, for rows of `bleu_statistics` or sums of them."""
    precisions = (statistics[..., 2::2] + _TINY) / (statistics[..., 3::2] + _SMALL)
    shortfall = (statistics[..., 1] + _SMALL) / (statistics[..., 0] + _TINY)
    brevity = np.exp(np.minimum(1 - shortfall, 0))
    return brevity * precisions[..., :order].prod(axis=-1) ** (1 / order)


def bleu_by_reference(
    candidates: Sentences, references: References
) -> tuple[np.ndarray, np.ndarray]:
    """BLEU-1 and smoothed BLEU-4, from 0 to 1, of each image's candidate against each reference.

    Orders above the first get one more match and one more n-gram (Lin and Och, 2004; NLTK's
    `method2`).
    """
    length, precisions = candidates.lengths[references.image], []
    for order, (rows, reference_rows) in enumerate(references.matches(candidates)):
        ours, theirs = candidates.orders[order], references.sentences.orders[order]
        clipped = np.minimum(ours.count[rows], theirs.count[reference_rows])
        matched = np.bincount(theirs.sentence[reference_rows], clipped, len(length))
        precisions.append((matched + (order > 0)) / (np.maximum(length - order, 1) + (order > 0)))
    brevity = np.exp(np.minimum(1 - references.sentences.lengths / np.maximum(length, 1), 0))
    return brevity * precisions[0], brevity * np.prod(precisions, axis=0) ** (1 / ORDERS)
