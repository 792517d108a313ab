"""95% intervals that cover the choice of images and of seeds."""

import dataclasses

import numpy as np
from jaxtyping import Float
from scipy import stats

PerImage = Float[np.ndarray, "seeds images"]


@dataclasses.dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float
    """Half the width of the 95% interval."""

    @property
    def within_noise(self) -> bool:
        return abs(self.mean) <= self.margin


def estimate(values: PerImage) -> Estimate:
    """The mean, with an interval for other test images and, given several, for other seeds."""
    return _with_margin(values.mean(), values.mean(axis=0), values.mean(axis=1))


def difference(ours: PerImage, theirs: PerImage, same_seeds: bool) -> Estimate:
    """Paired by image and, with `same_seeds`, by seed."""
    if same_seeds:
        return estimate(ours - theirs)
    by_image = ours.mean(axis=0) - theirs.mean(axis=0)
    return _with_margin(by_image.mean(), by_image, ours.mean(axis=1), theirs.mean(axis=1))


def _with_margin(mean: float, *samples: np.ndarray) -> Estimate:
    """The variances of the samples' means are added, with Welch-Satterthwaite's degrees."""
    varied = [x for x in samples if len(x) > 1]
    variances = np.array([x.var(ddof=1) / len(x) for x in varied])
    if not variances.any():
        return Estimate(float(mean), 0.0)
    freedom = variances.sum() ** 2 / (variances**2 / [len(x) - 1 for x in varied]).sum()
    return Estimate(float(mean), float(stats.t.ppf(0.975, freedom) * variances.sum() ** 0.5))
