import numpy as np
import pytest
from scipy import stats

from dgcn_jax.metrics.measure import difference, estimate
from dgcn_jax.metrics.scores import Scorer


def test_with_one_seed_it_is_students_test():
    values = np.random.default_rng(0).normal(1, 3, (1, 40))
    found, expected = estimate(values), stats.ttest_1samp(values[0], 0)
    assert found.interval == pytest.approx(expected.confidence_interval())
    assert found.p_value == pytest.approx(expected.pvalue)


def covers(found):
    return found.interval[0] <= 0 <= found.interval[1]


@pytest.mark.parametrize("between_seeds", [0, 0.3, 3])
def test_the_interval_covers_images_and_seeds(between_seeds):
    random, covered = np.random.default_rng(0), []
    for _ in range(600):
        values = random.normal(0, 3, 100) + random.normal(0, between_seeds, (3, 1))
        covered.append(covers(estimate(values + random.normal(0, 1, (3, 100)))))
    assert 0.92 < np.mean(covered) < 0.99


def test_rows_with_other_seeds_get_an_interval_that_covers():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        a, b = (random.normal(0, 1, (n, 1)) + random.normal(0, 3, 100) for n in (3, 5))
        covered.append(covers(difference(a, b, same_seeds=False)))
    assert 0.92 < np.mean(covered) < 0.99


def test_bleus_interval_is_as_wide_as_a_bootstraps():
    random = np.random.default_rng(0)
    references = random.choice(list("abcdefgh"), (100, 9))
    captions = np.where(random.random((100, 9)) < 0.3, "z", references)
    scores = Scorer([[" ".join(one)] for one in references]).score(list(map(" ".join, captions)))
    bleu = scores.measures["BLEU-4"]
    resampled = 100 * bleu.formula(bleu.statistics[random.integers(0, 100, (2000, 100))].sum(1))
    expected = np.percentile(resampled, [2.5, 97.5])
    assert scores.intervals()["BLEU-4"] == pytest.approx(expected, abs=0.1 * np.ptp(expected))
