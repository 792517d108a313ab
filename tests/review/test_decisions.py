"""What a decision does to the files, and what other commands then make of them."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from dgcn_jax import DgcnError
from dgcn_jax.records import result_file
from dgcn_jax.review.entries import Outdated
from tests.records.archive import trained_on
from tests.review.reviewing import (
    CAPTIONS,
    ask,
    change,
    decide,
    make_photos,
    opened,
    table,
    write_captions,
    write_sidecars,
)

BOAT = "trip/c é.tif"
AUDIT = """image,caption,score,suggestion,unchecked,split
a.jpg,A tram in town.,-2.5,A dog runs.,yes,train
b.png,A cat sits.,-0.5,A cat.,yes,train
a.jpg,A dog.,-1,A dog runs.,yes,train
a.jpg,A dog.,-1,A dog runs.,yes,train
trip/c é.tif,A bird flies.,,,,val
"""
STORES = ["out.csv", "out.jsonl", "out.json", "photos", "apart"]


@pytest.fixture(autouse=True)
def photos(folder):
    return make_photos(Path("photos"))


@pytest.fixture
def path(photos):
    write_captions(Path("out.csv"), photos)
    return Path("out.csv")


def drafted(store, captions=CAPTIONS, model="0000000a"):
    """Returns the photos that were captioned."""
    if store == "mine.csv":
        Path(store).write_text(
            "image,caption\n" + "".join(f'{x},"{captions[x][0]}"\n' for x in captions)
        )
        return list(captions)
    write = write_captions if "." in store else write_sidecars
    return write(Path(store), Path("photos"), captions, model)


def listed(review, field="status", **view):
    return {entry["id"]: entry[field] for entry in ask(review, "overview", **view)["entries"]}


def files():
    """All but the ledgers, to which lines are only added."""
    found = (x for x in Path().rglob("*") if x.is_file() and not x.name.startswith("."))
    return {file: file.read_bytes() for file in found}


def replace(review, find, put, **view):
    request = {"find": find, "put": put, **view}
    return ask(review, "replace", **request, shown=ask(review, "preview", **request)["shown"])


@pytest.mark.parametrize("store", STORES)
def test_prepare_takes_just_what_was_checked_and_captioning_keeps_it(photos, store):
    make_photos(photos, ["d.jpg", "e.jpg"])
    drafted(store, captions := CAPTIONS | {"d.jpg": ("A bird.", 0.7, ())})
    review = opened(store, photos)
    decide(review, "a.jpg", "A dog runs.")
    decide(review, "b.png", "A cat.")
    assert decide(review, "b.png", '=1+1, "Çà" ')["caption"] == '=1+1, "Çà"'
    decide(review, "d.jpg", "")
    decide(review, "e.jpg", "My own.")
    assert replace(review, "boat", "ferry")["count"] == 1
    statuses = {"a.jpg": "accepted", "b.png": "corrected", "d.jpg": "dropped", "e.jpg": "corrected"}
    assert listed(review) == listed(opened(store, photos)) == statuses | {BOAT: "unchecked"}
    checked = {"a.jpg": "A dog runs.", "b.png": '=1+1, "Çà"', "e.jpg": "My own."}
    assert trained_on(store, photos) == checked
    captions |= {"e.jpg": ("An egg.", 0.5, ())}
    assert drafted(store, captions) == []
    assert drafted(store, captions, model="0000000b") == [BOAT]
    assert trained_on(store, photos) == checked
    assert ask(review, "summary")["summary"]["lost"] == 0


@pytest.mark.parametrize("store", [*STORES, "mine.csv"])
@pytest.mark.parametrize("by", ["page", "command"])
def test_every_decision_is_undone_in_turn_after_a_restart(photos, store, by, dgcn):
    make_photos(photos, ["d.jpg"])
    drafted(store)
    review, states = opened(store, photos), []

    def accept_all():
        shown = listed(review, "shown")
        assert ask(review, "accept", ids=list(shown), texts=list(shown.values()))["count"] == 2

    for step in (
        lambda: replace(review, "A ", "One "),
        lambda: decide(review, "a.jpg", "Rex."),
        accept_all,
        lambda: decide(review, "d.jpg", "Mine."),
        lambda: decide(review, "a.jpg", ""),
    ):
        states.append((files(), listed(review)))
        step()
    review = opened(store, photos)
    for state in reversed(states):
        ask(review, "undo") if by == "page" else dgcn("undo", store)
        assert (files(), listed(review if by == "page" else opened(store, photos))) == state
    with pytest.raises(DgcnError, match="no decision to undo"):
        ask(review, "undo")


@pytest.mark.parametrize("store", ["out.csv", "photos", "mine.csv"])
def test_decisions_that_an_older_copy_replaced_are_offered_again(photos, store):
    drafted(store)
    review = opened(store, photos)
    decide(review, "a.jpg", "Rex.")
    older = files()
    for id, caption in {"a.jpg": "Rex, wet.", "b.png": "", BOAT: "A ferry."}.items():
        decide(review, id, caption)
    decided = listed(review, "caption")
    for file, content in older.items():
        file.write_bytes(content.replace(b"A boat, moored.", b"Typed elsewhere."))
    for one in (review, opened(store, photos)):
        lost = ask(one, "lost")
        assert {x["id"]: x["decided"] for x in lost["entries"]} == {
            "a.jpg": "Rex, wet.",
            "b.png": "",
        }
    with pytest.raises(Outdated):
        ask(review, "restore", shown="another list")
    assert ask(review, "restore", shown=lost["shown"])["summary"]["lost"] == 0
    assert listed(opened(store, photos), "caption") == decided | {BOAT: "Typed elsewhere."}
    assert ask(review, "undo")["summary"]["lost"] == 2
    assert ask(review, "forget", shown=lost["shown"])["summary"]["lost"] == 0
    assert "Rex, wet." in ask(review, "entry", id="a.jpg")["entry"]["earlier"]


def test_a_row_that_the_older_copy_lacks_is_restored_whole(path, photos):
    older = path.read_bytes()
    write_captions(path, make_photos(photos, ["d.jpg"]), {"d.jpg": ("A bird.", 0.5, ())})
    decide(opened(path, photos), "d.jpg", "A wren.")
    path.write_bytes(older)
    review = opened(path, photos)
    ask(review, "restore", shown=ask(review, "lost")["shown"])
    assert trained_on(path, photos) == {"d.jpg": "A wren."} and table(path)[-1]["dgcn_photo"]


@pytest.mark.parametrize("store", ["out.csv", "photos"])
def test_accepting_confirms_a_caption_whose_picture_has_changed(photos, store):
    drafted(store)
    for id in ("a.jpg", "b.png"):
        decide(opened(store, photos), id, "Mine.")
    time.sleep(0.02)  # A file's times are coarse.
    Image.new("RGB", (60, 40), "red").save(photos / "a.jpg")
    assert trained_on(store, photos) == {"b.png": "Mine."}
    decide(opened(store, photos), "a.jpg", "Mine.")
    assert trained_on(store, photos) == {"a.jpg": "Mine.", "b.png": "Mine."}


def test_a_lost_decision_is_offered_after_a_rerun_and_never_to_another_file(path, photos):
    shutil.copy(path, "copy.csv")
    decide(opened(path, photos), "a.jpg", "Rex.")
    path.unlink()
    assert ask(opened("copy.csv", photos), "lost")["count"] == 0
    write_captions(path, photos, CAPTIONS | {"a.jpg": ("A hound.", 0.5, ())}, "0000000b")
    assert [x["decided"] for x in ask(opened(path, photos), "lost")["entries"]] == ["Rex."]


@pytest.mark.parametrize("store", ["out.csv", "photos", "mine.csv"])
def test_a_caption_is_set_to_unchecked_and_its_corrections_stay_on_offer(photos, store):
    drafted(store)
    review, before = opened(store, photos), files()
    for caption in ("A dog runs.", "Rex.", ""):
        decide(review, "a.jpg", caption)
    decide(review, "b.png", "A cat sits.")
    entry = change(review, "uncheck", "a.jpg")["entry"]
    assert (entry["status"], entry["earlier"]) == ("unchecked", ["Rex."])
    assert change(review, "uncheck", "b.png")["entry"]["status"] == "unchecked"
    assert files() == before


def test_a_draft_that_overwrote_a_correction_is_a_new_start(path, photos):
    decide(opened(path, photos), "a.jpg", "Rex.")
    write_captions(path, photos, {"a.jpg": ("A hound.", 0.5, ())}, "0000000b", overwrite=True)
    review = opened(path, photos)
    draft = ask(review, "entry", id="a.jpg")["entry"]
    assert (draft["can_uncheck"], draft["earlier"][0]) == (False, "Rex.")
    assert decide(review, "a.jpg", draft["caption"])["status"] == "accepted"
    assert change(review, "uncheck", "a.jpg")["entry"]["shown"] == draft["shown"]


def test_typed_text_outlasts_a_drop_and_is_in_no_file_of_the_users(path, photos):
    review = opened(path, photos)
    ask(review, "typed", id="a.jpg", texts=["Private"])
    assert decide(review, "a.jpg", "")["typed"] == ["Private"]
    decide(review, "b.png", "Private")
    decide(review, "b.png", "Tom.")
    assert not any(b"Private" in x.read_bytes() for x in Path().rglob("*") if x.is_file())


def test_a_caption_that_was_checked_elsewhere_is_flagged_and_stays_a_persons(path, photos):
    path.write_text(path.read_text().replace("A dog runs.", "My dog."))
    assert listed(review := opened(path, photos))["a.jpg"] == "checked"
    assert change(review, "uncheck", "a.jpg")["entry"]["status"] == "unchecked"
    assert trained_on(path, photos) == {"a.jpg": "My dog."}


def test_a_checked_row_is_not_taken_for_another_photo_of_its_name(path, photos):
    decide(opened(path, photos), "b.png", "A cat sits.")
    write_captions(path, make_photos(Path("day2"), ["b.png"]))
    assert table(path)[-1]["image"] == "day2/b.png"


def test_an_audit_resumes_and_loses_only_what_was_dropped(photos):
    (path := Path("audit.csv")).write_text(AUDIT)
    review = opened(path, photos)
    scores = {"a.jpg": -2.5, "a.jpg//2": -1, "a.jpg//3": -1, "b.png": -0.5, BOAT: None}
    assert list(listed(review, "score").items()) == list(scores.items())
    assert ask(review, "following")["entry"]["alternatives"] == ["A dog runs."]
    decide(review, "a.jpg", "")
    decide(review, "a.jpg//3", "A dog.")
    assert list(listed(opened(path, photos), status="unchecked")) == ["a.jpg//2", "b.png"]
    decide(review, "a.jpg//2", "A dog runs.")
    kept = {"b.png": "A cat sits.", BOAT: "A bird flies."}
    assert trained_on(path, photos) == {"a.jpg": "A dog runs. | A dog.", **kept}


def test_a_spreadsheets_layout_and_other_cells_stay(path, photos):
    a, b, _ = (row["unchecked"] for row in table(path))
    head = "\ufeffMy archive\r\nnote;Caption;mark;Image;confidence;unchecked\r\n"
    rest = f'\r\n=1+1;"A dog runs.";{a};a.jpg;0,9;'
    path.write_text(f'{head}"two\nlines";A cat sits.;{b};b.png;0,1;;=2\r\n{rest}', newline="")
    path.chmod(0o640)
    assert decide(opened(path, photos), "b.png", "=A; cat.")["score"] == 0.1
    row = '"two\nlines";"\'=A; cat.";;b.png;0,1;;=2\r\n'
    assert (path.read_bytes().decode(), path.stat().st_mode & 0o777) == (head + row + rest, 0o640)


def test_fields_of_ones_own_stay_in_json(photos):
    write_captions(path := Path("out.json"), photos)
    records = [{"box": [1, 2], **record} for record in json.loads(path.read_text())]
    path.write_text(json.dumps(records, indent=2))
    decide(opened(path, photos), "a.jpg", "Rex.")
    records[0] |= {"caption": "Rex.", "unchecked": ""}
    assert json.loads(path.read_text()) == records


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "t.csv",
            "image,caption\na.jpg,A dog\nb.png,x",
            'image,caption\na.jpg,"-5 é, ""so"""\nb.png,x',
        ),
        ("t.csv", "a.jpg, A dog, wet\nb.png, A cat\n", 'a.jpg, "-5 é, ""so"""\nb.png, A cat\n'),
        (
            "t.csv",
            '\ufeffMe\r\nNote;Description;File name\r\n"x;\r\ny";"A dog";"a.jpg"\r\n;;\r\n',
            '\ufeffMe\r\nNote;Description;File name\r\n"x;\r\ny";"-5 é, ""so""";"a.jpg"\r\n;;\r\n',
        ),
        (
            "t.csv",
            "image,n,caption\nb.png,1,x\na.jpg\n",
            'image,n,caption\nb.png,1,x\na.jpg,,"-5 é, ""so"""\n',
        ),
        (
            "t.tsv",
            'image\tcaption\tn\na.jpg\t"Rex" runs\t1\n',
            'image\tcaption\tn\na.jpg\t"-5 é, ""so"""\t1\n',
        ),
        (
            "t.csv",
            "n,image,caption\n1,b.png,x",
            'n,image,caption\n1,b.png,x\n,a.jpg,"-5 é, ""so"""\n',
        ),
        ("t.txt", "a.jpg#0\tA dog\nb.png#0\tx\n", 'a.jpg#0\t-5 é, "so"\nb.png#0\tx\n'),
        (
            "metadata.jsonl",
            '{"file_name": "a.jpg", "text": "A dog", "n": 1}\n\n',
            '{"file_name": "a.jpg", "text": "-5 é, \\"so\\"", "n": 1}\n\n',
        ),
    ],
)
def test_in_a_table_of_ones_own_only_the_captions_cell_changes(photos, name, before, after):
    Path(name).write_bytes(before.encode())
    decide(opened(name, photos), "a.jpg#0" if "#" in before else "a.jpg", '-5 é, "so"')
    assert Path(name).read_bytes().decode() == after
    assert trained_on(name, photos)["a.jpg"] == '-5 é, "so"'


def test_a_table_of_ones_own_keeps_its_encoding_and_gets_no_formula(photos):
    (path := Path("t.csv")).write_text("image,caption\na.jpg,Café\nb.png,x\n", "cp1252")
    review = opened(path, photos, encoding="cp1252")
    with pytest.raises(DgcnError, match="cp1252, which has no '犬'"):
        decide(review, "a.jpg", "犬")
    decide(review, "b.png", "-2+SUM(A1)")
    assert path.read_text("cp1252") == "image,caption\na.jpg,Café\nb.png,'-2+SUM(A1)\n"
    assert ask(review, "summary")["summary"]["lost"] == 0


def test_rows_that_repeat_each_other_are_accepted_one_by_one(photos):
    Path("t.csv").write_text("image,caption\n" + "a.jpg,A dog.\n" * 3)
    review = opened("t.csv", photos)
    for id in ("a.jpg", "a.jpg//2"):
        decide(review, id, "A dog.")
    assert list(listed(opened("t.csv", photos), status="unchecked")) == ["a.jpg//3"]


def test_sidecars_of_ones_own_keep_their_bytes_and_are_never_garbled(photos):
    theirs = {"a.txt": "Hund på ön\r\n".encode("cp1252"), "b.caption": b"A cat,\r\nasleep"}
    for name, content in theirs.items():
        (photos / name).write_bytes(content)
    review = opened(photos, photos)
    garbled = listed(review, "caption", status="unchecked")["a.jpg"]
    with pytest.raises(DgcnError, match="encoding=cp1252"):
        decide(review, "a.jpg", f"{garbled}.")
    assert decide(review, "a.jpg", garbled)["status"] == "accepted"
    assert (photos / "a.txt").read_bytes() == theirs["a.txt"]
    decide(review, "b.png", "A cat,\nawake")
    assert (photos / "b.caption").read_bytes() == b"A cat,\r\nawake"
    decide(opened(photos, photos, encoding="cp1252"), "a.jpg", "Två hundar")
    assert (photos / "a.txt").read_text("cp1252") == "Två hundar\n"


def test_an_edit_made_elsewhere_is_never_overwritten(path, photos):
    review = opened(path, photos)
    shown, preview = listed(review, "shown"), ask(review, "preview", find="dog", put="fox")
    header, *rows = path.read_text().replace("A dog runs.", "My dog.").splitlines(keepends=True)
    path.write_text(edited := header + "".join(reversed(rows)))
    for question, request in {
        "decide": {"id": "a.jpg", "shown": shown["a.jpg"], "caption": "A hound."},
        "accept": {"ids": list(shown), "texts": list(shown.values())},
        "replace": {"find": "dog", "put": "fox", "shown": preview["shown"]},
    }.items():
        with pytest.raises(Outdated):
            ask(review, question, **request)
    assert path.read_text() == edited
    tom = ask(review, "decide", id="b.png", shown=shown["b.png"], caption="Tom.")["decided"]
    assert [row["caption"] for row in table(path)] == ["A boat, moored.", "Tom.", "My dog."]

    good = path.read_bytes()
    for damaged in (good.decode("utf-8-sig").encode("cp1252"), b"image,size\nb.png,1\n", b""):
        path.write_bytes(damaged)
        with pytest.raises(DgcnError):
            ask(review, "decide", id="b.png", shown=tom["shown"], caption="Tim.")
        assert path.read_bytes() == damaged
    path.write_bytes(good)
    assert decide(review, "b.png", "Tim.")["caption"] == "Tim."


def test_captioning_and_two_reviews_at_once_lose_nothing(monkeypatch):
    monkeypatch.setattr(result_file, "SAVING_SHARE", 1)
    captions = {f"{n}.png": ("A dog.", 0.5, ()) for n in range(60)}
    photos, first = make_photos(Path("many"), captions), list(captions)[:30]
    write_captions(path := Path("out.csv"), photos, {name: captions[name] for name in first})

    def check(names):
        review = opened(path, photos)
        for name in names:
            decide(review, name, "Rex.")

    with ThreadPoolExecutor(3) as pool:
        adding = pool.submit(write_captions, path, photos, captions)
        list(pool.map(check, [first[::2], first[1::2]]))
    assert len(adding.result()) == len(listed(opened(path, photos), status="unchecked")) == 30
    assert trained_on(path, photos) == dict.fromkeys(first, "Rex.")


def test_a_decision_that_was_not_saved_is_not_remembered(path, photos, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    review, before = opened(path, photos), path.read_bytes()
    with pytest.raises(DgcnError, match="10,000 characters"):
        decide(review, "a.jpg", "x" * 200_000)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr("os.fsync", full)
        decide(review, "a.jpg", "Rex.")
    assert path.read_bytes() == before and ask(review, "lost")["count"] == 0
    decide(review, "b.png", "Tom.")
    assert trained_on(path, photos) == {"b.png": "Tom."}
