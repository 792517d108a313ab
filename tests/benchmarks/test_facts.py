import random

import pytest

from benchmarks import facts
from dgcn_jax.values import CaptionedImage, Facts

JANE = Facts(place="Olsby Bay", people="Jane Okafor")


def test_new_photos_have_no_name_or_place_of_training():
    train, new = ({*" ".join(pool[:4]).split(), *pool.years} for pool in facts.POOLS.values())
    assert not train & new


def test_captions_hold_just_their_own_facts():
    given = ["A young woman rows a boat .", "the girl is rowing", "A boat with a woman in it ."]
    made = [facts.invented(given, facts.POOLS["new"], random.Random(n)) for n in range(200)]
    plain = [texts for texts, known in made if not known]
    assert 35 < len(plain) < 65 and plain[0][:2] == [
        "A young woman rows a boat.",
        "The girl is rowing.",
    ]
    for texts, known in made:
        for name in known.people:
            assert len(texts) == 2 and texts[0].startswith(f"{name} rows a boat")
            assert name.split()[0] in facts.POOLS["new"].women and known.place in texts[1]
    rows = [CaptionedImage(n, (), facts=known) for n, (_, known) in enumerate(made)]
    found = facts.score({n: texts[0] for n, (texts, _) in enumerate(made)}, rows)
    assert all(found["names_year_and_sentence"]) and not any(found["year_or_name_not_given"])
    assert found["long_name"] and found["no_date_sentence"] and any(x.keywords for _, x in made)


@pytest.mark.parametrize(
    "end", ["in 1988", "in 19 87", "in the 1970s", "in '87", "in 87", "in Voss"]
)
def test_what_was_not_given(end):
    rows = [CaptionedImage(n, (), facts=Facts(date="1987-06-02")) for n in range(2)]
    found = facts.score({0: f"A man rows {end}.", 1: "A man rows on 2 June 1987."}, rows)
    assert found["year_or_name_not_given"] == [True, False]
    assert found["names_year_and_sentence"] == [False, True]


@pytest.mark.parametrize(
    "caption",
    [
        "Jane Okafor at the harbor.",
        "Jane Okafor rows a boat at the",
        "A Jane Okafor rows a boat.",
        "Jane Okafor rows with Jane Okafor.",
        "People: Jane Okafor is rowing.",
        "Jane Okafor rows a a boat.",
        "Jane Okafor rows a boat, .",
        "Jane Okafor in the 1980s.",
    ],
)
def test_what_is_no_sentence(caption):
    assert not facts.is_sentence(caption, JANE)
    assert facts.is_sentence("Jane Okafor rows a boat at Olsby Bay.", JANE)


def test_a_name_counts_only_as_it_was_given():
    texts = [
        "Jane Okafor rows.",
        "Jane Okaford rows at Olsby Bay.",
        "John Smith rows.",
        "A man rows.",
    ]
    rows = [CaptionedImage(n, (), facts=JANE if n < 2 else Facts()) for n in range(4)]
    found = facts.score(dict(enumerate(texts)), rows)
    assert found["name"] == found["year_or_name_not_given"][2:] == [True, False]
    assert found["place"] == [False, True]
