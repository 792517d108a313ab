import argparse
import csv
import inspect
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax import Captioner, DgcnError, Regions
from dgcn_jax.cli import prepare
from dgcn_jax.data.store import Dataset
from dgcn_jax.pretrained.specs import EXTRACTORS
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.types import END
from tests.command_fixtures import HOSTILE
from tests.smolvlm_fixtures import as_published

pytestmark = pytest.mark.usefixtures("offline")


@pytest.fixture(scope="module")
def captioner(photo_run):
    return Captioner.load(photo_run / "run/model")


def test_importing_the_package_loads_neither_jax_nor_flags():
    code = "import sys, dgcn_jax; dgcn_jax.train; print({'jax', 'absl.flags'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert all(getattr(dgcn_jax, name) for name in dgcn_jax.__all__)


def test_paths_images_and_features_give_the_runs_own_captions(photo_run, captioner):
    expected = json.loads((photo_run / "run/captions-val.json").read_text())
    paths = [photo_run / "photos" / result["image_id"] for result in expected]
    dataset = Dataset(photo_run / "data")
    regions = [dataset.regions(index) for index in dataset.split("val")]
    mixed = [paths[0], str(paths[1]), regions[2], Image.open(paths[3]), *regions[4:]]
    captions = captioner.caption_all(mixed)
    assert captions == [result["caption"] for result in expected]
    assert len(set(captions)) > 1
    references = [dataset.examples[index].captions for index in dataset.split("val")]
    results = json.loads((photo_run / "run/results.json").read_text())
    assert dgcn_jax.score(captions, references) == results["val"]


def test_a_photo_may_be_bytes_a_file_or_pixels_and_a_bad_one_costs_no_other(
    photo_run, captioner, capsys
):
    expected = json.loads((photo_run / "run/captions-val.json").read_text())
    paths = [photo_run / "photos" / result["image_id"] for result in expected]
    pixels = [np.asarray(Image.open(path)) for path in paths]
    with paths[1].open("rb") as file:
        good = [paths[0].read_bytes(), file, *pixels[2:5], io.BytesIO(paths[5].read_bytes())]
        bad = [b"", paths[0].with_name("gone.png"), np.ones((4, 5)), None, b"\x89PNG\r\n\x1a\n", 7]
        mixed = [one for pair in zip(bad, good, strict=True) for one in pair]
        results = list(captioner.stream([*mixed, "last.png"]))
    assert [one.caption for one in results[1::2]] == [result["caption"] for result in expected]
    assert [str(error).partition(":")[0] for error in results[::2]] == [
        f"Image {n}" for n in range(0, 13, 2)
    ]
    assert "gone.png" in str(results[2]) and "13/13" in capsys.readouterr().err
    with pytest.raises(DgcnError, match="Image 1: .*gone.png"):
        captioner.caption_all([paths[0], bad[1]])


def test_evaluate_gives_the_runs_scores_and_each_image_worst_first(
    dgcn, photo_run, tiny, tmp_path, monkeypatch
):
    as_published(
        tiny["siglip"], f"{EXTRACTORS['siglip'].weights}@{'a' * 40}", tmp_path, monkeypatch
    )
    model, data, file = photo_run / "run/model", photo_run / "data", tmp_path / "each.csv"
    results = json.loads((photo_run / "run/results.json").read_text())
    found = dgcn_jax.evaluate(model, data, per_image=tmp_path / "each.jsonl")
    records = found.pop("per_image")
    assert list(map(json.loads, (tmp_path / "each.jsonl").read_text().splitlines())) == records
    low, high = found["intervals"].pop("SigLIPScore")
    assert low < found["scores"].pop("SigLIPScore") < high
    assert (found["split"], found["images"], found["scores"]) == ("val", 6, results["val"])
    assert found["intervals"] == results["stages"]["cross-entropy"]["intervals"]["val"]
    cider = [record["CIDEr"] for record in records]
    assert cider == sorted(cider) and np.mean(cider) == pytest.approx(results["val"]["CIDEr"], 1e-4)

    flags = "evaluate", "--model", model, "--data", data, "--meteor=none", "--per-image"
    assert json.loads(dgcn(*flags, file, "--json").out).items() >= found["scores"].items()
    rows = list(csv.DictReader(io.StringIO(file.read_text())))
    assert [(row["image_id"], row["caption"], row["reference_5"]) for row in rows] == [
        (record["image_id"], record["caption"], HOSTILE) for record in records
    ]
    file.write_text(file.read_text() + "1,my own\n")
    assert "something else" in dgcn(*flags, file, fails=True).err
    assert file.read_text().endswith("my own\n")

    files = "--references", data, "--results", photo_run / "run/captions-val.json"
    assert json.loads(dgcn("score", *files, "--meteor=none", "--json").out) == results["val"]


def test_prepare_takes_every_flag_of_the_command(sample, tmp_path):
    prepare.add_arguments(parser := argparse.ArgumentParser())
    flags = vars(parser.parse_args(["--out=data"]))
    assert set(flags) == set(inspect.signature(dgcn_jax.prepare).parameters)
    held_out = []
    for seed in (0, 1):
        out = tmp_path / str(seed)
        dgcn_jax.prepare(sample.json, out, features=sample.tsv, val_fraction=0.4, seed=seed)
        held_out.append(Dataset(out).split("val").tolist())
    assert held_out[0] != held_out[1]


@pytest.mark.parametrize("search", [{"beam": 3}, {"temperature": 3.0}])
def test_the_n_best_come_from_the_captioners_own_search(photo_run, captioner, search):
    captioner, photo = captioner.using(**search), photo_run / "photos/0.png"
    best, (one,) = captioner.best(photo, 3), captioner.describe([photo], 3)
    assert [caption.text for caption in best] == [one.caption, *one.alternatives]
    assert len({caption.text for caption in best}) == 3
    assert (best[0].score, best[0].finished) == (one.confidence, one.finished)


def test_saved_captions_are_replaced_only_as_they_were_written(photo_run, captioner, tmp_path):
    file = tmp_path / "saved.json"
    for _ in range(2):
        dgcn_jax.evaluate(captioner, photo_run / "data", save_captions=file)
    file.write_text(corrected := file.read_text().replace("it is", "it was", 1))
    with pytest.raises(DgcnError, match="something else"):
        dgcn_jax.evaluate(captioner, photo_run / "data", save_captions=file)
    assert file.read_text() == corrected


def test_captions_that_run_into_the_limit_fill_the_places_and_are_marked(photo_run, tmp_path):
    model = TrainedModel.load(photo_run / "run/model")
    model.params["decoder.words.bias"][END] = -1e4
    model.save(tmp_path / "endless")
    best = Captioner.load(tmp_path / "endless").best(photo_run / "photos/0.png", 3)
    assert len({caption.text for caption in best}) == 3
    assert [caption.finished for caption in best] == [False] * 3


def test_a_caption_is_explained_word_by_word(dgcn, photo_run, captioner, tmp_path):
    photo = photo_run / "photos/0.png"
    figure, caption = captioner.explain(photo), captioner.caption(photo)
    assert [axes.get_title() for axes in figure.axes[1:]] == caption.split()
    veil = figure.axes[1].images[1].get_array()[..., 3]
    assert veil.min() == 0 < veil.max()
    assert captioner.explain(Dataset(photo_run / "data").regions(0)).axes[0].patches

    command = "caption", "--model", photo_run / "run/model", photo, "--explain", tmp_path
    dgcn(*command)
    dgcn(*command, "--prefix=it")
    (file,) = tmp_path.glob("*.png")
    with Image.open(file) as saved:
        assert (file.name, saved.width > 400) == ("0.png.attention.png", True)
    file.write_bytes(b"drawn on")
    dgcn(*command)
    assert (file.read_bytes(), len(list(tmp_path.glob("*.png")))) == (b"drawn on", 2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: c.caption("nowhere.jpg"), "nowhere.jpg"),
        (lambda c: c.caption(np.ones((4, 5))), "are 5 wide"),
        (lambda c: c.caption(np.ones((4, 48))), "needs boxes"),
        (lambda c: c.caption(Regions(np.full((1, 48), np.nan))), "NaN"),
        (lambda c: c.caption_all("a.jpg"), "list of images"),
        (lambda c: c.caption_all(b"bytes"), "list of images"),
        (lambda c: c.caption_all(np.zeros((9, 9, 3), np.uint8)), "list of images"),
        (lambda c: c.caption_all(None), "list of images"),
        (lambda c: c.caption([[1, 2]]), "type list is no photo"),
        (lambda c: c.caption(np.zeros((480, 640, 3))), "x 3 array of uint8"),
        (lambda c: c.caption(np.zeros((3, 480, 640), np.uint8)), "x 3 array of uint8"),
        (lambda c: c.caption(np.broadcast_to(np.uint8(0), (20_000, 20_000, 3))), "scale it down"),
        (lambda c: c.caption(Regions([[1], [1, 2]])), "arrays of numbers"),
        (lambda c: c.caption(io.StringIO()), '"rb"'),
        (lambda c: c.best(Image.new("RGB", (9, 9)), 0), "not 0"),
        (lambda _: dgcn_jax.train(overrides={"train.epoch": 1}), "mean `config.train.epochs"),
        (lambda _: dgcn_jax.train(overrides={"train.epochs": "many"}), "epochs"),
        (lambda c: dgcn_jax.evaluate(c, None), "Give a path"),
        (lambda c: dgcn_jax.evaluate(c, "data", save_captions="."), "is a folder"),
        (lambda c: dgcn_jax.evaluate(c, "data", save_captions=__file__), "something else"),
        (lambda c: c.load([]), "at least one model"),
        (lambda c: c.using(beam="3"), "must be a number"),
        (lambda _: dgcn_jax.score([HOSTILE], ["a dog"]), "list of one or more"),
    ],
)
def test_mistakes_are_named(captioner, call, cause):
    with pytest.raises(DgcnError, match=cause):
        call(captioner)
