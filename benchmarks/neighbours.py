"""Time and peak memory of the exact neighbour search at COCO's size, checked by brute force."""

import argparse
import resource
import sys
import time

import numpy as np

from dgcn_jax.config.schema import STORED_NEIGHBOURS
from dgcn_jax.retrieval.neighbours import Index

WIDTH, CLUSTERS, SAMPLE = 2048, 200, 20


def make_vectors(count: int) -> np.ndarray:
    """Clustered and non-negative, as pooled features are."""
    random = np.random.default_rng(0)
    centres = random.random((CLUSTERS, WIDTH), np.float32)
    vectors = np.empty((count, WIDTH), np.float16)
    for part in np.array_split(vectors, 100):
        noise = random.random(part.shape, np.float32)
        part[:] = centres[random.integers(CLUSTERS, size=len(part))] + noise
    return vectors


def brute_force(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    queries, blocks = vectors[rows].astype(np.float64), []
    for part in np.array_split(vectors, 1000):
        exact = part.astype(np.float64)
        blocks.append([((exact - query) ** 2).sum(axis=1) for query in queries])
    distance = np.concatenate(blocks, axis=1)
    distance[np.arange(len(rows)), rows] = np.inf
    return distance.argsort(axis=1, kind="stable")[:, :STORED_NEIGHBOURS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=113_287)
    parser.add_argument("--every", type=int, default=1, help="search for every nth vector only")
    args = parser.parse_args()
    count, own = args.vectors, np.arange(0, args.vectors, args.every)
    vectors = make_vectors(count)
    start = time.perf_counter()
    found = Index(vectors).nearest(vectors[:: args.every], STORED_NEIGHBOURS, own)
    seconds = time.perf_counter() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    rows = np.linspace(0, len(own) - 1, SAMPLE).astype(int)
    equal = int((found[rows] == brute_force(vectors, own[rows])).all(axis=1).sum())
    print(f"{len(own):,} queries in {count:,} x {WIDTH:,}: {seconds:.0f} s, peak {memory:.2f} GB")
    print(f"Equal to brute force in float64, order included: {equal} of {SAMPLE} sampled images")
    sys.exit(equal < SAMPLE)


if __name__ == "__main__":
    main()
