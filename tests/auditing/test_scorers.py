import numpy as np
import pytest

from dgcn_jax.auditing.scorers import PairScorers
from tests.auditing.subjects import write_subjects

WRONG = list(range(3, 200, 9))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return write_subjects(tmp_path_factory.mktemp("noisy"), WRONG, images=200)


def test_negatives_are_other_training_images_of_the_same_fold(tmp_path):
    dataset = write_subjects(tmp_path, images=23)
    scorers = PairScorers(dataset, dataset.split("val"))
    assert (scorers.photos[1:] < 23).all()
    assert (scorers.photos[1:] != scorers.image).all()
    assert (scorers.fold[scorers.photos] == scorers.fold[scorers.image]).all()


def test_held_out_pairs_are_scored_and_not_learned_from(noisy, tmp_path):
    other = write_subjects(tmp_path, [*WRONG, 204], images=200)
    both = PairScorers(noisy), PairScorers(other, other.split("val"))
    alone, beside = (scorers.best(scorers.by_words) for scorers in both)
    np.testing.assert_allclose(beside[:200], alone, atol=1e-4)
    assert beside[200:].argmin() == 4


def test_a_scorer_that_knows_nothing_has_no_say(noisy):
    scorers = PairScorers(noisy)
    blind = 100 * np.random.default_rng(0).normal(size=scorers.photos.shape)
    scores = scorers.best(scorers.by_words, blind)
    np.testing.assert_allclose(scores, scorers.best(scorers.by_words), atol=0.01)
