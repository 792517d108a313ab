import pytest

from dgcn_jax.text.english import things


@pytest.mark.parametrize(
    ("caption", "phrases"),
    [
        (
            "A man wearing a black and white hat sits by a potted plant.",
            "A man|a black and white hat|a potted plant.",
        ),
        (
            "A shed with saws, an axe, and a box of nails in the background.",
            "A shed|saws,|an axe,|a box of nails",
        ),
        ("Two boats are moored next to a tall building.", "Two boats|a tall building."),
        ('A sign that says "A dog and a cat" for a shop.', "A sign"),
        ("A black and white photo of a tram.", "a tram."),
    ],
)
def test_the_things_of_a_caption_are_its_new_noun_phrases(caption, phrases):
    words = caption.split()
    assert "|".join(" ".join(words[x.start : x.stop]) for x in things(words)) == phrases
