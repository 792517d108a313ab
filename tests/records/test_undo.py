import shutil
from pathlib import Path

import pytest

from dgcn_jax import DgcnError
from dgcn_jax.review.undo import undo
from tests.records.archive import caption, captions, correct, put, rows, trained_on
from tests.review.reviewing import decide, opened

WHERE = {
    "c.csv": {"output": "c.csv"},
    "c.json": {"output": "c.json"},
    "photos": {"sidecars": True},
    "apart": {"sidecars": Path("apart")},
}


@pytest.fixture(autouse=True)
def photos(archive):
    put({"photos/a.jpg": "dog", "photos/b.jpg": "cat", "photos/c.jpg": "owl"})


@pytest.mark.parametrize("to", WHERE)
def test_overwrite_replaces_only_the_named_photos_and_can_be_undone(to, dgcn):
    caption(**WHERE[to])
    correct(to, "one", "Private")
    caption("photos/a.jpg", "photos/c.jpg", overwrite=True, **WHERE[to])
    caption(model="two", **WHERE[to])
    assert captions(to) == {"a": "two dog", "b": "Private cat", "c": "two owl"}
    assert not any(b"Private dog" in x.read_bytes() for x in Path().rglob("*") if x.is_file())
    correct(to, "two owl", "A later owl")
    assert dgcn("undo", to).out.split("\t")[1] == "Private dog\n"
    assert caption(model="three", **WHERE[to]) == []
    assert captions(to) == {"a": "Private dog", "b": "Private cat", "c": "A later owl"}
    assert "no decision to undo" in dgcn("undo", to, fails=True).err


def test_a_reviews_decisions_are_undone_in_turn_after_the_file_has_moved():
    caption(output="c.csv")
    before, file = rows("c.csv"), opened("c.csv", "photos")
    decide(file, "a.jpg", "Rex")
    decide(file, "b.jpg", "")
    decide(file, "a.jpg", "Rex, wet")
    shutil.move("c.csv", "d.csv")
    undo(Path("d.csv"))
    assert trained_on("d.csv", "photos") == {"a.jpg": "Rex"} and captions("d.csv")["b"] == ""
    undo(Path("d.csv"))
    undo(Path("d.csv"))
    assert rows("d.csv") == before


def test_another_files_decisions_are_not_undone_here():
    for to in ("c.csv", "d.csv"):
        caption(output=to)
    correct("c.csv", "one dog", "Rex")
    caption(output="c.csv", overwrite=True)
    before = Path("d.csv").read_bytes()
    with pytest.raises(DgcnError, match="no decision"):
        undo(Path("d.csv"))
    assert Path("d.csv").read_bytes() == before


def test_a_sidecar_comes_back_byte_for_byte():
    Path("photos/a.txt").write_bytes(theirs := "Hund på ön\r\n\r\n".encode("cp1252"))
    caption(sidecars=True, overwrite=True)
    undo(Path("photos"))
    assert Path("photos/a.txt").read_bytes() == theirs


def test_nothing_is_overwritten_where_no_history_can_be_kept(monkeypatch):
    caption(output="c.csv")
    correct("c.csv", "one dog", "Rex")
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    with pytest.raises(DgcnError, match="XDG_STATE_HOME"):
        caption(output="c.csv", overwrite=True)
    assert captions("c.csv")["a"] == "Rex"
