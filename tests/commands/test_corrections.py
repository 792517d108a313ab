"""The manual's loop: caption photos, correct some captions, and prepare or score with them."""

import json
import shutil
from pathlib import Path

import pytest

from dgcn_jax.cli.app import main
from dgcn_jax.data.store import Dataset

EDITED, ACCEPTED = range(6), 6
CHECKED = {f"{n}.png" for n in (*EDITED, ACCEPTED)}


@pytest.fixture(scope="module")
def captioned(photo_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corrections")
    photos = shutil.copytree(photo_run / "photos", folder / "photos")
    to = f"--output={folder}/out.csv", "--sidecars"
    main(["caption", f"--model={photo_run}/run/model", str(photos), *to])
    rows = [line.split(",") for line in (folder / "out.csv").read_text("utf-8-sig").splitlines()]
    for row in rows[1:]:
        number, sidecar = int(row[0][:-4]), photos / f"{row[0][:-4]}.txt"
        if number in EDITED:
            row[1] = f"my own {number}"
            sidecar.write_text(row[1])
        elif number == ACCEPTED:
            row[rows[0].index("unchecked")] = ""
            sidecar.write_text(sidecar.read_text() + "\n")
    # As a spreadsheet might save it, under another name.
    (folder / "mine.csv").write_text("\r\n".join(";".join(row[::-1]) for row in rows))
    return folder


@pytest.mark.parametrize("captions", ["mine.csv", "photos"])
def test_unchecked_captions_are_trained_on_only_when_asked_and_never_held_out(
    dgcn, photo_run, captioned, captions, tmp_path
):
    data = shutil.copytree(photo_run / "data", tmp_path / "data")  # So that nothing is extracted.
    files = "--captions", captioned / captions, "--images", captioned / "photos", "--out", data
    command = "prepare", *files, "--val-fraction=0.3", "--seed=1"
    assert "17  a model's caption" in dgcn(*command).out
    assert {example.id for example in Dataset(data).examples} == CHECKED
    dgcn(*command, "--train-on-unchecked")
    examples = Dataset(data).examples
    held_out = {example.id for example in examples if example.split != "train"}
    assert len(examples) == 24 and held_out and held_out <= CHECKED


def test_unchecked_captions_are_no_references(dgcn, photo_run, captioned, tmp_path, monkeypatch):
    monkeypatch.chdir(captioned)
    (results := tmp_path / "r.csv").write_text("image,caption\n" + ",my own\n".join([*CHECKED, ""]))
    scoring = "score", "--meteor=none", "--json", "--results"
    for references in ("mine.csv", "photos"):
        done = dgcn(*scoring, results, "--references", references)
        assert "Skipped 17 (a model's caption" in done.err and "subset" not in done.err
    assert "nobody has checked" in dgcn(*scoring, results, "--references=out.csv", fails=True).err
    assert (
        json.loads(dgcn(*scoring, "out.csv", "--references", photo_run / "data").out)["BLEU-1"] > 60
    )

    printed = dgcn("caption", "--model", photo_run / "run/model", "photos/9.png", "--json").out
    (file := tmp_path / "printed.json").write_text(printed)
    assert "nobody has checked" in dgcn(*scoring, file, "--references", file, fails=True).err


def test_a_runs_own_captions_are_unchecked(dgcn, photo_run, tmp_path):
    files = "--captions", photo_run / "run/captions-val.json", "--images", photo_run / "photos"
    assert "nobody has checked" in dgcn("prepare", *files, "--out", tmp_path, fails=True).err


def test_a_sidecar_that_was_moved_with_its_photo_is_still_unchecked(dgcn, captioned, tmp_path):
    photos = shutil.copytree(captioned / "photos", tmp_path / "photos")
    (photos / "val").mkdir()
    for suffix in (".png", ".txt"):
        Path(photos, f"9{suffix}").rename(photos / f"val/renamed{suffix}")
    files = "--references", photos / "val", "--results", captioned / "out.csv"
    assert "nobody has checked" in dgcn("score", *files, fails=True).err


def test_a_figure_replaces_no_file_of_the_users(dgcn, photo_run, tmp_path):
    (mine := tmp_path / "0.png.attention.png").write_text("mine")
    photo = photo_run / "photos/0.png"
    for beam in (1, 2):
        dgcn("caption", "--model", photo_run / "run", photo, "--explain", tmp_path, "--beam", beam)
    assert mine.read_text() == "mine"
    assert {file.name for file in tmp_path.glob("*.png")} == {mine.name, "0.png~2.attention.png"}
