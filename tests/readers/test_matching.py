import unicodedata

import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.preparation.splits import hold_out
from dgcn_jax.readers.matching import FeatureIds, match_photos
from dgcn_jax.values import CaptionedImage


def named(name):
    return CaptionedImage(name, ("a caption",), file_name=name)


@pytest.mark.parametrize(
    ("name", "photo"),
    [
        ("dog.jpg", "DOG.JPG"),
        ("dog", "dog.png"),
        ("dog.CR2", "dog.jpg"),
        ("my\xa0dog.jpg", "my dog.jpg"),
        ("File:My dog.jpg", "My_dog.jpg"),
        ("https:/example.org/files/my%20dog.jpg", "june/my dog.jpg"),
        ("/data/upload/1/0a1b2c3d-dog.jpg", "june/dog.jpg"),
        ("dog.jpg", "2024/june/dog.jpg"),
        ("C:/me/photos/june/dog.jpg", "june/dog.jpg"),
        ("été 1.jpg", unicodedata.normalize("NFD", "été 1.jpg")),
        ("42", "val2014/COCO_val2014_000000000042.jpg"),
    ],
)
def test_names_as_people_write_them_find_their_photo(name, photo):
    assert match_photos([named(name)], [photo, "other.jpg"]) == ({photo: named(name)}, [])


@pytest.mark.parametrize(
    ("name", "reason"),
    [("birds/1.jpg", "captions with no photo"), ("1.jpg", "name fits several photos")],
)
def test_a_doubtful_name_takes_no_photo(name, reason):
    matched, (skipped,) = match_photos([named(name)], ["cats/1.jpg", "dogs/1.jpg"])
    assert (matched, skipped.reason) == ({}, reason)


def test_features_numbered_one_way_are_not_read_the_other():
    images = [CaptionedImage(n, ("a",), f"{n + 1}.jpg") for n in range(3)]
    with pytest.raises(DgcnError, match="2.jpg by id and 1.jpg by file name"):
        FeatureIds(images).find("1")
    assert [FeatureIds(images, kind).find("1").id for kind in ("id", "name")] == [1, 0]


def test_feature_ids_find_ids_aliases_and_names_and_refuse_a_tie():
    by_id = CaptionedImage(7, ("a",), "x.jpg")
    by_name = CaptionedImage(8, ("a",), "COCO_val2014_000000000008.jpg", aliases=("300",))
    ids = FeatureIds([by_id, by_name, named("a/one.jpg"), named("b/one.jpg")])
    assert [ids.find(key) for key in ("7", "0007", "x", "300")] == [by_id, by_id, by_id, by_name]
    assert ids.find("one") is None
    assert ids.find("b/one.jpg") == named("b/one.jpg")


def test_the_seeded_split_barely_moves_when_images_are_added():
    keys, shares = [f"{n}.jpg" for n in range(200)], {"val": None, "test": None}
    before = hold_out(keys, shares, 0)
    assert sorted(before.values()) == ["test"] * 20 + ["val"] * 20
    assert hold_out(keys[::-1], shares, 0) == before != hold_out(keys, shares, 1)
    assert len(before.items() - hold_out([*keys, "new.jpg"], shares, 0).items()) <= 1
    assert hold_out(["only.jpg"], shares, 0) == {}
