"""Damage to a data set is noticed where it is used, and the same `prepare` mends it."""

import functools
import json
import resource
import shutil

import numpy as np
import pytest
import safetensors
from PIL import Image

from dgcn_jax.data import store
from dgcn_jax.data.shards import ShardWriter
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.arrays import read_arrays, write_arrays

SHARD = "features/*record-00000"


@pytest.fixture
def prepare(dgcn, sample, tmp_path, monkeypatch):
    """Prepares three shards of four images, with copies of their photos."""
    monkeypatch.setattr(store, "ShardWriter", functools.partial(ShardWriter, shard_images=4))
    (tmp_path / "photos").mkdir()
    for n in sample.captions:
        Image.new("RGB", (8, 8), n).save(tmp_path / f"photos/{n}.jpg")
    flags = "--images", tmp_path / "photos"
    return lambda out="data", **expect: dgcn(*sample.prepare(tmp_path / out), *flags, **expect)


def contents(folder):
    dataset = Dataset(folder)
    every = range(len(dataset.examples))
    regions = [dataset.regions(n).features.tolist() for n in every]
    photos = [dataset.photo(n).read_bytes() for n in every]
    return dataset.fingerprint, regions, photos, [array.tolist() for array in dataset.nodes(False)]


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


def overwrite(start):
    def damage(path):
        content = bytearray(path.read_bytes())
        content[start : start + 4] = b"1111"
        path.write_bytes(content)

    return damage


def swap(path):
    shutil.copy(path.with_name(path.name.replace("00000", "00001")), path)


def reword(path):
    path.write_text(path.read_text().replace("dog", "hog"))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        (SHARD, cut),
        (SHARD, overwrite(200)),
        (SHARD, swap),
        (SHARD, lambda path: path.unlink()),
        ("features/dataset_info.json", cut),
        ("tables/images-*", reword),
        ("tables/checksums-*", cut),
        ("tables/neighbours-*", overwrite(-20)),
        ("photos/*/*", overwrite(-20)),
        ("photos/*/*", cut),
    ],
)
def test_damage_is_noticed_and_mended(prepare, tmp_path, pattern, damage):
    prepare()
    folder = tmp_path / "data"
    before = contents(folder)
    damage(next(folder.glob(pattern)))
    with pytest.raises(DgcnError, match="missing or damaged.*same `dgcn prepare` again"):
        contents(folder)
    assert ("damaged shard" in prepare().err) == (pattern == SHARD)
    assert contents(folder) == before


@pytest.mark.parametrize("damage", [overwrite(-20), cut, lambda path: path.unlink()])
def test_only_the_shard_of_a_damaged_index_is_redone(prepare, tmp_path, damage):
    prepare()
    folder = tmp_path / "data"
    before = contents(folder)
    times = [path.stat().st_mtime_ns for path in sorted(folder.glob("features/*record*"))]
    damage(folder / "features/index-00000.safetensors")
    assert "damaged shard" in prepare().err
    assert contents(folder) == before
    assert {path.stat().st_mtime_ns for path in folder.glob("features/*record*")} > set(times[1:])


def test_a_cut_shard_is_refused_at_once_and_a_bad_record_only_when_read(prepare, tmp_path):
    prepare()
    shard = next((tmp_path / "data").glob(SHARD))
    overwrite(200)(shard)
    assert Dataset(tmp_path / "data").regions(11).features.shape == (4, 8)
    cut(shard)
    with pytest.raises(DgcnError, match="record-00000 is missing or damaged"):
        Dataset(tmp_path / "data")


def test_a_changed_header_is_refused(prepare, tmp_path):
    prepare()
    header = tmp_path / "data/dataset.json"
    header.write_text(header.read_text().replace('"regions": 5', '"regions": 3'))
    with pytest.raises(DgcnError, match="dataset.json is damaged"):
        Dataset(tmp_path / "data")


def test_a_data_set_without_checksums_opens_and_is_mended_too(prepare, tmp_path):
    prepare()
    folder = tmp_path / "data"
    header = json.loads((folder / "dataset.json").read_text())
    del header["checksum"], header["tables"]["checksums"]
    (folder / "dataset.json").write_text(json.dumps(header))
    for path in list(folder.rglob("*.safetensors")):
        arrays = {k: np.array(v) for k, v in read_arrays(path).items() if "checksum" not in k}
        write_arrays(path, arrays, safetensors.safe_open(path, "np").metadata())
    for path in folder.glob("photos/*/*"):
        path.write_bytes(path.read_bytes()[:-8])
    before = contents(folder)
    cut(next(folder.glob(SHARD)))
    assert "damaged shard" in prepare().err
    assert contents(folder) == before


@pytest.mark.parametrize("limit", [51_200, 100])
def test_a_failed_write_is_a_clear_error_and_prepare_goes_on(prepare, tmp_path, limit):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    prepare("whole")
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        error = prepare(fails=True).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "cannot be written: File too large. Raise the limit on a file's size" in error
    prepare()
    assert contents(tmp_path / "data") == contents(tmp_path / "whole")
