import numpy as np
import pytest

from dgcn_jax.retrieval.representatives import representatives


def test_subjects_keep_their_shares_and_outliers_are_left_out():
    random, sizes = np.random.default_rng(0), [600, 300, 90]
    subject = random.permutation(np.repeat([0, 1, 2, 3], [*sizes, 10]))
    noise = np.where(subject == 3, 3, 0.1)[:, None] * random.normal(size=(1000, 16))
    vectors = (random.normal(size=(4, 16))[subject] + noise).astype(np.float16)
    chosen = representatives(vectors, 100)
    assert len(set(chosen)) == 100
    assert np.bincount(subject[chosen], minlength=4) == pytest.approx([60, 30, 9, 0], abs=1)


@pytest.mark.parametrize("count", [1, 6, 7, 9])
def test_equal_vectors_give_as_many_rows_as_there_can_be(count):
    assert len(set(representatives(np.ones((7, 3), np.float16), count))) == min(count, 7)
