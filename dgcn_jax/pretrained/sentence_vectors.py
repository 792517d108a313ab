"""Sentences to SigLIP's vectors. Each is embedded once, and then found in the user's cache."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float, Int
from tqdm import tqdm

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.siglip_text import TextTower, token_ids
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.storage.arrays import read_arrays, write_arrays
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import cache_folder

BATCH, PART = 16, 256
"""A killed run loses at most a part."""

Ids = Int[np.ndarray, "sentences length"]
Vectors = Float[np.ndarray, "sentences width"]


def sentence_vectors(checkpoint: Checkpoint, sentences: Sequence[str]) -> Vectors:
    """Unit vectors in float16. Sentences that differ only in case or punctuation share one."""
    ids = token_ids(checkpoint, sentences)
    folder = cache_folder() / "sentences" / digest(checkpoint.file("model.safetensors"))[:16]
    found: dict[bytes, np.ndarray | None] = dict.fromkeys(row.tobytes() for row in ids)

    def keep(part: Ids, vectors: Vectors) -> None:
        pairs = zip((row.tobytes() for row in part), vectors, strict=True)
        found.update((key, vector.copy()) for key, vector in pairs if key in found)

    for part in _cached(folder):
        keep(*part)
    if missing := [np.frombuffer(key, ids.dtype) for key, x in found.items() if x is None]:
        for part in _embedded(checkpoint, missing, len(found)):
            write_arrays(folder / _name(*part), {"ids": part[0], "vectors": part[1]})
            keep(*part)
    return np.array([found[row.tobytes()] for row in ids])


def _name(ids: Ids, vectors: Vectors) -> str:
    return f"{digest(ids.tobytes(), vectors.tobytes())[:32]}.safetensors"


def _cached(folder: Path) -> Iterator[tuple[Ids, Vectors]]:
    """A part is named by its content, so a damaged one is passed over and made again."""
    for file in sorted(folder.glob("*.safetensors")):
        with contextlib.suppress(DgcnError, KeyError):
            arrays = read_arrays(file)
            if file.name == _name(arrays["ids"], arrays["vectors"]):
                yield arrays["ids"], arrays["vectors"]


def _embedded(
    checkpoint: Checkpoint, rows: Sequence[np.ndarray], total: int
) -> Iterator[tuple[Ids, Vectors]]:
    graph, weights = nnx.split(TextTower(checkpoint))

    @jax.jit
    def forward(weights: nnx.State, ids: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return nnx.merge(graph, weights)(ids).astype(np.float16)

    done = total - len(rows)
    with tqdm(None, "Embedding", total, initial=done, unit="sentence", delay=2) as bar:
        for part in chunks(rows, PART):
            vectors = []
            for batch in chunks(part, BATCH):
                full = np.resize(batch, (BATCH, len(batch[0])))
                vectors.append(np.asarray(forward(weights, full))[: len(batch)])
                bar.update(len(batch))
            yield np.array(part), np.concatenate(vectors)
