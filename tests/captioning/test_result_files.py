import csv
import json

import pytest

from dgcn_jax import Description, DgcnError
from dgcn_jax.captioning.result_files import result_file
from dgcn_jax.captioning.variety import Variety

NAMES = ["a.jpg", '=b,"İ".jpg', "c\n.jpg", 42]
SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".JSON"])


def described(caption):
    return Description(caption, 0.5, True, None, ("+other",), False)


def write(path, names=NAMES, overwrite=False):
    with result_file(path, 2, overwrite) as results:
        left = [name for name in names if not results.has(name)]
        for name in left:
            results.add(name, described("=1+1, çay"))
            assert path.suffix != ".JSON" or json.loads(path.read_bytes())[-1]["image_id"] == name
    return left


@SUFFIXES
def test_a_file_cut_anywhere_after_its_first_line_is_completed(tmp_path, suffix):
    path, names = tmp_path / f"out{suffix}", NAMES[:2] + NAMES[3:]
    write(path, names)
    whole = path.read_bytes()
    for size in range(whole.index(b"\n"), len(whole) + 1):
        path.write_bytes(whole[:size])
        write(path, names)
        if suffix == ".csv":  # A row that lost only some of its last cell looks whole.
            assert [row[:30] for row in path.read_bytes().split(b"\n")][:3] == [
                row[:30] for row in whole.split(b"\n")
            ][:3]
            assert write(path, names) == []
        else:
            assert path.read_bytes() == whole


@SUFFIXES
def test_corrections_survive_a_rerun_and_only_overwrite_drops_them(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write(path, NAMES[:3])
    path.write_bytes(path.read_bytes().replace(b"1+1", b"mended", 1).rstrip())
    assert write(path) == [42]
    assert (write(path), path.read_bytes().count(b"mended")) == ([], 1)
    assert (write(path, overwrite=True), path.read_bytes().count(b"mended")) == (NAMES, 0)


@SUFFIXES
@pytest.mark.parametrize(
    "theirs",
    [b"image,caption\na.jpg,mine\n", b'[{"image_id": 1, "caption": "a"}]', b"note", b"\xff\xfe"]
    + [b'{"image": "a.jpg", "caption": "mine"}\n', b'[\n{"image_id": 1, "caption": "a"}\n]\n'],
)
def test_a_file_that_is_not_ours_is_left_alone(tmp_path, suffix, theirs):
    path = tmp_path / f"out{suffix}"
    path.write_bytes(theirs)
    with pytest.raises(DgcnError, match="--overwrite"):
        write(path)
    write(path, [], overwrite=True)
    assert path.read_bytes() == theirs


def test_text_stays_text_in_a_spreadsheet_and_one_run_writes_at_a_time(tmp_path):
    write(path := tmp_path / "out.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        row = list(csv.DictReader(file))[1]
    assert [row[key][:2] for key in ("image", "caption", "alternative_1")] == ["'=", "'=", "'+"]
    with result_file(path, 2, False), pytest.raises(DgcnError, match="Another run"):
        write(path)
    with pytest.raises(DgcnError, match="must end in"):
        write(tmp_path / "out.xlsx")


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
