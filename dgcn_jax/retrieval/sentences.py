"""Sentences without photos, looked up by SigLIP's similarity of a sentence to a photo."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

NEAREST, SHARPNESS = 24, 20.0
"""A photo takes this many sentences, weighted by a softmax of this times their cosines."""

Vectors = Float[np.ndarray, "items width"]


@dataclasses.dataclass(frozen=True)
class Sentences:
    """As a data set holds them."""

    texts: Sequence[str]
    vectors: Vectors
    nearest: Int[np.ndarray, "sentences nearest"]
    """Each one's nearest others."""


@dataclasses.dataclass(frozen=True)
class SentenceBank:
    vectors: Vectors
    tokens: Int[np.ndarray, "sentences length"] | None = None

    @functools.cached_property
    def _wide(self) -> Vectors:
        return self.vectors.astype(np.float32)

    @functools.cached_property
    def _mean(self) -> Float[np.ndarray, " width"]:
        return self._wide.mean(axis=0)

    def nearest(
        self, embeddings: Vectors, among: Int[np.ndarray, " rows"] | None = None
    ) -> tuple[Int[np.ndarray, "photos nearest"], Float[np.ndarray, "photos nearest"]]:
        """Each photo's rows, nearest first, and their weights."""
        cosines = embeddings.astype(np.float16).astype(np.float32) @ self._wide.T
        among = np.arange(len(self.vectors)) if among is None else among
        count, cosines = min(NEAREST, len(among)), cosines[:, among]
        best = np.sort(np.argpartition(-cosines, count - 1, axis=1)[:, :count])
        top = np.take_along_axis(cosines, best, axis=1)
        order = np.argsort(-top, axis=1, kind="stable")
        weights = np.exp(SHARPNESS * np.take_along_axis(top, order, axis=1))
        rows = among[np.take_along_axis(best, order, axis=1)]
        return rows, weights / weights.sum(axis=1, keepdims=True)

    def retrieved_mean(
        self, rows: Int[np.ndarray, "items nearest"], weights: Float[np.ndarray, "items nearest"]
    ) -> Vectors:
        """Their weighted mean less the bank's, with entries of about unit size.

        Photos and sentences lie far apart in SigLIP's space. This is of one kind for both.
        """
        mean = np.einsum("in,inw->iw", weights.astype(np.float32), self._wide[rows]) - self._mean
        return mean / np.sqrt(np.square(mean).mean(axis=1, keepdims=True) + 1e-12)
