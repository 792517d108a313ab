"""Facts from `prepare` through training to captions. None of them may be in an exported model."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax import DgcnError
from dgcn_jax.data import store
from dgcn_jax.data.store import Dataset
from dgcn_jax.decoding.generator import Candidate
from dgcn_jax.decoding.reranking import Reranker
from dgcn_jax.experiment import pipeline
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.storage.checksums import with_checksum
from dgcn_jax.storage.files import write_json
from dgcn_jax.values import Facts
from tests.exiftool import needs_exiftool, packet
from tests.smolvlm_fixtures import SENTENCES, save_smolvlm
from tests.tiny import SEED


def stored(folder):
    return {example.key: example.facts for example in Dataset(folder).examples if example.facts}


def sidecar(path, **properties):
    path.write_text(packet("".join(f"<dc:{k}>{x}</dc:{k}>" for k, x in properties.items())))


def test_facts_are_edited_like_captions(dgcn, sample, tmp_path):
    data, table = tmp_path / "data", tmp_path / "facts.csv"
    dgcn(*sample.prepare(data))
    plain, shards = Dataset(data).fingerprint, {*data.glob("features/*")}
    assert "facts" not in next(data.glob("tables/images-*")).read_text()
    table.write_text('image,people,title\n101.jpg,Jane,"A bird runs, fast"\n102,,Launch\n')
    said = dgcn(*sample.prepare(data), "--facts", table).out
    assert "2 of 12 images have facts" in said
    assert stored(data) == {"101": Facts(people="Jane"), "102": Facts("Launch")}
    dataset = Dataset(data)
    assert ImageFeatures(dataset, dataset.source.features)[0].facts == Facts(people="Jane")
    assert dataset.fingerprint != plain and {*data.glob("features/*")} == shards
    dgcn(*sample.prepare(data))
    assert Dataset(data).fingerprint == plain


@pytest.mark.parametrize("is_older", [True, False])
def test_train_says_when_an_older_data_set_holds_facts(
    dgcn, tiny, tiny_smolvlm, picture, tmp_path, monkeypatch, is_older
):
    def stop(*_):
        raise DgcnError("Stopped before the first step.")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for n in range(4):
        picture(90, 60, n).save(f"{n}.jpg")
    rows = (f"{n}.jpg,{SENTENCES[n % 2]},{'rehab' * (n < 3)}" for n in range(4))
    (tmp_path / "c.csv").write_text("\n".join(["image,caption,keywords", *rows]))
    if is_older:
        monkeypatch.setattr(store, "FORMAT_VERSION", 3)
    dgcn_jax.prepare("c.csv", "data", images=".", weights=tiny["siglip"], input_size=60)
    monkeypatch.setattr(pipeline, "Setup", stop)
    flags = "--config=dual_gcn:pretrained", f"--config.base={tiny_smolvlm}"
    said = dgcn("train", "--data=data", *flags, fails=True).err
    assert "holds facts of 3 photos" in said and ("Earlier releases" in said) == is_older


@needs_exiftool
def test_a_row_of_facts_comes_before_the_captions_columns_and_metadata_only_if_asked_for(
    dgcn, sample, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for n in range(101, 105):
        Image.new("RGB", (100, 100), n).save(f"{n}.jpg")
        sidecar(tmp_path / f"{n}.xmp", title="Own", description=f"Dog {n} runs.")
    rows = "101.jpg,A dog,Oslo\n102.jpg,A cat,Oslo\n103.jpg,A hen,\n104.jpg,A cow,\n"
    (tmp_path / "captions.csv").write_text("image,caption,place\n" + rows)
    (tmp_path / "facts.csv").write_text("image,people\n101.jpg,Jane\n104.jpg,\n")
    prepare = "prepare", "--features", sample.tsv, "--out", "data", "--captions"
    said = dgcn(*prepare, "captions.csv", "--images", ".", "--facts", "facts.csv").out
    assert "facts from 'place'" in said
    wanted = {"101": Facts(people="Jane"), "102": Facts(place="Oslo")}
    assert stored(tmp_path / "data") == wanted
    dgcn(*prepare, "captions.csv", "--images", ".", "--no-facts")
    assert not stored(tmp_path / "data")
    dgcn(*prepare, ".")
    assert not stored(tmp_path / "data")
    dgcn(*prepare, ".", "--facts", ".")
    example = Dataset(tmp_path / "data").examples[0]
    assert (example.captions, example.facts) == (["Dog 101 runs."], Facts("Own"))


@needs_exiftool
@pytest.mark.slow
def test_no_fact_is_in_the_model_or_the_runs_files(
    dgcn, tiny, tiny_smolvlm, picture, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (photos := tmp_path / "photos").mkdir()
    for n in range(12):
        picture(90, 60, n).save(photos / f"{n}.jpg")
        text, keyword = SENTENCES[n % 2], ["grass", "snow"][n % 2]
        sidecar(
            photos / f"{n}.xmp", description=text, title="Zanzibar", subject=f"Quokka {keyword}"
        )
    data, run = tmp_path / "data", tmp_path / "run"
    how = {"weights": tiny["siglip"], "input_size": 60, "val_fraction": 0.25, "test_fraction": 0}
    dgcn_jax.prepare(photos, data, facts=photos, **how)
    assert set(stored(data).values()) == {
        Facts("Zanzibar", keywords=f"Quokka {word}") for word in ("grass", "snow")
    }
    fields = {"seed": SEED, "log.meteor": False, "train.shapes": 1, "model.width": 16}
    dgcn_jax.train(
        data=data, workdir=run, overrides=fields | {"base": tiny_smolvlm, "train.epochs": 1}
    )
    written = [file for file in run.rglob("*") if file.is_file()]
    assert {"weights.safetensors", "README.md", "report.html"} <= {file.name for file in written}
    for file in written:
        assert b"Zanzibar" not in file.read_bytes() and b"Quokka" not in file.read_bytes(), file

    shutil.copy(photos / "0.jpg", tmp_path / "plain.jpg")
    both = "caption", photos / "0.jpg", tmp_path / "plain.jpg", "--json", "--facts", photos
    adapted = next(run.glob("model-cross-entropy"), run / "model")
    told, plain = json.loads(dgcn(*both, f"--model={adapted}").out)
    assert told["confidence"] != plain["confidence"]
    told, plain = json.loads(dgcn(*both, f"--base={tiny_smolvlm}").out)
    assert told["confidence"] == pytest.approx(plain["confidence"])


def test_prepare_tells_of_names_and_years_that_no_fact_explains(dgcn, sample, tmp_path):
    def said(header, cells):
        rows = (f"{n}.jpg,A boat lies in Bergen in 19{n - 50}.{cells(n)}" for n in range(101, 113))
        (tmp_path / "c.csv").write_text("\n".join([header, *rows]))
        given = "--features", sample.tsv, "--captions", tmp_path / "c.csv"
        return dgcn("prepare", *given, "--out", tmp_path / "data").out

    without = said("image,caption", lambda _: "")
    assert "a date that no fact explains" in without and "such as 'Bergen'" in without
    assert "--facts a table" in without
    given = said("image,caption,place,date,keywords", lambda n: f",Bergen,19{n - 50},scanned")
    assert "no fact explains" not in given and "hardly use them: keywords." in given


@pytest.mark.slow
@pytest.mark.parametrize("has_facts", [True, False])
def test_an_archives_model_invents_no_place_and_no_year(
    dgcn, tiny, picture, tmp_path, monkeypatch, has_facts
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    caption = "A boat lies in Bergen in 1987."
    base = save_smolvlm(tmp_path / "base", [caption, "People: Place: Date:"])
    (tmp_path / "photos").mkdir()
    for n in range(22):
        picture(90, 60, n).save(f"photos/{n}.jpg")
    rows = (f"{n}.jpg,{caption},Bergen,1987,scanned" for n in range(22))
    Path("c.csv").write_text("\n".join(["image,caption,place,date,keywords", *rows]))
    how = {"weights": tiny["siglip"], "input_size": 60, "val_fraction": 0, "test_fraction": 0}
    dgcn_jax.prepare("c.csv", "data", images="photos", facts=has_facts, **how)
    fields = {"seed": SEED, "log.meteor": False, "log.report": False, "train.shapes": 1}
    fields |= {"base": base, "train.epochs": 1, "model.width": 16}
    dgcn_jax.train("dual_gcn:pretrained", data="data", workdir="run", overrides=fields)
    header = json.loads(Path("run/model/model.json").read_text())
    assert header["facts"]["kinds"] == ["Place", "Date"] * has_facts and "capitals" not in header

    def remembering(self, inputs, count):
        """The tiny model learns too little, so this is what a real one would write."""
        tokens = self._tokenizer.encode(caption)
        return [[Candidate(tokens, np.zeros(len(tokens)))] for _ in search(self, inputs, count)]

    search = Reranker._beams
    monkeypatch.setattr(Reranker, "_beams", remembering)
    Path("f.csv").write_text("image,place,date,people\n0.jpg,Bergen,1987,Ada\n1.jpg,Bergen,,\n")
    photos = [f"photos/{n}.jpg" for n in range(3)]
    dgcn("caption", *photos, "--model=run", "--facts=f.csv", "--output=out.csv")
    found = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    wanted = [caption, "A boat lies in Bergen.", "A boat lies."]
    if not has_facts:
        wanted[:2] = "A boat lies. Ada, Bergen, 1987.", "A boat lies. Bergen."
    assert [row["caption"] for row in found] == wanted
    assert [row["omitted"] for row in found] == ["Ada" * has_facts, "", ""]

    # Format 3 had the first tokens in its header, and was given no date.
    del header["facts"], header["files"]["capitals.safetensors"]
    write_json(Path("run/model/model.json"), with_checksum(header | {"capitals": [7]}, ["decode"]))
    old = TrainedModel.load("run/model").grounding
    assert old.tokens.tolist() == [7] and "Date" not in old.kinds and not old.checked
