import numpy as np
import pytest

from dgcn_jax import Captioner, DgcnError, Regions
from dgcn_jax.captioning.bank_model import save_bank
from dgcn_jax.pretrained.specs import make_spec

DOGS = [
    "Wow, so fluffy!",
    "A brown dog runs.",
    "A brown dog runs on grass.",
    "The dog runs on grass",
]
CATS = [f"A cat sleeps on sofa {n}." for n in range(30)]


@pytest.fixture
def bank(tmp_path):
    """The nearest sentence to the first axis is the odd one, and the cats lie along the second."""
    vectors = np.array([[1, 0], [0.99, 0.14], [0.98, 0.2], [0.98, 0.2]] + [[0, 1]] * 30, np.float16)
    save_bank(tmp_path / "bank", make_spec("siglip"), DOGS + CATS, vectors)
    return tmp_path / "bank"


def photo(*embedding):
    return Regions(np.ones((1, 2)), embedding=np.array(embedding))


def test_the_consensus_of_the_nearest_wins_and_not_the_nearest(bank):
    dog, cat = Captioner.load(bank).describe([photo(1, 0), photo(0, 1)], 3)
    assert dog.caption == "A brown dog runs on grass."
    assert set(dog.alternatives) == {DOGS[1], DOGS[3]}
    assert cat.caption in CATS
    assert 0 < dog.confidence < 1
    (best,) = Captioner.load(bank).best(photo(1, 0), 1)
    assert (best.text, best.score) == (dog.caption, dog.confidence)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"banned": ["DOG", "cat"]}, 0),
        ({"prefix": "the"}, 3),
        ({"min_words": 4, "max_words": 4}, 1),
    ],
)
def test_rules_pick_among_the_sentences(bank, rules, expected):
    assert Captioner.load(bank, **rules).caption(photo(1, 0)) == DOGS[expected]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda bank: Captioner.load(bank, beam=3), "only picks among its sentences"),
        (lambda bank: Captioner.load(bank, prefix="zebra"), "None of the model's sentences"),
        (lambda bank: Captioner.load([bank, bank]), "has no weights"),
        (lambda bank: Captioner.load(bank).explain(photo(1, 0)), "none to explain"),
        (
            lambda bank: Captioner.load(bank).caption(np.ones((1, 2))),
            "needs each image's embedding",
        ),
    ],
)
def test_what_a_bank_cannot_do_is_named(bank, call, cause):
    with pytest.raises(DgcnError, match=cause):
        call(bank)
