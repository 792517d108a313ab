"""Eq. 3: each image's nearest training images by L2 distance, exactly, a block at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from tqdm import tqdm

from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.runtime.mesh import compiler_options

BLOCK = 512
SPARE_CANDIDATES = 16
COPY_DISTANCE = 1e-3
"""As a share of a vector's length. Float16 rounding moves a photo's vector less than this."""


def _candidates(queries: Array, bank: Array, half_norms: Array, count: int) -> Array:
    closeness = jnp.einsum("qf,bf->qb", queries, bank, precision="highest") - half_norms
    return jax.lax.top_k(closeness, count)[1]


@jax.jit
def _centred(bank: Array, centre: Array) -> tuple[Array, Array]:
    centred = bank - centre
    return centred, jnp.einsum("bf,bf->b", centred, centred, precision="highest") / 2


class Index:
    """One vector for each training image."""

    def __init__(self, vectors: Float[np.ndarray, "bank feature"]) -> None:
        self.vectors = vectors
        # Centring keeps a large common offset from using up the precision of the products.
        self._centre = vectors.mean(axis=0, dtype=np.float32)
        self._candidates = jax.jit(
            _candidates, static_argnums=3, compiler_options=compiler_options()
        )
        self._centred, self._half_norms = _centred(vectors, self._centre)

    def nearest(
        self,
        queries: Float[np.ndarray, "queries feature"],
        count: int,
        own: Int[np.ndarray, " queries"] | None = None,
    ) -> Int[np.ndarray, "queries count"]:
        """The rows of the `count` nearest vectors, nearest first, never the image itself.

        `own` is each query's row in the bank, or -1. A query with no row is taken to be the bank's
        nearest image if it is a copy of it, as when a training photo is captioned.
        """
        own = np.full(len(queries), -1) if own is None else own
        result = np.empty((len(queries), count), np.int32)
        for block in chunks(tqdm(range(len(own)), "Neighbours", unit="image", delay=5), BLOCK):
            result[block] = self._search(queries[block].astype(np.float32), count, own[block])
        return result

    def distance(self, queries: Float[np.ndarray, "queries feature"]) -> np.ndarray:
        """To the nearest vector, even if that is the query's own."""
        wide = queries.astype(np.float32)
        rows = self._candidates(wide - self._centre, self._centred, self._half_norms, 1)[:, 0]
        return np.linalg.norm(self.vectors[np.asarray(rows)] - wide, axis=1)

    def _search(self, queries: np.ndarray, count: int, own: np.ndarray) -> np.ndarray:
        wanted = min(count + 1 + SPARE_CANDIDATES, len(self.vectors))
        rows = np.sort(
            self._candidates(queries - self._centre, self._centred, self._half_norms, wanted)
        )
        # The matrix product only shortlists. Plain differences decide the order, and rows the ties.
        distance = np.stack(
            [np.linalg.norm(self.vectors[column] - queries, axis=1) for column in rows.T], axis=1
        )
        is_copy = distance.min(axis=1) <= COPY_DISTANCE * np.linalg.norm(queries, axis=1)
        closest = rows[np.arange(len(rows)), distance.argmin(axis=1)]
        distance[rows == np.where((own < 0) & is_copy, closest, own)[:, None]] = np.inf
        return np.take_along_axis(rows, distance.argsort(axis=1, kind="stable")[:, :count], axis=1)
