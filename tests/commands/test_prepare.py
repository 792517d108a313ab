import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from dgcn_jax.data import store
from dgcn_jax.data.shards import SHARD_IMAGES
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.pretrained import extractor
from dgcn_jax.readers.captions.unchecked import UNCHECKED
from dgcn_jax.records.record import Mark
from dgcn_jax.values import Regions
from tests.tiny import tsv_row


def contents(folder):
    dataset = Dataset(folder)
    return [
        (e.key, e.split, e.captions, r.size, r.features.tolist(), r.boxes.tolist(), near.tolist())
        for e, r, near in zip(
            dataset.examples,
            map(dataset.regions, range(len(dataset.examples))),
            dataset.nodes(False)[1],
            strict=True,
        )
    ]


def skipped(folder):
    with (folder / "skipped.csv").open(encoding="utf-8") as file:
        return sorted((row["reason"], row["item"]) for row in csv.DictReader(file))


def shard_times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("features/*record*")}


def test_the_store_is_a_tfds_data_set_with_neighbours_from_training_only(dgcn, sample, tmp_path):
    printed = dgcn(*sample.prepare(tmp_path / "data")).out
    assert "seeded split" in printed
    assert "unknown-word rate 0.0%" in printed
    dataset = Dataset(tmp_path / "data")
    train = dataset.split("train")
    assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [11, 1, 0]
    means = np.array([sample.regions[example.id][0].mean(axis=0) for example in dataset.examples])
    for index, example in enumerate(dataset.examples):
        assert example.captions == sample.captions[example.id]
        others = sorted(set(train) - {index}, key=lambda i: np.linalg.norm(means[i] - means[index]))
        assert dataset.nodes(False)[1][index].tolist() == others[:10]
    records = tfds.builder_from_directory(tmp_path / "data/features").as_data_source("images")
    assert (len(records), records[1]["key"], records[1]["features"].dtype) == (
        12,
        b"102",
        "float16",
    )
    np.testing.assert_allclose(records[1]["features"], sample.regions[102][0], atol=1e-3)


def test_every_caption_and_feature_format_gives_the_same_examples(dgcn, sample, tmp_path):
    rows = [(f"{n}.jpg", i, c) for n in sample.captions for i, c in enumerate(sample.captions[n])]
    karpathy = [
        {"filename": f"{n}.jpg", "imgid": n, "sentences": [{"raw": c} for c in captions]}
        for n, captions in sample.captions.items()
    ]
    texts = {
        "karpathy.json": json.dumps({"images": karpathy}),
        "Flickr8k.token.txt": "".join(f"{n}#{i}\t{c}\n" for n, i, c in rows),
        "captions.txt": "image,caption\n" + "".join(f'{n},"{c}"\n' for n, _, c in rows),
        "results.csv": "image_name| comment_number| comment\n"
        + "".join(f"{n}| {i}| {c}\n" for n, i, c in rows),
        "own.tsv": "text\tphoto\n" + "".join(f"{c}\t{n}\n" for n, _, c in rows),
        "metadata.jsonl": "\n".join(json.dumps({"file_name": n, "text": c}) for n, _, c in rows),
        "excel.csv": "\ufeffMy photos;\r\n;\r\nImage;Caption\r\n"
        + "".join(f"{n};{c}\r\n;\r\n" for n, _, c in rows),
    }
    for folder in ("bu_att", "bu_box"):
        (tmp_path / folder).mkdir()
    with h5py.File(tmp_path / "m2.hdf5", "w") as file:
        for n, (features, boxes) in sample.regions.items():
            file[f"{n}_features"], file[f"{n}_boxes"] = features.astype("f4"), boxes
            np.savez(tmp_path / f"bu_att/{n}.npz", feat=features.astype("f4"))
            np.save(tmp_path / f"bu_box/{n}.npy", boxes)

    dgcn(*sample.prepare(tmp_path / "expected"))
    expected = contents(tmp_path / "expected")
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    inputs = [(name, "features.tsv") for name in texts]
    for number, pair in enumerate([*inputs, ("own.tsv", "m2.hdf5"), ("captions.json", "bu_att")]):
        captions, features, out = (tmp_path / name for name in (*pair, f"out{number}"))
        printed = dgcn("prepare", "--captions", captions, "--features", features, "--out", out).out
        assert contents(out) == expected, pair
        assert ("extent of their boxes" in printed) == (features.suffix != ".tsv")


def test_bad_rows_are_named_and_the_good_copy_is_kept(dgcn, sample, tmp_path):
    rows = {n: tsv_row(n, *regions) for n, regions in sample.regions.items()}
    features, boxes = sample.regions[101]
    bad = [
        tsv_row(101, features[:, :4], boxes),
        rows[102][:-20] + "\r\n",
        tsv_row(103, features * np.nan, boxes),
        tsv_row(999, features, boxes),
    ]
    del rows[103]
    sample.tsv.write_text("".join([*bad, *rows.values(), tsv_row(104, features, boxes)]))
    dgcn(*sample.prepare(tmp_path / "data"))
    assert skipped(tmp_path / "data") == [
        ("captions with no features", "103.jpg"),
        ("damaged features", f"{sample.tsv} line 2"),
        ("damaged features", f"{sample.tsv} line 3"),
        ("features of another width", f"{sample.tsv} line 1"),
        ("features with no captions", "999"),
        ("second copy of features", "104"),
    ]
    for key, _, _, _, features, *_ in contents(tmp_path / "data"):
        np.testing.assert_allclose(features, sample.regions[int(key)][0], atol=1e-3)


def test_when_nothing_matches_the_error_shows_an_id_from_each_side(dgcn, sample, tmp_path):
    sample.tsv.write_text(tsv_row(999, *sample.regions[101]))
    error = dgcn(*sample.prepare(tmp_path / "data"), fails=True).err
    assert "101.jpg" in error
    assert "999" in error


def test_splits_can_be_named_by_file_or_by_share(dgcn, sample, tmp_path):
    (tmp_path / "val.csv").write_text("image,caption\n111.jpg,a dog\n112.jpg,a cat\n")
    twice = dgcn(*sample.prepare(tmp_path / "data"), "--val-captions", sample.json, fails=True)
    assert "one split" in twice.err
    del sample.captions[111], sample.captions[112]
    sample.write()
    flags = "--val-captions", tmp_path / "val.csv", "--test-fraction", 0.3
    dgcn(*sample.prepare(tmp_path / "data"), *flags)
    splits = [split for _, split, *_ in contents(tmp_path / "data")]
    assert (splits[-2:], splits.count("val"), splits.count("test")) == (["val", "val"], 2, 3)


def test_edits_extract_only_what_changed(dgcn, tiny, picture, tmp_path, monkeypatch):
    photos, table, out = tmp_path / "photos", tmp_path / "captions.csv", tmp_path / "data"
    (photos / "__MACOSX").mkdir(parents=True)
    for n, name in enumerate(
        ["0.jpg", "1.JPG", "été 2.png", "3.jpg", "lonely.jpg", "__MACOSX/x.jpg"]
    ):
        picture(50, 40, n).save(photos / name)
    (photos / "cut.jpg").write_bytes((photos / "0.jpg").read_bytes()[:700])
    (photos / ".DS_Store").write_bytes(b"x")
    (photos / "new.jxl").write_bytes(b"\xff\x0a" + bytes(40))
    rows = (
        "image,caption,split\n1.jpg,b,train\nété 2.png,c,train\n=gone.jpg,d,train\ncut.jpg,e,val\n"
    )
    extracted, extract = [], extractor.Extractor.extract

    def spy(self, wanted, *rest):
        extracted.append([key for key, _ in wanted])
        return extract(self, wanted, *rest)

    def prepare(last_rows, *flags, **expect):
        table.write_text(rows + last_rows, encoding="utf-8")
        source = "--extractor", "resnet50", "--weights", tiny["resnet50"], "--input-size", 64
        paths = "--captions", table, "--images", photos, "--out", out
        return dgcn("prepare", *paths, *source, *flags, **expect)

    monkeypatch.setattr(extractor.Extractor, "extract", spy)
    prepare("0.jpg,a,train\n3.jpg,f,val\nnew.jxl,g,val\n")
    assert skipped(out) == [
        ("captions with no photo", "'=gone.jpg"),
        ("photo with no captions", "lonely.jpg"),
        ("unreadable photo", "cut.jpg"),
        ("unsupported photo", "new.jxl"),
    ]
    (photos / "cut.jpg").unlink()
    before, times = Dataset(out).fingerprint, shard_times(out)
    prepare("0.jpg,another,val\n3.jpg,f,train\n")
    assert (len(extracted), shard_times(out)) == (1, times)
    assert Dataset(out).fingerprint != before
    first = contents(out)[0]
    assert first[:3] == ("0.jpg", "val", ["another"])
    assert all(0 not in nearest for *_, nearest in contents(out))

    picture(50, 40, 99).save(photos / "0.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(store, "Index", None)
        with pytest.raises(TypeError):
            prepare("0.jpg,third,val\n3.jpg,f,train\n")
    assert contents(out)[0] == first  # An edit that fails halfway leaves the data set as it was.
    prepare("0.jpg,third,val\n3.jpg,f,train\n")
    assert extracted[1:] == [["0.jpg"]]
    assert contents(out)[0][4] != first[4]
    assert "3 x 3 grid" in prepare("", "--grid", 3, fails=True).err

    prepare("0.jpg,third,val\n3.jpg,f,train\n3.jpg,...,train\n")
    assert ("caption with no words", "3.jpg") in skipped(out)
    assert "resnet50" in dgcn("prepare", "--captions", table, "--images", photos, "--out", out).out
    prepare("0.jpg,third,val\n3.jpg,f,train\n", "--grid", 3, "--out", tmp_path / "coarse")
    assert Dataset(tmp_path / "coarse").fingerprint != Dataset(out).fingerprint


KILLED = """
import os, signal, sys
from dgcn_jax.cli.app import main
from dgcn_jax.data import shards
write = shards.write_checked
def die_before_the_second_index(path, *rest):
    if "00001" in path.name:
        os.kill(os.getpid(), signal.SIGKILL)
    write(path, *rest)
shards.write_checked = die_before_the_second_index
main(sys.argv[1:])
"""


def test_a_killed_prepare_redoes_one_shard_and_gives_the_same_data_set(dgcn, sample, tmp_path):
    random, ids = np.random.default_rng(0), range(2 * SHARD_IMAGES + 10)
    sample.captions = {n: ["a dog"] for n in ids}
    sample.regions = {n: (random.random((1, 4)), [(0, 0, 9, 9)]) for n in ids}
    sample.write()
    killed = subprocess.run([sys.executable, "-c", KILLED, *sample.prepare(tmp_path / "cut")])
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(DgcnError, match="unfinished"):
        Dataset(tmp_path / "cut")
    first = min(shard_times(tmp_path / "cut").items())
    dgcn(*sample.prepare(tmp_path / "cut"))
    dgcn(*sample.prepare(tmp_path / "whole"))
    assert min(shard_times(tmp_path / "cut").items()) == first
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")
    assert Dataset(tmp_path / "cut").fingerprint == Dataset(tmp_path / "whole").fingerprint


BESIDE_THREADS = """
import functools, sys, threading
from etils import epy
from dgcn_jax.cli.app import main
from dgcn_jax.data import store
store.ShardWriter = functools.partial(store.ShardWriter, shard_images=1)
swap_imports = epy.lazy_imports
def alone(**options):  # An import by another thread would fail meanwhile.
    names = [thread.name for thread in threading.enumerate()]
    if any(name.startswith(("decode", "shards")) for name in names):
        raise SystemExit(f"__import__ is swapped beside {names}")
    return swap_imports(**options)
epy.lazy_imports = alone
main(sys.argv[1:])
"""


def test_tfds_swaps_pythons_import_only_before_any_thread_starts(tiny, picture, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for n in range(2):
        picture(40, 30, n).save(photos / f"{n}.jpg")
        (photos / f"{n}.txt").write_text("a dog")
    flags = "--extractor=resnet50", f"--weights={tiny['resnet50']}", "--input-size=64"
    command = "prepare", f"--captions={photos}", f"--out={tmp_path}/data", *flags
    subprocess.run([sys.executable, "-c", BESIDE_THREADS, *command], check=True)


def test_a_folder_of_other_files_damage_and_a_later_format_are_refused(dgcn, sample, tmp_path):
    assert "holds other files" in dgcn(*sample.prepare(tmp_path), fails=True).err
    dgcn(*sample.prepare(tmp_path / "data"))
    (tmp_path / "data/features/regions-images.array_record-00000").write_bytes(b"cut")
    with pytest.raises(DgcnError, match="missing or damaged"):
        Dataset(tmp_path / "data").regions(0)
    (tmp_path / "data/dataset.json").write_text('{"format_version": 99}')
    assert "Upgrade" in dgcn(*sample.prepare(tmp_path / "data"), fails=True).err


@pytest.fixture
def mean_colours(tmp_path, monkeypatch):
    """In `tmp_path`, with a photo's mean colour as its features."""

    class MeanColour:
        def __init__(self, spec):
            pass

        def extract(self, photos, on_decoded):
            for key, path in photos:
                mean = np.mean(open_photo(path), axis=(0, 1))
                yield key, Regions(mean[None], size=(8, 8), embedding=mean)

    monkeypatch.setattr(extractor, "Extractor", MeanColour)
    monkeypatch.setattr("dgcn_jax.preparation.prepare.pinned", lambda spec: spec)
    monkeypatch.chdir(tmp_path)


def test_the_summary_names_the_columns_and_counts_unchecked_captions_once(dgcn, mean_colours):
    for n in (1, 2, 3):
        Image.new("RGB", (8, 8), 80 * n).save(f"{n}.jpg")
    rows = f"1,2.jpg,A dog,\n2,1.jpg,A cat,{Mark.of('A cat')}\n"
    Path("tasks.csv").write_text(f"id,captioning,caption,unchecked\n{rows}")
    printed = dgcn("prepare", "--captions=tasks.csv", "--images=.", "--out=data").out
    assert "2.jpg is captioned 'A dog'" in printed
    assert "Read tasks.csv: images from 'captioning'; captions from 'caption'" in printed
    assert "--train-on-unchecked" in printed
    assert skipped(Path("data")) == [(UNCHECKED, "1.jpg"), ("photo with no captions", "3.jpg")]


def test_photos_may_come_with_their_captions(dgcn, mean_colours):
    for folder in ("beside", "apart"):
        shutil.copytree(Path(__file__).parents[1] / "readers/cases/sidecars", folder)
    names = ["p1.jpg", "p2.heic", "p3.png"]
    for name, colour in zip(names, ("red", "green", "blue"), strict=True):
        Image.new("RGB", (8, 8), colour).save(f"beside/{name}")
    inside = [{"bytes": Path("beside", name).read_bytes(), "path": name} for name in names]
    texts = [path.read_text() for path in sorted(Path("apart").iterdir())]
    pq.write_table(pa.table({"image": inside, "text": texts}), "hub.parquet")

    fingerprints = set()
    for captions, *flags in (["beside"], ["apart", "--images=beside"], ["hub.parquet"]):
        dgcn("prepare", "--captions", captions, *flags, f"--out=of-{captions}")
        dataset = Dataset(Path(f"of-{captions}"))
        assert [(e.id, len(e.captions)) for e in dataset.examples] == [(n, 1) for n in names]
        assert open_photo(dataset.photo(1)).getpixel((4, 4))[1] > 100
        fingerprints.add(dataset.fingerprint)
    assert len(fingerprints) == 1
    assert "Give --images" in dgcn("prepare", "--captions=apart", "--out=none", fails=True).err
