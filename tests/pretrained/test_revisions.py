"""The hub's own client, offline, on a cache in which a model gets new weights."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

import dgcn_jax
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.specs import make_spec
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.records import ExtractorSpec

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def release(tiny, tmp_path, monkeypatch):
    """Makes a revision the newest of `us/net`."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    model = tmp_path / "hub/models--us--net"
    (model / "refs").mkdir(parents=True)

    def release(revision, scale=1):
        folder = shutil.copytree(tiny["resnet50"], model / "snapshots" / revision)
        arrays = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
        scaled = {name: x * scale if x.ndim == 4 else x for name, x in arrays.items()}
        safetensors.numpy.save_file(scaled, folder / "model.safetensors")
        (model / "refs/main").write_text(revision)

    return release


def test_a_data_set_keeps_the_weights_that_it_began_with(release, picture, tmp_path):
    def prepare(count, **extractor):
        picture(40, 30).save(tmp_path / f"photos/{count}.png")
        (tmp_path / f"photos/{count}.txt").write_text("a dog")
        dgcn_jax.prepare(tmp_path / "photos", tmp_path / "data", **extractor)
        return Dataset(tmp_path / "data")

    (tmp_path / "photos").mkdir()
    release(OLD)
    settings = {"extractor": "resnet50", "weights": "us/net", "input_size": 64, "grid": 2}
    prepare(1, **settings)
    release(NEW, scale=2)
    dataset = prepare(2, **settings)
    np.testing.assert_array_equal(dataset.regions(0).features, dataset.regions(1).features)
    header = json.loads((tmp_path / "data/dataset.json").read_bytes())
    assert (header["format_version"], header["source"]["revision"]) == (1, OLD)
    assert "revision" not in header["source"]["extractor"]


def test_weights_are_loaded_by_revision_and_the_newest_without_one(release):
    release(OLD)
    release(NEW)
    assert [Checkpoint("us/net", one).folder.name for one in (OLD, None)] == [OLD, NEW]
    with pytest.raises(DgcnError, match="did not deliver it at revision cccc"):
        Checkpoint("us/net", "c" * 40)


@pytest.mark.parametrize("revision", [OLD, None])
def test_a_source_is_stored_with_or_without_a_revision(revision):
    source = Source("photos", ExtractorSpec("resnet50", "us/net", 64, 2, revision=revision))
    assert Source.from_json(source.to_json()) == source
    assert ("revision" in source.to_json()) == bool(revision)
    assert make_spec("resnet50", source.extractor, weights="them/net").revision is None
