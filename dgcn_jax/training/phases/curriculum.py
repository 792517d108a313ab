"""Eq. 14: the pairs of the M stages that come before training on the whole set."""

import numpy as np
from jaxtyping import Float, Int


def stage_pairs(
    difficulty: Float[np.ndarray, " pairs"], stages: int, schedule: str, random: np.random.Generator
) -> list[Int[np.ndarray, " chosen"]]:
    """Sorts the pairs into M buckets, and gives each stage a fresh 1/M of some of them.

    Stage i draws on the i easiest buckets under `annealing`, and on all under `literal`.
    """
    easiest_first = np.lexsort((random.permutation(len(difficulty)), difficulty))
    shares = [
        np.array_split(random.permutation(bucket), stages)
        for bucket in np.array_split(easiest_first, stages)
    ]
    # A bucket's shares are taken in order from its first stage on, since those of a tiny bucket
    # are empty at the end.
    if schedule == "annealing":
        return [np.concatenate([shares[b][i - b] for b in range(i + 1)]) for i in range(stages)]
    return [np.concatenate([shares[b][i - b] for b in range(stages)]) for i in range(stages)]
