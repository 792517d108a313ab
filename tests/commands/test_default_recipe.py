"""The default extractor and the `small` preset, as the README has them, at a tiny size."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax import Captioner, DgcnError, Regions
from dgcn_jax.cli.app import main
from dgcn_jax.data.store import Dataset
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.storage.arrays import read_arrays
from dgcn_jax.text.tokenizer import tokenize
from tests.tiny import TINY_FLAGS

TRAIN = (
    *("train", "--config=dual_gcn:small", *TINY_FLAGS, "--config.log.report=True"),
    *("--config.train.epochs=1", "--config.self_critical.epochs=1"),
)


@pytest.fixture(scope="module")
def folder(tiny, picture, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("default"), ["image,caption"]
    (folder / "photos").mkdir()
    for n in range(24):
        picture(60, 40, n).save(folder / f"photos/{n}.png")
        rows += [f"{n}.png,A w{n % 3} and w{n % 5}.", f"{n}.png,The w{n % 4} by w{n % 7}."]
    (folder / "c.csv").write_text("\n".join(rows))
    source = {"weights": tiny["siglip"], "input_size": 60, "grid": 2, "val_fraction": 0.25}
    source["test_fraction"] = 0.1
    dgcn_jax.prepare(folder / "c.csv", folder / "data", images=folder / "photos", **source)
    where = f"--config.data.dir={folder}/data", f"--workdir={folder}/run"
    main([*TRAIN, *where])
    return folder


def scored(folder):
    return {
        r["image_id"]: r["caption"]
        for r in json.loads((folder / "run/captions-val.json").read_text())
    }


def test_the_embedding_is_stored_once_and_the_extractor_is_kept(dgcn, folder, tiny):
    regions = Dataset(folder / "data").regions(0)
    assert (regions.features.shape, regions.embedding.shape) == ((4, 16), (16,))
    flags = "--captions", folder / "c.csv", "--images", folder / "photos", "--out", folder / "data"
    other = "--extractor=siglip", f"--weights={tiny['siglip']}", "--input-size=60", "--grid=3"
    assert "Give another --out" in dgcn("prepare", *flags, *other, fails=True).err


def test_consensus_gives_a_photo_its_scored_caption_in_any_batch(dgcn, folder):
    how = json.loads((folder / "run/results.json").read_text())["how"]
    assert how["search"].startswith("consensus")
    expected, model = scored(folder), folder / "run/model"
    photos = [folder / "photos" / name for name in reversed(expected)]
    assert Captioner.load(model).caption_all(photos) == list(expected.values())[::-1]
    flags = "evaluate", "--model", model, "--data", folder / "data", "--meteor=none", "--split=val"
    assert "consensus of 20" in dgcn(*flags, "--samples=20", "--seed=1").out
    assert "beam 1" in dgcn(*flags, "--beam=1").out
    assert "for --search beam" in dgcn(*flags, "--beam=1", "--search=consensus", fails=True).err


def test_an_ensemble_takes_models_that_fit_together(dgcn, folder, tmp_path):
    model, photo = folder / "run/model", Image.open(folder / "photos/0.png")
    other = TrainedModel.load(model)
    other.params["decoder.words.bias"][:] = 0
    other.params["decoder.words.bias"][other.tokenizer.encode("by")[0]] = 50
    other.save(tmp_path / "other")
    # Half of each step's probability is then on one word, which the other half cannot outvote.
    words = Captioner.load([model, tmp_path / "other"], beam=1, no_repeat=0).caption(photo).split()
    assert words.count("by") > len(words) / 2
    assert Captioner.load(model, beam=1).caption(photo).split() != words

    other.tokenizer.entries.reverse()
    other.save(tmp_path / "other")
    flags = "caption", "--model", model, "--model", tmp_path / "other", folder / "photos"
    assert "different vocabularies" in dgcn(*flags, fails=True).err


def test_what_a_model_needs_and_lacks_is_named(folder, tmp_path):
    regions, model = Dataset(folder / "data").regions(0), folder / "run/model"
    for embedding, cause in [(None, "embedding too"), (np.ones(16), "length 1")]:
        with pytest.raises(DgcnError, match=cause):
            Captioner.load(model).caption(
                Regions(regions.features, regions.boxes, embedding=embedding)
            )


def test_the_model_holds_no_caption_name_or_path_and_its_run_knows_them(dgcn, folder, tmp_path):
    model, dataset = folder / "run/model", Dataset(folder / "data")
    record = TrainedModel.load(model).record
    assert record.images.own == len(dataset.split("train")) and len(record.captions)
    secrets = [str(folder.parent).encode(), b".png", b"w1 and", b"w1 by"]
    secrets += [one.tobytes() for one in (*record.images.ids, *record.captions)]
    for file in model.iterdir():
        assert not any(secret in file.read_bytes() for secret in secrets), file.name
    arrays = [read_arrays(file) for file in model.glob("*.safetensors")]
    assert {n for one in arrays for n, x in one.items() if x.dtype.kind != "f"} == {"keys-1"}

    alone, photo = shutil.copytree(model, tmp_path / "model"), folder / "photos/0.png"
    ((here,), (away,)) = (Captioner.load(one).describe([photo]) for one in (model, alone))
    assert here.caption == away.caption
    assert (here.copied is None, away.copied is None) == (False, True)
    flags = "--model", alone, "--data", folder / "data", "--meteor=none", "--split=val"
    assert "Only its run knows" in dgcn("evaluate", *flags).err


def test_damaged_subwords_are_named(dgcn, folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    (run / "subwords.json").write_text((run / "subwords.json").read_text().replace("w1", "w9"))
    where = f"--data={folder}/data", f"--workdir={run}"
    assert "subwords.json is damaged" in dgcn(*TRAIN, *where, fails=True).err


def test_damage_to_any_file_of_a_model_is_named(dgcn, folder, tmp_path):
    for name in {file.name for file in (folder / "run/model").iterdir()} - {"README.md"}:
        file = shutil.copytree(folder / "run/model", tmp_path / name) / name
        content = file.read_bytes()
        edited = content.replace(b'"max_words": 4', b'"max_words": 5').replace(b"w1", b"w9", 1)
        file.write_bytes(content[:-8] + b"\xff" * 8 if edited == content else edited)
        failed = dgcn("caption", "--model", file.parent, folder / "photos/0.png", fails=True)
        assert f"{name} is damaged" in failed.err


def test_names_and_captions_reach_the_terminal_as_text(dgcn, folder, tmp_path):
    shutil.copy(folder / "photos/0.png", tmp_path / "a\tb\n\x1b[2J.png")
    (tmp_path / "\x9b\x1b]0;x\x07.png").write_text("broken")
    command = "caption", "--model", folder / "run/model", tmp_path, "--beam=1", "--prefix=\x1b[31m"
    done = dgcn(*command)
    assert done.out.startswith("a\\tb\\n\\u001b[2J.png\t\\u001b[31m")
    assert (done.out.count("\t"), done.out.count("\n")) == (1, 1)
    assert not {"\x1b", "\x9b", "\x07"} & {*done.err}
    assert json.loads(dgcn(*command, "--json").out)[0]["image_id"] == "a\tb\n\x1b[2J.png"
    assert "\x1b" not in dgcn(*command[:3], "\x1b[2J", fails=True).err


def test_the_flags_of_a_start_that_failed_are_not_kept(dgcn, folder, tiny, tmp_path):
    flags = "prepare", "--captions", folder / "c.csv", "--images", folder / "photos"
    dgcn(*flags, "--out", tmp_path, "--extractor=detr", f"--weights={folder}", fails=True)
    source = f"--weights={tiny['siglip']}", "--input-size=60", "--grid=2"
    assert "siglip (" in dgcn(*flags, "--out", tmp_path, *source).out


def test_controls_hold_in_the_command_and_the_api(dgcn, folder):
    model, photos = folder / "run/model", [folder / f"photos/{n}.png" for n in range(3)]
    flags = "--prefix=Işık's =1", "--ban=AND, by", "--min-words=4", "--max-words=5", "--top-p=.9"
    printed = dgcn("caption", "--model", model, *photos, *flags, "--n-best=3", "--json").out
    rules = {"prefix": "Işık's =1", "banned": ["and", "by"], "min_words": 4, "max_words": 5}
    captioner = Captioner.load(model).using(top_p=0.9, **rules)
    described = list(captioner.describe(photos[::-1], 3))[::-1]
    for record, one in zip(json.loads(printed), described, strict=True):
        assert (record["caption"], *record["alternatives"]) == (one.caption, *one.alternatives)
        assert one.alternatives
        assert 0 < one.confidence < 1
        assert one.caption.startswith("Işık's =1")
        assert not {"and", "by"} & set(one.caption.split())
        assert not one.finished or len(one.caption.split()) < 5
    assert list(captioner.using(seed=1).describe(photos, 3)) != described
    with pytest.raises(DgcnError, match="no search option top_k"):
        captioner.using(top_k=3)


def test_a_rerun_captions_only_what_is_missing_and_keeps_what_is_there(dgcn, folder, tmp_path):
    photos, table = tmp_path / "photos", tmp_path / "out.csv"
    (photos / "deep").mkdir(parents=True)
    for n, name in enumerate(["a.png", "a.jpg", "deep/b.png", "mine.png"]):
        shutil.copy(folder / f"photos/{n}.png", photos / name)
    (photos / "mine.txt").write_text("My own words")
    command = "caption", "--model", folder / "run/model", photos, "--beam=1", "--output", table
    assert dgcn(*command, "--sidecars").out == ""
    sidecars = {str(file.relative_to(photos)): file.read_text() for file in photos.rglob("*.txt")}
    assert sidecars.keys() == {"a.png.txt", "a.jpg.txt", "deep/b.txt", "mine.txt"}
    assert sidecars["mine.txt"] == "My own words"
    assert sidecars["deep/b.txt"].strip() in table.read_text()

    before = table.read_bytes()
    (photos / "deep/b.txt").unlink()
    assert "Kept the captions that 4 images had" in dgcn(*command, "--sidecars").err
    assert (table.read_bytes(), (photos / "deep/b.txt").read_text()) == (
        before,
        sidecars["deep/b.txt"],
    )
    dgcn(*command, "--overwrite", "--sidecars", tmp_path / "apart")
    assert (tmp_path / "apart/deep/b.txt").read_text() == sidecars["deep/b.txt"]
    assert "put it last" in dgcn(*command[:3], "--sidecars", photos, fails=True).err


def test_the_results_and_the_report_say_how_captions_vary(folder):
    results = json.loads((folder / "run/results.json").read_text())
    checks, captions = results["stages"][results["how"]["stage"]]["checks"]["val"], scored(folder)
    assert checks["distinct"] == pytest.approx(
        100 * len({tuple(tokenize(c)) for c in captions.values()}) / 6
    )
    assert (results["how"]["max_words"], results["how"]["captions_cut"]) == (4, 0)
    page = (folder / "run/report.html").read_text()
    assert f"{checks['copied']:.0f}% copied from training" in page
    assert "training captions were cut at the limit of 4 words" in page
