import dataclasses
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

import dgcn_jax
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.features import cache
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.pretrained.specs import make_spec


@pytest.fixture(scope="module")
def dataset(tiny, picture, tmp_path_factory):
    """Its copies of the five photos are half their size."""
    photos, data = (tmp_path_factory.mktemp(name) for name in ("photos", "data"))
    for n in range(5):
        picture(1536, 1024, n).save(photos / f"{n}.jpg")
        (photos / f"{n}.txt").write_text("a dog")
    dgcn_jax.prepare(photos, data, weights=tiny["siglip"], input_size=60, grid=2)
    return Dataset(data)


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    """Lists the cache's files."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda: sorted(tmp_path.glob("dgcn_jax/features/*/*/*/*"))


@pytest.fixture(scope="module")
def tokens(tiny_smolvlm):
    return PretrainedModel.named(tiny_smolvlm).features


def test_a_data_sets_own_features_never_enter_the_cache(dataset, entries):
    ((_, regions),) = ImageFeatures(dataset, dataset.source.features).stream([3])
    np.testing.assert_array_equal(regions.features, dataset.regions(3).features)
    assert not entries()


def test_features_of_three_extractors_come_together_as_they_do_from_the_photo(
    dataset, tokens, tiny, entries, monkeypatch
):
    monkeypatch.setattr("dgcn_jax.pretrained.extractor.LEAST_CONFIDENCE", 0)
    detr = Source("photos", make_spec("detr", weights=tiny["detr"], input_size=96, regions=5))
    features = tokens | {"boxes": detr, "embedding": dataset.source}
    stored = ImageFeatures(dataset, features)[1]
    assert [file.parts[-4] for file in entries()] == ["boxes", "visual_tokens"]
    extractor = Extractor({name: source.extractor for name, source in features.items()})
    ((_, direct),) = extractor.extract([("", dataset.photo(1))])
    np.testing.assert_array_equal(stored.features, direct.features.astype(np.float16))
    np.testing.assert_allclose(stored.objects.boxes, 2 * direct.objects.boxes, atol=1e-2)
    np.testing.assert_allclose(stored.embedding, direct.embedding, atol=0.02)
    assert (len(stored.features), stored.objects.labels) == (9, direct.objects.labels)
    assert len(stored.objects.labels) == 6


def test_a_further_feature_leaves_the_others_as_they_are(dataset, tokens, tiny, entries):
    ImageFeatures(dataset, tokens)[0]
    (before,) = [file.stat().st_ino for file in entries()]
    detr = Source("photos", make_spec("detr", weights=tiny["detr"], input_size=96, regions=5))
    assert ImageFeatures(dataset, tokens | {"boxes": detr})[0].objects
    assert [file.stat().st_ino == before for file in entries()] == [False, True]


def test_only_what_is_missing_or_damaged_is_extracted_again(dataset, tokens, entries):
    features = ImageFeatures(dataset, tokens)
    before = [regions.features for _, regions in features.stream(range(5))]
    damaged, deleted, *others = files = entries()
    nodes = [file.stat().st_ino for file in others]
    damaged.write_bytes(b"\xff" * 4 + damaged.read_bytes()[4:])
    deleted.unlink()
    np.testing.assert_array_equal([features[n].features for n in range(5)], before)
    assert entries() == files and [file.stat().st_ino for file in others] == nodes


def test_another_form_of_an_extractor_has_its_own_entries(dataset, tiny, entries):
    spec = make_spec("resnet50", weights=tiny["resnet50"], input_size=56, grid=2)
    for grid in (2, 3):
        source = Source("photos", dataclasses.replace(spec, grid=grid))
        assert len(ImageFeatures(dataset, source.features)[0].features) == grid**2
    assert len(entries()) == 2


def test_the_least_recently_used_go_once_the_cache_is_full(entries, monkeypatch):
    keys = [cache.key("grid", "extractor", f"photo{n}") for n in range(4)]
    for key in keys:
        cache.put(key, b"features")
    for time, file in enumerate(entries()):
        os.utime(file, (time, time))
    cache.get(keys[1])
    monkeypatch.setenv("DGCN_CACHE_GB", str(2.5 * 4096 / 1e9))
    cache.trim(in_use=keys[:1])
    assert [bool(cache.get(key)) for key in keys] == [True, True, False, False]
    monkeypatch.setenv("DGCN_CACHE_GB", "plenty")
    with pytest.raises(DgcnError, match="must be a number of gigabytes"):
        cache.trim()


def test_a_missing_copy_of_a_photo_is_named(dataset, tokens, tmp_path):
    shutil.copytree(dataset.folder, tmp_path / "data", ignore=shutil.ignore_patterns("photos"))
    with pytest.raises(DgcnError, match="jpg is missing or damaged"):
        ImageFeatures(Dataset(tmp_path / "data"), tokens)[0]


HOST = """
import sys
from pathlib import Path
from unittest import mock
from PIL import Image
from dgcn_jax.data.store import Dataset
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.runtime import hosts

address, index, data, base = sys.argv[1:]
hosts.connect(address, 2, int(index))
features = ImageFeatures(Dataset(Path(data)), PretrainedModel.named(base).features)
with mock.patch.object(Image, "open", wraps=Image.open) as decoded:
    features.extract(range(5), together=True)
print(decoded.call_count)
"""


def test_each_host_extracts_its_share_and_gets_the_rest(dataset, tokens, tiny_smolvlm, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    running = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, address, str(n), dataset.folder, tiny_smolvlm],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(tmp_path / str(n))},
            stdout=subprocess.PIPE,
            text=True,
        )
        for n in range(2)
    ]
    try:
        decoded = [host.communicate(timeout=240)[0].split()[-1] for host in running]
    finally:
        for host in running:
            host.kill()
    assert decoded == ["3", "2"]
    first, second = (
        [file.read_bytes() for file in sorted(tmp_path.glob(f"{n}/dgcn_jax/features/*/*/*/*"))]
        for n in range(2)
    )
    assert len(first) == 5 and first == second
