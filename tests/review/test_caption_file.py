"""What a decision does to the file, and what other commands then make of it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from dgcn_jax import DgcnError
from dgcn_jax.photos.folders import Photos
from dgcn_jax.preparation.captioned import SplitOptions, read_with_splits
from dgcn_jax.readers.captions.reading import CaptionOptions
from dgcn_jax.records import result_file
from dgcn_jax.review.caption_file import CaptionFile, Outdated
from tests.review.reviewing import CAPTIONS, make_photos, table, write_captions

SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json"])
AUDIT = """image,caption,score,suggestion,unchecked,split
a.jpg,A tram in town.,-2.5,A dog runs.,yes,train
b.png,A cat sits.,-0.5,A cat.,yes,train
a.jpg,A dog.,-1,A dog runs.,yes,train
a.jpg,A dog.,-1,A dog runs.,yes,train
d.jpg,A bird flies.,,,,val
"""


@pytest.fixture
def photos(tmp_path):
    return make_photos(tmp_path / "photos")


@pytest.fixture
def path(tmp_path, photos):
    write_captions(tmp_path / "out.csv", photos)
    return tmp_path / "out.csv"


def prepared(path):
    images, _ = read_with_splits([path], CaptionOptions(), SplitOptions(), Photos(), [])
    return {image.id: image.captions for image in images}


def queued(file):
    entries = [file.entry(place) for place in range(len(file.queue()))]
    assert [entry.unchecked for entry in entries] == file.queue()
    return entries


def left(path):
    return [entry[:2] for entry in queued(CaptionFile(path)) if entry.unchecked]


@SUFFIXES
def test_prepare_takes_just_what_was_checked_and_captioning_keeps_it(tmp_path, photos, suffix):
    make_photos(photos, ["d.jpg"])
    captions = CAPTIONS | {"d.jpg": ("A bird.", 0.7, ())}
    write_captions(path := tmp_path / f"out{suffix}", photos, captions)
    entries = queued(file := CaptionFile(path))
    assert [entry.score for entry in entries] == [0.1, 0.5, 0.7, 0.9]
    assert entries[0].alternatives == ["A kitten sits.", "=A cat rests."]
    file.decide("a.jpg", "A dog runs.", "A dog runs.")
    file.decide("b.png", "A cat sits.", "A cat.")
    assert file.decide("b.png", "A cat.", ' =1+1,\n"Çà" ').caption == '=1+1, "Çà"'
    file.decide("d.jpg", "A bird.", "")
    assert ("'=1+1" in path.read_text("utf-8")) == (suffix == ".csv")
    assert left(path) == [("trip/c é.tif", "A boat, moored.")]
    assert write_captions(path, photos, captions, model="0000000b") == ["trip/c é.tif"]
    assert prepared(path) == {"a.jpg": ("A dog runs.",), "b.png": ('=1+1, "Çà"',)}


def test_a_checked_row_is_not_taken_for_another_photo_of_its_name(tmp_path, path):
    CaptionFile(path).decide("b.png", "A cat sits.", "A cat sits.")
    write_captions(path, make_photos(tmp_path / "day2", ["b.png"]))
    assert table(path)[-1]["image"] == "day2/b.png"


def test_an_audit_resumes_and_loses_only_what_was_dropped(tmp_path):
    (path := tmp_path / "audit.csv").write_text(AUDIT)
    file = CaptionFile(path)
    assert [entry.score for entry in queued(file)] == [-2.5, -1, -1, -0.5, None]
    assert file.entry(0).alternatives == ["A dog runs."]
    file.decide("a.jpg", "A tram in town.", "")
    file.decide("a.jpg", "A dog.", "A dog.")
    assert left(path) == [("a.jpg", "A dog."), ("b.png", "A cat sits.")]
    file.decide("a.jpg", "A dog.", "A dog runs.")
    assert left(path) == [("b.png", "A cat sits.")]
    kept = {"b.png": ("A cat sits.",), "d.jpg": ("A bird flies.",)}
    assert prepared(path) == {"a.jpg": ("A dog.", "A dog runs."), **kept}


def test_a_spreadsheets_layout_and_other_cells_stay(path):
    a, b, _ = (row["unchecked"] for row in table(path))
    head = "\ufeffMy archive\r\nnote;Caption;mark;Image;confidence;unchecked\r\n"
    rest = f'\r\n=1+1;"A dog runs.";{a};a.jpg;0,9;'
    path.write_text(f'{head}"two\nlines";A cat sits.;{b};b.png;0,1;;=2\r\n{rest}', newline="")
    path.chmod(0o640)
    assert CaptionFile(path).decide("b.png", "A cat sits.", "A; cat.").score == 0.1
    row = '"two\nlines";"A; cat.";;b.png;0,1;;=2\r\n'
    assert (path.read_bytes().decode(), path.stat().st_mode & 0o777) == (head + row + rest, 0o640)


def test_fields_of_ones_own_stay_in_json(tmp_path, photos):
    write_captions(path := tmp_path / "out.json", photos)
    records = [{"box": [1, 2], **record} for record in json.loads(path.read_text())]
    path.write_text(json.dumps(records, indent=2))
    CaptionFile(path).decide("a.jpg", "A dog runs.", "Rex.")
    records[0] |= {"caption": "Rex.", "unchecked": ""}
    assert json.loads(path.read_text()) == records


def test_an_edit_made_elsewhere_is_never_overwritten(path):
    file = CaptionFile(path)
    header, *rows = path.read_text().replace("A dog runs.", "My dog.").splitlines(keepends=True)
    path.write_text(edited := header + "".join(reversed(rows)))
    with pytest.raises(Outdated) as refusal:
        file.decide("a.jpg", "A dog runs.", "A hound.")
    assert (path.read_text(), refusal.value.now.caption) == (edited, "My dog.")
    file.decide("b.png", "A cat sits.", "Tom.")
    assert [row["caption"] for row in table(path)] == ["A boat, moored.", "Tom.", "My dog."]

    good = path.read_bytes()
    for damaged in (good.decode("utf-8-sig").encode("cp1252"), b"image,size\nb.png,1\n", b""):
        path.write_bytes(damaged)
        with pytest.raises(DgcnError):
            file.decide("b.png", "Tom.", "Tim.")
        assert path.read_bytes() == damaged
    path.write_bytes(good)
    assert file.decide("b.png", "Tom.", "Tim.").caption == "Tim."


def test_captioning_and_two_reviews_at_once_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(result_file, "SAVING_SHARE", 1)
    captions = {f"{n}.png": ("A dog.", 0.5, ()) for n in range(60)}
    photos, first = make_photos(tmp_path / "many", captions), list(captions)[:30]
    write_captions(path := tmp_path / "out.csv", photos, {name: captions[name] for name in first})

    def review(names):
        file = CaptionFile(path)
        for name in names:
            file.decide(name, "A dog.", "Rex.")

    with ThreadPoolExecutor(3) as pool:
        adding = pool.submit(write_captions, path, photos, captions)
        list(pool.map(review, [first[::2], first[1::2]]))
    assert len(adding.result()) == len(left(path)) == 30
    assert prepared(path) == dict.fromkeys(first, ("Rex.",))


def test_a_decision_that_was_not_saved_is_not_remembered(path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    file, before = CaptionFile(path), path.read_bytes()
    with pytest.raises(DgcnError, match="10,000 characters"):
        file.decide("a.jpg", "A dog runs.", "x" * 200_000)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr("os.fsync", full)
        file.decide("a.jpg", "A dog runs.", "Rex.")
    assert path.read_bytes() == before
    file.decide("b.png", "A cat sits.", "Tom.")
    assert prepared(path) == {"b.png": ("Tom.",)}
