"""A part of a collection that covers it in proportion: the medoids of clusters of equal size.

The collection is halved again and again along its first principal component. So time grows as
n log k, and memory as n. Sums are in float64 and use no BLAS, so that threads change nothing.
"""

import numpy as np
from jaxtyping import Float, Int

SAMPLE, POWER_STEPS = 256, 8
"""The vectors that a principal component is estimated from, and the power iterations."""

Vectors = Float[np.ndarray, "images width"]


def evenly_spread(items: np.ndarray, most: int) -> np.ndarray:
    count = min(most, len(items))
    return items[np.arange(count) * len(items) // max(count, 1)]


def representatives(vectors: Vectors, count: int) -> Int[np.ndarray, " count"]:
    """The rows of `count` vectors, in order. Each stands for as many of the others."""
    chosen, clusters = [], [(np.arange(len(vectors)), min(count, len(vectors)))]
    while clusters:
        rows, share = clusters.pop()
        sample = vectors[evenly_spread(rows, SAMPLE)].astype(np.float64)
        centre = sample.mean(axis=0)
        if share == 1:
            chosen.append(rows[np.square(vectors[rows] - centre).sum(axis=1).argmin()])
            continue
        along = np.einsum("nw,w->n", vectors[rows], _principal_component(sample - centre))
        rows, half = rows[np.argsort(along, kind="stable")], share // 2
        cut = len(rows) * half // share
        clusters += [(rows[:cut], half), (rows[cut:], share - half)]
    return np.sort(chosen)


def _principal_component(centred: Vectors) -> Float[np.ndarray, " width"]:
    direction = centred[np.square(centred).sum(axis=1).argmax()]
    for _ in range(POWER_STEPS):
        direction = np.einsum("nw,n->w", centred, np.einsum("nw,w->n", centred, direction))
        direction /= np.abs(direction).max() or 1
    return direction
