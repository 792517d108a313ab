"""A metric as statistics that add up over images, and its 95% t intervals over images and seeds."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

FIT = "SigLIPScore"
_RANGES = {"CIDEr": (0.0, 1000.0), FIT: (-np.inf, np.inf)}
PerImage = Float[np.ndarray, "seeds images"]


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


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]
    p_value: float
    """Two-sided, against a true value of 0."""


def estimate(values: PerImage) -> Estimate:
    """Of the mean."""
    return _t_test(values.mean(), values.mean(axis=0), values.mean(axis=1))


def difference(ours: PerImage, theirs: PerImage, same_seeds: bool) -> Estimate:
    """Paired by image and, with `same_seeds`, by seed."""
    if same_seeds:
        return estimate(ours - theirs)
    by_image = ours.mean(axis=0) - theirs.mean(axis=0)
    return _t_test(by_image.mean(), by_image, ours.mean(axis=1), theirs.mean(axis=1))


def score_interval(metric: str, values: PerImage) -> tuple[float, float]:
    """Cut to the scores that the metric can give."""
    (low, high), (least, most) = estimate(values).interval, _RANGES.get(metric, (0.0, 100.0))
    return max(low, least), min(high, most)


def _t_test(mean: float, *samples: np.ndarray) -> Estimate:
    """The variances of the samples' means are added, with Welch-Satterthwaite's degrees."""
    mean, varied = float(mean), [x for x in samples if len(x) > 1]
    variances = np.array([x.var(ddof=1) / len(x) for x in varied])
    if not variances.any():
        return Estimate(mean, (mean, mean), 0.0 if varied and mean else 1.0)
    freedom = variances.sum() ** 2 / (variances**2 / [len(x) - 1 for x in varied]).sum()
    error = variances.sum() ** 0.5
    margin = float(special.stdtrit(freedom, 0.975) * error)
    p_value = float(2 * special.stdtr(freedom, -abs(mean) / error))
    return Estimate(mean, (mean - margin, mean + margin), p_value)
