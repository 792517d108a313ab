"""Features are known by their weights. The hub's own client runs offline, on a made-up cache."""

import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

import dgcn_jax
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.specs import choose_spec, make_spec
from dgcn_jax.pretrained.weights import Checkpoint, checkpoint_of, pinned

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def release(tiny, tmp_path, monkeypatch):
    """Makes a revision the newest of `us/net`."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def release(revision, scale=1, owner="us"):
        model = tmp_path / f"hub/models--{owner}--net"
        (model / "refs").mkdir(parents=True, exist_ok=True)
        folder = shutil.copytree(tiny["resnet50"], model / "snapshots" / revision)
        arrays = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
        scaled = {name: x * scale if x.ndim == 4 else x for name, x in arrays.items()}
        safetensors.numpy.save_file(scaled, folder / "model.safetensors")
        (model / "refs/main").write_text(revision)
        return folder

    return release


@pytest.fixture
def prepare(picture, tmp_path):
    """Adds one more copy of a photo to a data set."""
    (photos := tmp_path / "photos").mkdir()

    def prepare(weights, out="data"):
        name = len(list(photos.iterdir()))
        picture(40, 30).save(photos / f"{name}.png")
        (photos / f"{name}.txt").write_text("a dog")
        settings = {"extractor": "resnet50", "input_size": 64, "grid": 2}
        dgcn_jax.prepare(photos, tmp_path / out, weights=weights, **settings)
        return Dataset(tmp_path / out)

    return prepare


def test_a_data_set_keeps_the_weights_that_it_began_with(release, prepare):
    release(OLD)
    prepare("us/net")
    release(NEW, scale=2)
    dataset = prepare("us/net")
    np.testing.assert_array_equal(dataset.regions(0).features, dataset.regions(1).features)
    assert dataset.source.extractor.revision == OLD
    assert not prepare("us/net", "later").source.matches(dataset.source)
    release(OLD, scale=3, owner="them")
    with pytest.raises(DgcnError, match="holds features from .*us/net.* would be from .*them/net"):
        prepare("them/net")


def test_a_folder_may_move_and_may_not_change(release, prepare, tmp_path):
    folder = release(OLD).rename(tmp_path / "mine")
    first = prepare(folder)
    folder = folder.rename(tmp_path / "renamed")
    assert prepare(folder).source.matches(first.source)
    shutil.copytree(release(NEW, scale=2), folder, dirs_exist_ok=True)
    for weights in (folder, None):
        with pytest.raises(DgcnError, match="holds features from"):
            prepare(weights)


def test_an_exported_source_has_no_path_and_finds_or_checks_its_weights(release, tmp_path):
    folder = release(OLD).rename(tmp_path / "private")
    source = Source("photos", pinned(make_spec("resnet50", weights=folder)))
    exported = Source.from_json(source.exported().to_json())
    assert "private" not in f"{exported} {exported.to_json()}"
    assert exported.matches(source) and checkpoint_of(exported.extractor).folder == folder
    folder = folder.rename(tmp_path / "moved")
    with pytest.raises(DgcnError, match="local weights.*Give `weights`"):
        checkpoint_of(exported.extractor)
    with pytest.raises(DgcnError, match="has other weights"):
        checkpoint_of(exported.extractor.located(release(NEW, scale=2)))
    assert checkpoint_of(exported.extractor.located(folder)).folder == folder
    assert checkpoint_of(exported.extractor).folder == folder
    assert Source("imported", files=("anna.npz",)).exported() == Source("imported")


def test_weights_are_loaded_by_revision_and_the_newest_without_one(release):
    release(OLD)
    release(NEW)
    assert [Checkpoint("us/net", one).folder.name for one in (OLD, None)] == [OLD, NEW]
    with pytest.raises(DgcnError, match="did not deliver its config.json at revision cccc"):
        Checkpoint("us/net", "c" * 40)


def of_format_2(name="siglip-pooled", weights="us/net", revision=OLD):
    spec = {"name": name, "weights": weights, "input_size": 224, "grid": 6, "regions": None}
    return Source.from_json(
        {"kind": "photos", "extractor": spec, "files": [], "revision": revision}
    )


@pytest.mark.parametrize(
    ("other", "matches"),
    [
        ({"name": "siglip-8bit"}, True),
        ({"name": "siglip", "revision": None}, True),
        ({"name": "siglip-global"}, False),
        ({"weights": "them/net"}, False),
        ({"revision": NEW}, False),
    ],
)
def test_older_formats_are_compared_by_all_that_they_record(other, matches):
    source = of_format_2(**other)
    assert source.matches(of_format_2()) == matches
    assert Source.from_json(source.to_json()) == source
    assert source.embeds == (other.get("name") not in ("siglip", "siglip-global"))
    assert choose_spec(source.extractor, "siglip") == source.extractor
