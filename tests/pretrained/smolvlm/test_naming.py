import pytest

from dgcn_jax.pretrained.smolvlm.naming import named
from dgcn_jax.records import Facts

JANE, BOTH = Facts(people="Jane Okafor"), Facts(people=["Åsa", r"Tom \1"])


@pytest.mark.parametrize(
    ("caption", "facts", "wanted"),
    [
        ("A little girl is reading.", JANE, "Jane Okafor is reading."),
        ("Two men are rowing.", BOTH, r"Åsa and Tom \1 are rowing."),
        ("A man and an old woman sit.", BOTH, r"Åsa and Tom \1 sit."),
        ("Three kids run.", Facts(people=list("ABC")), "A, B and C run."),
        ("A dog runs.", Facts("A title", "Washington, D.C."), "A dog runs in Washington, D.C."),
    ],
)
def test_names_take_the_subjects_place_as_they_are_spelled(caption, facts, wanted):
    assert named(caption, facts) == wanted


@pytest.mark.parametrize(
    ("caption", "facts"),
    [
        ("A man and a woman sit.", JANE),
        ("A woman is holding a baby.", JANE),
        ("A mannequin stands.", JANE),
        ("A man's hand.", JANE),
        ("A man sits.", BOTH),
        ("Three men sit.", BOTH),
        ("A sign says Bergen.", Facts(place="Bergen")),
        ("A dog runs along the", Facts(place="Bergen")),
    ],
)
def test_where_it_is_not_sure_the_caption_stays(caption, facts):
    assert named(caption, facts) == caption
