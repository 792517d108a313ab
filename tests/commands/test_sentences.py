"""Sentences without photos, through a random SigLIP: the paths, and not what they learn."""

import json

import numpy as np
import pytest
from PIL import Image

from dgcn_jax import Captioner
from dgcn_jax.data.store import Dataset
from dgcn_jax.saved.export import TrainedModel
from tests.tiny import TINY_FLAGS

SENTENCES = [f"A w{n % 7} by the w{n // 7}." for n in range(40)]
TRAIN = "train", "--config=dual_gcn:small", *TINY_FLAGS, "--config.decode.beam=1"


@pytest.fixture
def files(tiny, picture, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for n in range(20):
        picture(60, 40, n).save(tmp_path / f"photos/{n}.png")
    rows = (f"{n}.png,The w{n % 3} and Zed." for n in range(20))
    (tmp_path / "c.csv").write_text("\n".join(["image,caption", *rows]))
    (tmp_path / "s.txt").write_text("\n".join(SENTENCES * 2))
    return f"--weights={tiny['siglip']}", "--input-size=60"


def test_a_bank_captions_and_is_scored_like_any_model(dgcn, files, tmp_path):
    for _ in range(2):
        assert "from 40 sentences" in dgcn("bank", "--sentences=s.txt", "--out=bank", *files).out
    card = (tmp_path / "bank/README.md").read_text()
    assert "40 sentences" in card and str(tmp_path.parent) not in card
    lines = dgcn("caption", "--model=bank", "photos").out.splitlines()
    assert [line.split("\t")[1] in SENTENCES for line in lines] == [True] * 20
    dgcn("prepare", "--captions=c.csv", "--images=photos", "--out=data", *files)
    scoring = "evaluate", "--model=bank", "--data=data", "--meteor=none"
    said = dgcn(*scoring)
    assert "no training" in said.out and "among the sentences" not in said.err
    dgcn("bank", "--sentences=c.csv", "--out=bank", *files)
    assert "2 of the 2 val images have a caption among the sentences" in dgcn(*scoring).err
    assert "other files" in dgcn("bank", "--sentences=s.txt", "--out=photos", fails=True).err


def test_sentences_alone_train_a_model_that_photos_then_refine(dgcn, files, tmp_path):
    assert "40 sentences" in dgcn("prepare", "--sentences=s.txt", "--out=text", *files).out
    assert (
        "small preset"
        in dgcn("train", "--config=dual_gcn", "--config.data.dir=text", fails=True).err
    )
    done = dgcn(*TRAIN, "--config.data.dir=text", "--workdir=first", "--config.log.report=True")
    assert "nothing has checked this model" in done.err
    first = TrainedModel.load(tmp_path / "first/model")
    assert (first.phase, first.params["photo_gate.gain"].any()) == ("sentences", False)
    assert first.bank.sentences.tokens is None and len(first.record.sentences) == 40
    words = Captioner.load("first/model").caption("photos/0.png").rstrip(".").split()
    assert set(words) <= {word for text in SENTENCES for word in text.rstrip(".").split()}

    photos = "--captions=c.csv", "--images=photos", "--out=data", *files
    dgcn("prepare", *photos, "--sentences=s.txt")
    assert Dataset(tmp_path / "data").sentences.texts == SENTENCES
    results = {}
    for name, start in (("both", ""), ("after", "first/model")):
        dgcn(*TRAIN, "--config.data.dir=data", f"--workdir={name}", f"--config.init_from={start}")
        results[name] = json.loads((tmp_path / name / "results.json").read_text())["stages"]
    assert [list(stages) for stages in results.values()] == [
        ["sentences", "cross-entropy"],
        ["cross-entropy"],
    ]
    after = TrainedModel.load(tmp_path / "after/model")
    assert after.params["photo_gate.gain"].any()
    np.testing.assert_array_equal(after.bank.sentences.vectors, first.bank.sentences.vectors)
    assert len(after.record.sentences) == 40

    before = Dataset(tmp_path / "data").fingerprint
    assert "Left out the sentences" in dgcn("prepare", *photos).out
    assert Dataset(tmp_path / "data").fingerprint != before


def test_sentences_need_the_embedding(dgcn, files, tiny):
    resnet = "--extractor=resnet50", f"--weights={tiny['resnet50']}"
    flags = "prepare", "--sentences=s.txt", "--out=data", *resnet
    assert "matched to photos by SigLIP" in dgcn(*flags, fails=True).err


@pytest.mark.slow
def test_sentences_that_harm_are_left_out_of_the_export(dgcn, files, tmp_path):
    for n in range(20):
        plain = Image.new("RGB", (60, 40), ("red", "blue")[n % 2])
        Image.blend(plain, Image.open(f"photos/{n}.png"), 0.2).save(f"photos/{n}.png")
    rows = (f"{n}.png,{('It is all red', 'Quite a deep blue')[n % 2]}" for n in range(20))
    (tmp_path / "c.csv").write_text("\n".join(["image,caption", *rows]))
    data = "--captions=c.csv", "--images=photos", "--sentences=s.txt", "--val-fraction=0.3"
    dgcn("prepare", *data, "--out=data", *files)
    said = dgcn(*TRAIN, "--data=data", "--workdir=run").err
    results = json.loads((tmp_path / "run/results.json").read_text())
    scores = {stage: found["val"]["CIDEr"] for stage, found in results["stages"].items()}
    assert results["val"]["CIDEr"] == scores["without-sentences"] > scores["cross-entropy"]
    assert TrainedModel.load(tmp_path / "run/model").bank.sentences is None
    assert "--sentences" not in said
