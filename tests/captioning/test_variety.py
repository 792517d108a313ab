import pytest

from dgcn_jax import Description
from dgcn_jax.captioning.variety import Variety


def described(caption):
    return Description(caption, 0.5, True, None, (), False)


@pytest.mark.parametrize(
    ("captions", "distinct", "warns"),
    [
        (["A dog.", "a dog"] * 9 + ["a cat", "a bird"], 15, True),
        ([f"dog {n % 4}" for n in range(100)], 4, True),
        ([f"dog {n % 10}" for n in range(20)], 50, False),
        (["a dog"] * 2, 50, False),
    ],
)
def test_captions_that_are_nearly_all_the_same_draw_a_warning(captions, distinct, warns):
    variety = Variety()
    for caption in captions:
        variety.add(described(caption))
    assert (variety.shares()["distinct"], bool(variety.warnings())) == (distinct, warns)


@pytest.mark.parametrize(
    ("caption", "warns"),
    [
        ("a white and and and and", True),
        ("a kitchen with a kitchen with a kitchen with", True),
        ("A man in a hat and a woman in a coat sit on a bench.", False),
    ],
)
def test_captions_that_repeat_their_words_draw_a_warning(caption, warns):
    variety = Variety()
    variety.add(described(caption))
    assert any("repeat their words" in text for text in variety.warnings()) == warns
