"""CIDEr-D (Vedantam et al., 2015), which `pycocoevalcap` and the papers call CIDEr."""

import numpy as np

from dgcn_jax.metrics.ngrams import ORDERS, WORD_MASK, Counts, pack

SIGMA = 6.0
SCALE = 10.0


def inverse_frequencies(
    image: np.ndarray, ngram: np.ndarray, images: int, ngrams: int = 0
) -> np.ndarray:
    """log(images / images that hold it), for each n-gram number, from all their occurrences.

    Those of the first `ngrams` that never occur weigh as if one image held them.
    """
    pairs = np.sort(pack(image, ngram))
    distinct = pairs[np.diff(pairs, prepend=-1) != 0]
    return np.log(images / np.bincount(distinct & WORD_MASK, minlength=ngrams).clip(min=1))


def cider(candidates: Counts, references: Counts, documents: Counts) -> np.ndarray:
    """Each image's score, from 0 to 10. N-grams weigh by how rare they are in `documents`."""
    image, similarity = references.image, np.zeros(len(references.image))
    images = documents.image[-1] + 1
    for order, held in enumerate(documents.orders):
        sentence, ngram = held.nonzero()
        weight = inverse_frequencies(documents.image[sentence], ngram, images, held.shape[1]) ** 2
        ours, theirs = candidates.orders[order][image], references.orders[order]
        norms = np.sqrt((ours**2 @ weight) * (theirs**2 @ weight))
        similarity += (ours.minimum(theirs) * theirs) @ weight / np.where(norms > 0, norms, 1)
    gap = candidates.lengths[image] - references.lengths
    similarity *= np.exp(-(gap**2) / (2 * SIGMA**2))
    return SCALE / ORDERS * np.bincount(image, similarity) / np.bincount(image)
