"""The feature `text_embedding`: a sentence's vector from SigLIP's text tower."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float
from tqdm import tqdm

from dgcn_jax.features import cache
from dgcn_jax.pretrained.siglip import TextTower, token_ids
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.storage.digests import digest

BATCH = 16


def sentence_vectors(
    checkpoint: Checkpoint, sentences: Sequence[str]
) -> Float[np.ndarray, "sentences width"]:
    """Unit vectors in float16. Sentences that differ only in case or punctuation share one."""
    ids, tower = token_ids(checkpoint, sentences), checkpoint.digest
    keys = [cache.key("text_embedding", tower, digest(row.tobytes())) for row in ids]
    rows = dict(zip(keys, ids, strict=True))
    vectors = {key: content for key in rows if (content := cache.get(key))}
    if missing := [key for key in rows if key not in vectors]:
        stream = _embedded(checkpoint, [rows[key] for key in missing])
        bar = tqdm(stream, "Embedding", len(rows), initial=len(vectors), unit="sentence", delay=2)
        for key, vector in zip(missing, bar, strict=True):
            vectors[key] = vector.tobytes()
            cache.put(key, vectors[key])
        cache.trim()
    return np.array([np.frombuffer(vectors[key], np.float16) for key in keys])


def _embedded(checkpoint: Checkpoint, rows: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    graph, weights = nnx.split(TextTower(checkpoint))

    @jax.jit
    def forward(weights: nnx.State, ids: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return nnx.merge(graph, weights)(ids).astype(np.float16)

    for batch in chunks(rows, BATCH):
        full = np.resize(batch, (BATCH, len(batch[0])))
        yield from np.asarray(forward(weights, full))[: len(batch)]
