import numpy as np
import pytest

from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.types import END, PAD


def captions(random, count, words=9):
    lengths = random.integers(1, 12, count)
    return [np.append(4 + random.zipf(1.4, length) % words, END) for length in lengths]


def text(tokens):
    return " ".join(f"w{token}" for token in tokens if token not in (END, PAD))


@pytest.mark.parametrize("words", [3, 9, 300])
def test_each_pair_has_the_scorers_cider_with_the_training_frequencies(words):
    random = np.random.default_rng(words)
    training = [captions(random, 3, words) for _ in range(40)]
    candidates, others = captions(random, 5, words + 2), captions(random, 7, words + 2)
    found = Frequencies.count(training).cider([*candidates, *others], 5)
    documents = [list(map(text, group)) for group in training]
    scorer = Scorer([[text(other)] for other in others], documents)
    expected = [scorer.cider_by_image([text(one)] * 7) / 100 for one in candidates]
    assert np.max(expected) > 0
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_weights_decide():
    frequencies = Frequencies.count([[np.array([word, END])] for word in range(4, 12)])
    dog, cat = np.array([4, 5, END]), np.array([6, 7, END])
    evidence = [dog, cat, np.array([PAD, PAD])]
    for weights, best in [([2, 1, 9], 0), ([1, 2, 9], 1)]:
        assert frequencies.agreement([dog, cat], evidence, np.array(weights)).argmax() == best


def test_without_its_phrases_a_phrase_is_as_rare_as_its_words_together():
    training = [[np.array([4, 5, 6 + n // 2])] for n in range(8)]
    whole = Frequencies.count(training)
    assert whole.of_words().arrays.keys() == {"keys-1", "idf-1"}
    pair = [np.array([4, 5, 6]), np.array([5, 4, 5, 6, 20])]
    # "5 4" is unseen, and yet made of words that every image has.
    assert whole.of_words().cider(pair, 1) > whole.cider(pair, 1) > 0


def test_candidates_of_the_same_words_tie_whatever_the_rounding(monkeypatch):
    dog, cat = np.array([4, 5, END]), np.array([6, 7, END])
    monkeypatch.setattr(Frequencies, "cider", lambda *_: np.array([[1.0], [0.5], [1.0000001]]))
    found = Frequencies({}).agreement([dog, cat, np.append(dog, PAD)], [dog], np.ones(1))
    assert found.tolist() == [1.0, 0.5, 1.0]
