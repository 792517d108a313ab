"""A metric as statistics that add up over images, so that each can be left out in turn."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Measure:
    statistics: np.ndarray
    """[images, columns]."""
    formula: Callable[[np.ndarray], np.ndarray]
    """From one image's statistics, or their sum over many, to the score. Acts on the last axis."""

    @classmethod
    def mean_of(cls, scores: np.ndarray | Sequence[float]) -> "Measure":
        statistics = np.stack([scores, np.ones(len(scores))], axis=-1)
        return cls(statistics, lambda sums: sums[..., 0] / sums[..., 1])

    def pseudo_values(self) -> np.ndarray:
        """The jackknife's: their mean is the score, and their variance gives the score's.

        For a mean they are the images' own scores. BLEU is no mean, and needs them to be paired.
        """
        total, others = self.statistics.sum(axis=0), len(self.statistics) - 1
        without = self.formula(total - self.statistics) if others else np.zeros(1)
        return self.formula(total) + others * (without.mean() - without)
