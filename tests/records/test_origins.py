"""A record finds its own photo, or none, wherever the two have gone."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from PIL import Image

from dgcn_jax import DgcnError
from dgcn_jax.records.record import short_digest
from dgcn_jax.storage.digests import digest
from tests.exiftool import needs_exiftool
from tests.records.archive import (
    caption,
    captions,
    correct,
    edit_row,
    picture,
    put,
    rows,
    subject_of,
    trained_on,
)
from tests.review.reviewing import opened

TABLE = "c.csv"


@pytest.fixture
def two_days():
    put({"day1/IMG_1.jpg": "sea", "day1/same.jpg": "moon"})
    put({"day2/IMG_1.jpg": "hill", "day2/same.jpg": "moon"})
    caption("day1", output=TABLE)
    edit_row(TABLE, "IMG_1.jpg", caption="My sea", unchecked="")
    edit_row(TABLE, "same.jpg", caption="My moon", unchecked="")


def test_namesakes_and_identical_files_in_two_folders_get_rows_of_their_own(two_days):
    assert caption("day2", output=TABLE, sidecars=True) == ["hill", "moon"]
    assert captions(TABLE) == {
        "IMG_1": "My sea",
        "same": "My moon",
        "day2/IMG_1": "one hill",
        "day2/same": "one moon",
    }
    assert captions("day2") == {"IMG_1": "one hill", "same": "one moon"}


def test_prepare_and_review_pair_each_row_with_its_own_photo(two_days, tmp_path):
    Path("day2/same.jpg").unlink()
    edit_row(TABLE, "same.jpg", image="")
    with pytest.raises(DgcnError, match="delete the column 'dgcn_photo'"):
        trained_on(TABLE, "day2")
    caption("day2", output=TABLE)
    edit_row(TABLE, "day2/IMG_1.jpg", caption="My hill")
    assert trained_on(TABLE, "day2") == {"IMG_1.jpg": "My hill"}
    assert trained_on(TABLE, ".") == {"day1/IMG_1.jpg": "My sea", "day2/IMG_1.jpg": "My hill"}
    for folder in ("day2", "."):
        review = opened(TABLE, folder).review
        shown = {x.name: subject_of(review.photo(x).path) for x in review.entries if x.caption}
        assert shown == {"IMG_1.jpg": "sea", "day2/IMG_1.jpg": "hill"}


@pytest.mark.parametrize("to", [{"output": TABLE}, {"sidecars": Path("apart")}])
def test_a_parent_folder_and_a_subfolder_find_the_same_records(to):
    put({"photos/1987/a.jpg": "sea", "photos/1987/b.jpg": "hill", "photos/1988/a.jpg": "town"})
    where = str(*to.values())
    caption("photos/1987", **to)
    correct(where, "one sea", "My sea")
    correct(where, "one hill", "")
    assert caption("photos", **to) == ["town"] and caption("photos/1988", **to) == []
    assert caption("photos/1987/a.jpg", "photos/1987/b.jpg", model="two", **to) == []
    assert captions(where) == {"1987/a": "My sea", "1987/b": "", "1988/a": "one town"}


def test_a_photo_that_is_named_twice_gets_one_row():
    put({"photos/1987/a.jpg": "sea"})
    assert caption("photos", "photos/1987", output=TABLE) == ["sea"]


def test_a_renamed_photo_keeps_its_row_and_a_newcomer_gets_none_of_it(two_days):
    shutil.move("day1/IMG_1.jpg", "day1/sea.jpg")
    shutil.move("day2/IMG_1.jpg", "day1/IMG_1.jpg")
    assert caption("day1", output=TABLE) == ["hill"]
    assert trained_on(TABLE, "day1") == {"sea.jpg": "My sea", "same.jpg": "My moon"}


@pytest.mark.parametrize("has_state", [True, False])
def test_the_table_may_move_alone_or_be_copied_with_its_photos(two_days, has_state, monkeypatch):
    if not has_state:
        monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    shutil.copytree("day1", "copy/day1")
    shutil.copy(TABLE, "copy")
    assert caption("copy/day1", output=f"copy/{TABLE}") == []
    Path("far/away").mkdir(parents=True)
    shutil.move(TABLE, "far/away")
    assert caption("day1", output=f"far/away/{TABLE}") == []
    assert captions(f"far/away/{TABLE}") == captions(f"copy/{TABLE}")


def test_smaller_copies_are_trained_on_and_a_retouched_photo_keeps_its_caption(two_days, caplog):
    Path("small").mkdir()
    Image.open("day1/IMG_1.jpg").resize((36, 24)).save("small/IMG_1.jpg")
    assert trained_on(TABLE, "small") == {"IMG_1.jpg": "My sea"}
    picture("sea").point(lambda value: value * 0.95).save("day1/IMG_1.jpg")
    caption("day1", output=TABLE, sidecars=True)
    assert captions("day1")["IMG_1"] == "My sea" and "has changed" not in caplog.text


def test_the_caption_of_a_replaced_picture_is_kept_and_goes_nowhere_until_confirmed(
    two_days, caplog
):
    put({"day1/IMG_1.jpg": "forest"})
    assert caption("day1", output=TABLE, sidecars=True) == []
    assert captions(TABLE)["IMG_1"] == "My sea" and "has changed" in caplog.text
    assert captions("day1") == {"same": "My moon"}
    assert trained_on(TABLE, "day1") == {"same.jpg": "My moon"}
    edit_row(TABLE, "IMG_1.jpg", dgcn_photo="")
    caption("day1", output=TABLE, sidecars=True)
    assert captions("day1")["IMG_1"] == "My sea"


@pytest.mark.parametrize("kind", ["txt", pytest.param("xmp", marks=needs_exiftool)])
def test_so_is_a_sidecars_and_once_it_is_confirmed_it_stays_so(kind, caplog):
    put({"photos/a.jpg": "sea", "photos/b.jpg": "hill"})
    to = {"sidecars": True} if kind == "txt" else {"xmp": True}
    caption(**to)
    for sidecar in Path("photos").glob(f"*.{kind}"):
        correct(str(sidecar), "one ", "My ")
    put({"photos/a.jpg": "forest"})
    assert caption(**to) == [] and "has changed" in caplog.text
    assert trained_on("photos") == {"b.jpg": "My hill"}
    (sidecar,) = Path("photos").glob(f"a*.{kind}")
    os.utime(sidecar, (time.time() + 9,) * 2)
    caption(**to)
    os.utime(sidecar, (0, 0))
    assert trained_on("photos")["a.jpg"] == "My sea"


def test_a_row_gives_away_no_path(two_days, tmp_path):
    assert "day1" not in Path(TABLE).read_text() and tmp_path.name not in Path(TABLE).read_text()


def test_a_draft_that_moves_to_another_folder_with_its_photo_is_still_a_draft():
    put({"day1/a.jpg": "sea", "day2/b.jpg": "hill"})
    caption("day1", sidecars=True)
    for name in ("a.jpg", "a.txt"):
        shutil.move(f"day1/{name}", "day2")
    assert caption("day2", model="two", sidecars=True) == ["sea", "hill"]


def format_3_mark(text, photo, first=None):
    folder = short_digest(str(Path(photo).parent.resolve()))
    return f"dgcn-{first or short_digest(text)}-{digest(Path(photo))[:8]}-{folder}-0000000a"


@pytest.mark.parametrize("folder", ["day1", "moved"])
def test_a_table_of_format_3_keeps_every_correction_with_its_photo(folder):
    put({f"day1/{name}.jpg": name for name in "abcde"} | {"day2/c.jpg": "other"})
    old = [
        f"a.jpg,Edited,0.5,{format_3_mark('old a', 'day1/a.jpg')}",
        f"b.jpg,Reviewed,0.5,{format_3_mark('', 'day1/b.jpg', 'reviewed')}",
        "c.jpg,Cleared,0.5,",
        f"d.jpg,,0.5,{format_3_mark('old d', 'day1/d.jpg')}",
        f"e.jpg,old e,0.5,{format_3_mark('old e', 'day1/e.jpg')}",
    ]
    put({TABLE: "\n".join(["image,caption,confidence,unchecked", *old, ""])})
    Path("day1").rename(folder)
    theirs = {"a.jpg": "Edited", "b.jpg": "Reviewed", "c.jpg": "Cleared"}
    assert trained_on(TABLE, folder) == theirs
    assert caption("day2", output=TABLE) == ["other"]
    assert caption(folder, output=TABLE, sidecars=True) == ["e"]
    assert trained_on(folder) == theirs and len(rows(TABLE)) == 6


def write_format_3(folder, cleared=()):
    photos = sorted(Path(folder).iterdir())
    marks = ["" if x.name in cleared else format_3_mark("old", x) for x in photos]
    old = [f"{x.name},My {subject_of(x)},0.5,{m}" for x, m in zip(photos, marks, strict=True)]
    put({TABLE: "\n".join(["image,caption,confidence,unchecked", *old, ""])})


@pytest.mark.parametrize("cleared", [(), ("IMG_1.jpg",)])
def test_one_shared_file_does_not_move_a_folder_of_format_3(two_days, cleared):
    write_format_3("day1", cleared)
    caption("day2", output=TABLE, sidecars=True)
    assert captions("day2")["IMG_1"] == "one hill" and captions(TABLE)["IMG_1"] == "My sea"


def test_rows_of_format_3_follow_renumbered_photos_and_outlast_new_metadata(caplog):
    put({"day/1.jpg": "sea", "day/2.jpg": "hill", "day/9.jpg": "moon"})
    write_format_3("day")
    for old, new in ("23", "12"):
        shutil.move(f"day/{old}.jpg", f"day/{new}.jpg")
    picture("moon").save("day/9.jpg", comment="Rated")
    assert caption("day", output=TABLE) == []
    assert captions(TABLE) == {"day/2": "My sea", "3": "My hill", "9": "My moon"}
    assert "for the same pictures: 9.jpg." in caplog.text


def test_sidecars_of_format_3_keep_every_correction():
    put({"photos/a.jpg": "a", "photos/b.jpg": "b", "photos/a.txt": "Mine", "photos/b.txt": "old"})
    lines = [[f"{x}.txt", f"{x}.jpg", format_3_mark("old", f"photos/{x}.jpg")] for x in "ab"]
    put({"photos/.dgcn-written.jsonl": "\n".join(map(json.dumps, lines))})
    assert trained_on("photos") == {"a.jpg": "Mine"}
    assert caption(sidecars=True) == ["b"] and captions("photos") == {"a": "Mine", "b": "one b"}
