import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider

from dgcn_jax.training.phases.self_critical import STOP, Reward


def ended(*captions):
    return [[*caption.split(), STOP] for caption in captions]


@pytest.mark.parametrize("vocabulary", [2, 30, 400_000])
def test_with_no_penalty_it_is_the_official_cider(vocabulary):
    random = np.random.default_rng(vocabulary)

    def caption():
        return [f"w{n % vocabulary}" for n in random.zipf(1.3, random.integers(1, 14))]

    images = [[caption() for _ in range(random.integers(1, 6))] for _ in range(40)]
    samples = [[[], [*one[0], STOP], one[-1][:3] * 4, [*caption(), STOP]] for one in images]
    reward = Reward(images, 0)
    found = np.array([reward(image, own) for image, own in enumerate(samples)])
    references = {n: [" ".join([*words, STOP]) for words in one] for n, one in enumerate(images)}
    for column in range(4):
        written = {n: [" ".join(own[column])] for n, own in enumerate(samples)}
        np.testing.assert_allclose(
            found[:, column], Cider().compute_score(references, written)[1], atol=1e-4
        )
    assert found.max() > 1


def test_a_clumsy_repeat_loses_and_one_that_people_make_does_not():
    crowd = "a crowd of people are standing outside", "people are standing in a crowd"
    dogs = "a black dog and a brown dog", "two pets"
    others = [[f"a w{n} in a place".split()] for n in range(20)]
    images = [[text.split() for text in texts] for texts in (crowd, dogs)] + others
    plain, mended = Reward(images, 0), Reward(images, 1)
    samples = ended("a crowd of people are standing in a crowd", "a crowd of people in a street")
    assert plain(0, samples).argmax() == 0
    assert mended(0, samples).argmax() == 1
    assert mended(0, samples)[1] == pytest.approx(plain(0, samples)[1])
    pair = ended("a brown dog and a black dog")
    assert mended(1, pair) == pytest.approx(plain(1, pair))
