"""`dgcn caption` as people meet it: they correct its files, change their photos, and run again."""

import csv
import os
import shutil
from pathlib import Path

import pytest

from dgcn_jax import DgcnError
from dgcn_jax.cli import caption
from dgcn_jax.evaluation.scoring import read_references
from dgcn_jax.readers.captions.reading import CaptionOptions
from dgcn_jax.records import result_file
from dgcn_jax.records.ledger import LEDGER
from dgcn_jax.records.rewriting import rewrite
from tests.records import archive
from tests.records.archive import Model, captions, correct, put, rows

SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".JSON"])
EVERYWHERE = pytest.mark.parametrize("to", ["out.csv", "out.jsonl", "out.json", "photos", "apart"])


@pytest.fixture(autouse=True)
def photos(archive):
    put({"photos/a.jpg": "dog", "photos/b.jpg": "cat", "photos/c.jpg": "çay pot"})


def run(to, *paths, model="one", **flags):
    """Returns the photos that were captioned."""
    is_beside = to in (paths or ["photos"])
    where = {"output": to} if "." in to else {"sidecars": is_beside or Path(to)}
    return archive.caption(*paths, model=model, **where, **flags)


@EVERYWHERE
def test_stale_captions_are_redone_and_corrections_never(to):
    run(to)
    assert run(to) == []
    correct(to, "one dog", "my dog")
    put({"photos/a.jpg": "dog, cropped", "photos/b.jpg": "bird", "photos/d.jpg": "fish"})
    assert run(to) == ["bird", "fish"]
    assert len(run(to, model=Model(options="sample"))) == 3
    run(to, model=Model("two"))
    assert captions(to) == {"a": "my dog", "b": "two bird", "c": "two çay pot", "d": "two fish"}


@EVERYWHERE
def test_overwrite_replaces_corrections_and_goes_on_after_a_stop(to):
    run(to)
    correct(to, "one", "my")
    with pytest.raises(KeyboardInterrupt):
        run(to, model=Model(stops_at="cat"), overwrite=True)
    assert run(to, overwrite=True) == ["cat", "çay pot"]
    assert captions(to) == {"a": "one dog", "b": "one cat", "c": "one çay pot"}


def test_the_advice_after_ctrl_c_holds(dgcn, monkeypatch):
    monkeypatch.setattr(caption, "load_captioner", lambda _: Model(stops_at="cat"))
    command = "caption", "--model=one", "photos"
    assert "again" not in dgcn(*command, fails=True).err
    assert "again to go on" in dgcn(*command, "--output=o.csv", "--overwrite", fails=True).err
    assert captions("o.csv") == {"a": "one dog"}
    model = Model()
    monkeypatch.setattr(caption, "load_captioner", lambda _: model)
    dgcn(*command, "--output=o.csv", "--overwrite")
    assert (model.seen, len(captions("o.csv"))) == (["cat", "çay pot"], 3)


@pytest.mark.parametrize("to", ["out.csv", "out.json", "apart"])
def test_another_photo_of_the_same_name_is_captioned_too(to):
    put({"day1/IMG.jpg": "sea", "day2/IMG.jpg": "hill", "x/day2/IMG.jpg": "town"})
    run(to, "day1")
    correct(to, "one sea", "my sea")
    for again in (False, True):
        assert run(to, "day2") + run(to, "x/day2/IMG.jpg") == ([] if again else ["hill", "town"])
    assert captions(to) == {"IMG": "my sea", "day2/IMG": "one hill", "x/day2/IMG": "one town"}


@pytest.mark.parametrize("to", ["out.csv", "apart"])
def test_a_folder_that_has_moved_is_the_same_folder(to):
    run(to)
    shutil.move("photos", "moved")
    put({"moved/a.jpg": "bird"})
    assert run(to, "moved") == ["bird"]
    assert captions(to).keys() == {"a", "b", "c"}


def test_a_sidecar_stays_with_its_photo_when_a_namesake_comes():
    run("photos")
    put(
        {"photos/a.txt": "my dog", "photos/a.png": "bird", "photos/d.jpg": "1", "photos/d.png": "2"}
    )
    put({"photos/d.txt": "mine, of either"})
    assert run("photos") == ["bird"]
    assert {file.name for file in Path("photos").glob("[ad]*.txt")} == {
        "a.txt",
        "a.png.txt",
        "d.txt",
    }
    Path("photos/d.txt").rename("photos/d.png.txt")
    assert run("photos") == ["1"]


def test_a_correction_is_read_for_its_own_photo_after_a_namesake_came():
    run("photos")
    put({"photos/a.txt": "my dog", "photos/a.png": "bird"})
    run("photos")
    (image,) = read_references([Path("photos")], CaptionOptions())
    assert (image.id, image.captions) == ("a.jpg", ("my dog",))


@pytest.mark.parametrize("runs", [[["f1", "f2"]], [["f1"], ["f2"]]])
def test_photos_of_two_folders_share_no_sidecar(runs):
    put({"f1/x.jpg": "sea", "f2/x.png": "hill"})
    assert [text for paths in runs * 2 for text in run("apart", *paths)] == ["sea", "hill"]
    assert captions("apart") == {"x": "one sea", "x.png": "one hill"}


def test_a_table_keeps_all_that_a_spreadsheet_and_its_user_did():
    run("out.csv")
    table = [one | {"Notes": "=A1"} for one in reversed(rows("out.csv"))]
    table[0]["caption"], table[1]["unchecked"] = "my tea;\nhot", ""
    with Path("mine.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, sorted(table[0]), delimiter=";")
        file.write("My photos;;\r\n" + ";".join(sorted(table[0])).title() + "\r\n;;\r\n")
        writer.writerows(table)
    before = Path("mine.csv").read_bytes()
    assert (run("mine.csv"), Path("mine.csv").read_bytes()) == ([], before)
    assert run("mine.csv", model=Model("two")) == ["dog"]
    kept, _, last = Path("mine.csv").read_bytes().partition(b"=A1;two dog;")
    assert before.startswith(kept.removeprefix(b"\xef\xbb\xbf")) and last.count(b"\r\n") == 1


@pytest.mark.parametrize("typed", ["one dog, wet", "my dog, wet"])
def test_a_comma_that_was_typed_without_quotes_cuts_no_caption(typed):
    run("out.csv")
    correct("out.csv", "one dog", typed)
    with pytest.raises(DgcnError, match="',' and no quotes, in the row 'a.jpg"):
        run("out.csv", model="two", sidecars=True)
    assert typed in Path("out.csv").read_text() and not captions("photos")


def test_json_lines_may_end_in_any_way_and_a_row_without_a_caption_is_named():
    run("out.jsonl")
    correct("out.jsonl", "\n", "\r")
    assert run("out.jsonl") == []
    correct("out.jsonl", '"caption": "one cat", ', "")
    with pytest.raises(DgcnError, match="'caption' is missing in .*b.jpg.* Correct it"):
        run("out.jsonl", overwrite=True)


def test_rows_with_no_marks_are_a_persons():
    put({"out.csv": "image,caption,confidence,finished,unfamiliar\na.jpg,old dog,0.5,True,\n"})
    assert run("out.csv", n_best=2) == ["cat", "çay pot"]
    assert [(row["caption"], row["alternative_1"]) for row in rows("out.csv")][:2] == [
        ("old dog", ""),
        ("one cat", "'+other"),
    ]


@pytest.mark.parametrize("text", ["my tea", "one çay", '"tea, hot"', "my tea,0.5"])
def test_an_edited_last_row_stays_with_fewer_cells_and_no_line_break(text):
    run("out.csv")
    start = Path("out.csv").read_text().partition("c.jpg")[0] + f"c.jpg,{text}"
    put({"out.csv": start, "photos/bb.jpg": "bird", "photos/d.jpg": "fish"})
    run("out.csv")
    assert f"\nc.jpg,{text}," in Path("out.csv").read_text()
    assert (len(captions("out.csv")), run("out.csv")) == (5, [])


@SUFFIXES
def test_a_last_row_that_was_cut_is_redone(suffix):
    put({"photos/c.jpg": "tea, hot"})
    run(to := f"out{suffix}")
    whole = Path(to).read_bytes()
    start = whole.rindex(b"\n", 0, whole.index(b"c.jpg")) + 1
    as_a_person_might = {whole.index(b'hot"') + 4, whole.rindex(b"dgcn-")}
    for size in {*range(start, whole.rindex(b"dgcn-") + 20)} - as_a_person_might:
        Path(to).write_bytes(whole[:size])
        run(to)
        assert Path(to).read_bytes() == whole, whole[start:size]


def test_a_full_disk_cuts_no_row_and_a_correction_made_meanwhile_stays(monkeypatch):
    class Watched(Model):
        def describe(self, images, count=1):
            for pair in super().describe(images, count):
                if len(self.seen) == 2:
                    correct("out.csv", "one dog", "my dog")
                if len(self.seen) == 3:
                    monkeypatch.setattr(os, "fsync", fill_disk)
                yield pair

    def fill_disk(handle):
        raise OSError("No space left on device")

    monkeypatch.setattr(result_file, "SAVING_SHARE", 1)
    with pytest.raises(OSError, match="No space"):
        run("out.csv", model=Watched())
    assert captions("out.csv") == {"a": "my dog", "b": "one cat"}
    assert {file.name for file in Path().iterdir()} == {"out.csv", "photos"}


@pytest.mark.parametrize(
    ("to", "theirs"),
    [
        ("out.csv", b"image,caption\na.jpg,mine\n"),
        ("out.csv", b"note"),
        ("out.json", b'[{"image_id": 1, "caption": "a"}]'),
        ("out.json", b"7"),
        ("out.jsonl", b'{"image": "a.jpg", "caption": "mine"}\n'),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone_or_set_aside(to, theirs):
    Path(to).write_bytes(theirs)
    with pytest.raises(DgcnError, match="`overwrite`"):
        run(to)
    with pytest.raises(KeyboardInterrupt):
        run(to, model=Model(stops_at="dog"), overwrite=True)
    assert Path(to).read_bytes() == theirs
    run(to, overwrite=True)
    assert len(captions(to)) == 3 and Path(f"{to}_original").read_bytes() == theirs


@pytest.mark.parametrize("theirs", [b"\xff\xfe", b'image,caption,confidence\n"a\nb\n'])
def test_a_damaged_file_is_never_overwritten(theirs):
    Path("out.csv").write_bytes(theirs)
    with pytest.raises(DgcnError, match="Correct it"):
        run("out.csv", overwrite=True)
    assert Path("out.csv").read_bytes() == theirs


def test_text_stays_text_in_a_spreadsheet_and_one_run_writes_at_a_time():
    put({'odd/=b,"İ"\n.jpg': "+1"})
    assert run("out.csv", "odd", model=Model("=1")) == ["+1"]
    assert captions("out.csv") == {'\'=b,"İ"\n': "'=1 +1"}
    assert run("out.csv", "odd", model=Model("=1")) == []
    writing = result_file.result_file(Path("out.csv"), 1, [], False)
    with writing, pytest.raises(DgcnError, match="Another run"):
        run("out.csv")
    with pytest.raises(DgcnError, match="must end in"):
        run("out.xlsx")


def test_a_ledger_that_was_cut_loses_only_its_last_line():
    run("photos")
    ledger = Path("photos", LEDGER)
    ledger.write_bytes(ledger.read_bytes()[:-9])
    Path("photos/c.txt").unlink()
    assert run("photos") == ["çay pot"]
    assert len(run("photos", model=Model("two"))) == 3


@SUFFIXES
def test_a_persons_captions_are_handed_on(suffix):
    run(to := f"out{suffix}")
    correct(to, "one dog", "'=my dog" if suffix == ".csv" else "=my dog")
    correct(to, "one cat", "")
    assert run(to, sidecars=True) == []
    assert captions("photos") == {"a": "=my dog", "c": "one çay pot"}
    assert run("photos", model="two") == ["çay pot"]
    correct(to, "=my dog", "=my hound")
    run(to, sidecars=True)
    assert captions("photos") == {"a": "=my hound", "c": "one çay pot"}


def test_an_empty_sidecar_is_filled_unless_a_person_emptied_it():
    put({"photos/a.txt": ""})
    run("photos")
    put({"photos/b.txt": "\n"})
    assert run("photos", model="two") == ["dog", "çay pot"]
    assert captions("photos") == {"a": "two dog", "b": "", "c": "two çay pot"}


def test_a_note_in_a_column_with_no_header_stays():
    put({"out.csv": "image,caption,confidence\na.jpg,my dog,0.5,a note\n"})
    run("out.csv")
    assert rows("out.csv")[0][""] == "a note" and rows("out.csv")[0]["dgcn_photo"]


@EVERYWHERE
def test_a_rerun_opens_no_photo(to, monkeypatch):
    run(to)
    opened, real = [], Path.open
    monkeypatch.setattr(Path, "open", lambda *a, **k: opened.append(a[0].suffix) or real(*a, **k))
    assert run(to) == [] and opened and ".jpg" not in opened


def test_what_an_editor_saves_during_a_rewrite_stays():
    (path := Path("out.csv")).write_text("old")

    def change(content):
        path.write_text("theirs")
        return content.decode() + " and ours"

    rewrite(path, change)
    assert path.read_bytes() == b"theirs and ours"
