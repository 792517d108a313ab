"""Copies of a photo share a split, though their names, files and features differ."""

import collections
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dgcn_jax.data.copies import copy_labels, thumbnail_pixels
from dgcn_jax.data.store import Dataset
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.preparation import ingest
from dgcn_jax.pretrained import extractor
from dgcn_jax.values import Regions


@pytest.fixture
def prepare(dgcn, picture, tmp_path, monkeypatch):
    """Prepares photos, given as each name's picture and width. No two files' features are near."""

    class Checksums:
        def __init__(self, spec):
            pass

        def extract(self, photos, on_decoded):
            for key, path in photos:
                on_decoded(key, open_photo(path))
                vector = np.random.default_rng(zlib.crc32(path.read_bytes())).random(4)
                yield key, Regions(vector[None], size=(8, 8), embedding=vector)

    monkeypatch.setattr(extractor, "Extractor", Checksums)
    monkeypatch.setattr("dgcn_jax.preparation.prepare.pinned", lambda spec: spec)
    monkeypatch.setattr(ingest, "open_photo", None)  # No photo is decoded a second time.
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()

    def run(photos, *flags, split=None):
        rows = ["image,caption" + ",split" * bool(split)]
        for name, (seed, width) in photos.items():
            picture(160, 120, seed).resize((width, width * 3 // 4)).save(f"photos/{name}")
            rows.append(f"{name},photo {seed}" + (f",{split(name)}" if split else ""))
        Path("c.csv").write_text("\n".join(rows))
        said = dgcn("prepare", "--captions=c.csv", "--images=photos", "--out=data", *flags).out
        return Dataset(Path("data")), said

    return run


def splits_by_caption(dataset):
    found = collections.defaultdict(set)
    for example in dataset.examples:
        found[example.captions[0]].add(example.split)
    return found


ORIGINALS = {f"a{n}.png": (n, 160) for n in range(10)}
SMALLER = {f"b{n}.jpg": (n, 80) for n in range(10)}


def test_copies_stay_together_in_any_draw(prepare):
    for seed in range(3):
        dataset, said = prepare(ORIGINALS | SMALLER, f"--seed={seed}")
        assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [18, 2, 0]
        assert all(len(splits) == 1 for splits in splits_by_caption(dataset).values())
        assert "10 images are copies of others" in said


def test_a_copy_takes_the_split_of_an_original_that_has_left(prepare):
    first = splits_by_caption(prepare(ORIGINALS, "--no-photos")[0])
    others = {f"c{n}.jpg": (n, 80) for n in range(10, 30)}
    prepare(others, "--no-photos")
    later = splits_by_caption(prepare(others | SMALLER, "--no-photos")[0])
    assert first.items() <= later.items()


def test_the_users_splits_are_kept_and_their_copies_are_known(prepare):
    photos = ORIGINALS | {"b3.jpg": (3, 80), "c.jpg": (77, 80)}
    dataset, said = prepare(photos, split=lambda name: "train" if name in ORIGINALS else "val")
    assert "1 val images are copies of training images" in said
    assert dataset.copies_of_training("val").tolist() == [True, False]
    assert dataset.copies_of_training("test").tolist() == []
    Path("data/thumbnails.safetensors").unlink()  # As in formats 1 and 2.
    assert Dataset(Path("data")).copies_of_training("val").tolist() == [True, False]


def test_equal_imported_features_stay_together(dgcn, sample, tmp_path):
    for n in range(101, 107):
        sample.regions[n + 6] = sample.regions[n]
    sample.write()
    dgcn(*sample.prepare(tmp_path / "data"))
    splits = [example.split for example in Dataset(tmp_path / "data").examples]
    assert splits[:6] == splits[6:] and {"train", "val"} == set(splits)


def test_a_fixed_view_with_something_in_it_and_plain_colours_are_no_copies(picture):
    views = [picture(120, 120) for _ in range(3)]
    views[1].paste("black", (10, 10, 25, 25))
    views[2].paste("white", (70, 50, 85, 65))
    photos = [*views, *(Image.new("RGB", (9, 9), (n, n, n)) for n in (100, 105))]
    labels = copy_labels([(str(n), thumbnail_pixels(x)) for n, x in enumerate(photos)])
    assert len(set(labels)) == 5


def test_like_aerial_tiles_do_not_fuse(real_data):
    files = sorted(real_data.glob("ucm/images/*.jpg"))
    labels = copy_labels([(file.name, thumbnail_pixels(open_photo(file))) for file in files])
    assert len(set(labels)) >= 0.98 * len(files) > 0
