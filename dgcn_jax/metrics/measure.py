"""A metric as statistics that add up over images, which is what lets it be resampled."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

RESAMPLES = 1000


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
        without = self.formula(total - self.statistics)
        return self.formula(total) + others * (without.mean() - without)


def bootstrap(measures: Sequence[Measure], seed: int) -> np.ndarray:
    """[measures, RESAMPLES]: scores on images drawn with replacement, the same for each measure."""
    statistics = np.concatenate([measure.statistics for measure in measures], axis=1)
    images = len(statistics)
    random = np.random.default_rng(seed)
    draws = (random.integers(images, size=images) for _ in range(RESAMPLES))
    sums = np.stack([np.bincount(drawn, minlength=images) @ statistics for drawn in draws])
    ends = np.cumsum([measure.statistics.shape[1] for measure in measures])
    parts = np.split(sums, ends[:-1], axis=1)
    return np.stack([measure.formula(part) for measure, part in zip(measures, parts, strict=True)])
