"""Batch plans: pure functions from a step to its image-caption pairs.

Plain epochs, a curriculum stage and the M folds are the same plan over different sets of pairs.
Resuming needs only the step.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.types import Tokens

SLOT_CAPTIONS = 8
"""An image with more captions takes several slots, since attention is quadratic in a row."""

Slot = Int[np.ndarray, " pairs"]
"""Pairs of one image, which share one run of the encoder."""


def deal(captions: Sequence[Tokens], lanes: int) -> list[list[Tokens]]:
    """The longest caption first, each to the lane that is then shortest."""
    dealt: list[list[Tokens]] = [[] for _ in range(lanes)]
    filled = [0] * lanes
    for tokens in sorted(captions, key=len, reverse=True):
        lane = filled.index(min(filled))
        dealt[lane].append(tokens)
        filled[lane] += len(tokens)
    return dealt


@dataclasses.dataclass(frozen=True)
class Pairs:
    """The training split's image-caption pairs, in the order of their images."""

    image: Int[np.ndarray, " pairs"]
    tokens: Sequence[Int[np.ndarray, " tokens"]]

    def __len__(self) -> int:
        return len(self.image)

    def slots(self, chosen: Int[np.ndarray, " pairs"]) -> list[Slot]:
        chosen = np.sort(chosen)
        by_image = np.split(chosen, np.flatnonzero(np.diff(self.image[chosen])) + 1)
        return [np.array(part) for pairs in by_image for part in chunks(pairs, SLOT_CAPTIONS)]

    def lengths(self, slots: Iterable[Slot], lanes: int = 1) -> Int[np.ndarray, " slots"]:
        """Of each slot's longest lane."""
        dealt = (deal([self.tokens[pair] for pair in slot], lanes) for slot in slots)
        return np.array([max(sum(map(len, lane)) for lane in slot) for slot in dealt], int)


def row_widths(
    lengths: Int[np.ndarray, " slots"], shapes: int, multiple: int = 4
) -> Int[np.ndarray, " shapes"]:
    """At most `shapes` row widths. Each costs a compilation and saves padding."""
    # Lengths have a long tail, so each width takes two thirds of the slots that are left.
    shares = [1 - 3.0**-n for n in range(1, shapes)] + [1.0]
    return np.unique(np.ceil(np.quantile(lengths, shares) / multiple).astype(int) * multiple)


class Plan:
    """Shuffled passes over one set of slots for each model that is trained at once."""

    def __init__(
        self,
        pairs: Pairs,
        sets: Sequence[Sequence[Slot]],
        batch_images: int,
        seed: Sequence[int],
        widths: Int[np.ndarray, " shapes"],
        lanes: int = 1,
    ) -> None:
        self.batch_images, self.lanes = batch_images, lanes
        self.steps_per_pass = -(-max(map(len, sets)) // batch_images)
        self.pairs = sum(map(len, sets[0]))
        self._sets, self._seed = sets, seed
        self._widths = [
            widths[np.searchsorted(widths, pairs.lengths(slots, lanes))] for slots in sets
        ]
        self._batches = functools.lru_cache(2)(self._shuffle)

    def _shuffle(self, pass_number: int) -> list[list[np.ndarray]]:
        """Slots of one width share batches, and all models meet the wide ones at one step."""
        random = np.random.default_rng([*self._seed, pass_number])
        order = random.permutation(self.steps_per_pass)
        batches = []
        for widths in self._widths:
            by_width = np.lexsort((random.permutation(len(widths)), widths))
            parts = np.array_split(by_width, self.steps_per_pass)
            batches.append([parts[index] for index in order])
        return batches

    def __getitem__(self, step: int) -> tuple[list[list[Slot]], int]:
        """Each model's slots at `step`, and the row width that holds them all."""
        pass_number, index = divmod(step, self.steps_per_pass)
        chosen = [batches[index] for batches in self._batches(pass_number)]
        width = max(w[c].max(initial=0) for w, c in zip(self._widths, chosen, strict=True))
        return [[s[i] for i in c] for s, c in zip(self._sets, chosen, strict=True)], int(width)
