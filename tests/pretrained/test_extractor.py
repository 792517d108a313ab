import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from PIL import Image
from safetensors.numpy import load_file, save_file

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained import views
from dgcn_jax.pretrained.detr import pool_boxes
from dgcn_jax.pretrained.extractor import BatchedNetwork, Extractor
from dgcn_jax.pretrained.networks import Loaded, RegionBatch
from dgcn_jax.pretrained.resnet import ResNet
from dgcn_jax.pretrained.specs import make_spec
from dgcn_jax.pretrained.weights import Checkpoint

SETTINGS = {
    "resnet50": {"input_size": 56, "grid": 2},
    "siglip": {"input_size": 60, "grid": 2},
    "detr": {"input_size": 96, "regions": 5},
}


@pytest.fixture(scope="module")
def extractors(tiny):
    return {name: Extractor(make_spec(name, weights=tiny[name], **SETTINGS[name])) for name in tiny}


def alone(extractor, photo):
    ((_, regions),) = extractor.extract([("photo", photo)])
    return regions


class BatchSizes(nnx.Module):
    """A network whose one feature is the size of the batch that a photo came in."""

    def __call__(self, pixels, extents):
        photos = len(pixels)
        return RegionBatch(jnp.full((photos, 1, 1), photos), jnp.zeros((photos, 1, 4)))


def batch_sizes(count, bad=()):
    view = views.squeezed(Image.new("RGB", (4, 4)), 4, 0)
    given = (DgcnError() if n in bad else view for n in range(count))
    with ThreadPoolExecutor() as workers:
        results = BatchedNetwork(Loaded(BatchSizes(), None))(given, workers)
        return [0 if isinstance(one, DgcnError) else one.features.item() for one in results]


@pytest.mark.parametrize("name", SETTINGS)
def test_a_photo_gives_the_same_in_any_company_and_in_order(extractors, picture, name):
    sizes = [(40, 90)] + [(200 + 20 * index, 100) for index in range(18)]
    photos = {f"photo {seed}": picture(*size, seed) for seed, size in enumerate(sizes)}
    results = list(extractors[name].extract(photos.items()))
    assert [key for key, _ in results] == list(photos)
    for key, regions in results:
        expected = alone(extractors[name], photos[key])
        np.testing.assert_allclose(regions.features, expected.features, atol=1e-4)
        np.testing.assert_allclose(regions.boxes, expected.boxes, atol=1e-2)
        assert (regions.size, regions.labels) == (photos[key].size, expected.labels)


def test_bad_photos_are_reported_in_place_and_leave_batches_full(extractors, picture, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(11)]
    for path in paths[1:]:
        picture(40, 30).save(path)
    paths[4].write_bytes(paths[4].read_bytes()[:200])
    results = list(extractors["resnet50"].extract((path.name, path) for path in paths))
    assert [key for key, _ in results] == [path.name for path in paths]
    assert [key for key, found in results if isinstance(found, DgcnError)] == ["0.png", "4.png"]
    assert batch_sizes(11, bad=(0, 4)) == [0, 8, 8, 8, 0, 8, 8, 8, 8, 8, 1]


def test_an_endless_stream_is_read_only_a_little_ahead(extractors, picture, tmp_path):
    picture(40, 90).save(tmp_path / "tall.png")
    picture(200, 100).save(tmp_path / "wide.png")
    taken = itertools.count()
    # The first photo's batch never fills, since no other has its shape.
    photos = ((str(n), tmp_path / ("wide.png" if n else "tall.png")) for n in taken)
    results = extractors["detr"].extract(photos)
    assert next(results)[1].size == (40, 90)
    assert next(taken) < 40
    results.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("decode")]


def test_no_photos_give_no_results(extractors):
    assert list(extractors["siglip"].extract([])) == []


def test_an_open_photo_is_read_like_its_file_before_its_owner_closes_it(
    extractors, picture, tmp_path
):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(120, 80).convert("CMYK").save(tmp_path / "a.jpg", exif=exif)

    def photos():
        with Image.open(tmp_path / "a.jpg") as photo:
            yield "open", photo
        yield "file", tmp_path / "a.jpg"

    results = dict(extractors["siglip"].extract(photos()))
    np.testing.assert_array_equal(results["open"].features, results["file"].features)
    assert results["open"].size == (80, 120)
    cells = [[0, 0, 40, 60], [40, 0, 80, 60], [0, 60, 40, 120], [40, 60, 80, 120]]
    np.testing.assert_allclose(results["open"].boxes, cells)


def test_resnet_boxes_cover_the_crop(extractors, picture):
    cells = [[72, 8, 128, 64], [128, 8, 184, 64], [72, 64, 128, 120], [128, 64, 184, 120]]
    np.testing.assert_allclose(alone(extractors["resnet50"], picture(256, 128)).boxes, cells)


def test_a_box_without_area_takes_its_cell_and_never_padding():
    maps = jnp.arange(12.0).reshape(1, 3, 4, 1)
    boxes = jnp.array([[[0, 0, 0, 0], [1, 1, 1, 1], [0.5, 0.2, 0.5, 0.2], [0, 0, 1, 1]]])
    pooled = jax.jit(pool_boxes)(maps, jnp.array([[2, 3]]), boxes)
    np.testing.assert_allclose(pooled.ravel(), [0, 6, 1, 3], atol=1e-5)


ON_THREE_DEVICES = """
import json, sys
from pathlib import Path
import jax
jax.config.update("jax_num_cpu_devices", 3)
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.photos.decoding import find_photos
from dgcn_jax.pretrained.specs import make_spec
from tests.pretrained.test_extractor import batch_sizes

extractor = Extractor(make_spec(sys.argv[1], **json.loads(sys.argv[2])))
results = extractor.extract(find_photos(Path(sys.argv[3])).items())
print(json.dumps([{key: found.features.tolist() for key, found in results}, batch_sizes(28)]))
"""


@pytest.mark.parametrize("name", ["resnet50", pytest.param("detr", marks=pytest.mark.slow)])
def test_several_devices_share_the_work_and_give_the_same(
    extractors, tiny, picture, tmp_path, name
):
    for seed in range(28):
        picture(200 + 10 * seed, 100, seed).save(tmp_path / f"{seed:02}.png")
    settings = json.dumps(SETTINGS[name] | {"weights": str(tiny[name])})
    command = [sys.executable, "-c", ON_THREE_DEVICES, name, settings, tmp_path]
    features, sizes = json.loads(
        subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    )
    assert sizes == [3 * 8] * 24 + [3] * 4
    assert len(features) == 28
    for key, shared in features.items():
        expected = alone(extractors[name], tmp_path / key).features
        np.testing.assert_allclose(shared, expected, atol=1e-4)


@pytest.mark.slow
def test_only_the_resnet_kernels_are_trainable_and_all_get_gradients(tiny):
    checkpoint = Checkpoint(str(tiny["resnet50"]))
    pixels = np.random.default_rng(0).normal(size=(1, 32, 32, 3))
    gradients = nnx.jit(nnx.grad(lambda resnet: resnet(pixels).sum()))
    leaves = nnx.to_flat_state(gradients(ResNet(checkpoint, checkpoint.config)))
    assert {path[-1] for path, _ in leaves} == {"kernel"}
    assert all(np.asarray(gradient[...]).any() for _, gradient in leaves)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_checkpoints_load(tiny, tmp_path, dtype):
    shutil.copytree(tiny["siglip"], tmp_path, dirs_exist_ok=True)
    save_file({"bias": np.array([0.5, -3], dtype)}, tmp_path / "model.safetensors")
    tensor = Checkpoint(str(tmp_path))["bias"]
    assert (tensor.dtype, tensor.tolist()) == (np.float32, [0.5, -3])


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", b"version https", "model.safetensors that cannot be read"),
        ("config.json", b"{", "config.json that cannot be read"),
        ("config.json", b"[]", "config.json that cannot be read"),
        ("config.json", b'{"model_type": "vit"}', "'vit', but `extractor=resnet50`"),
        ("config.json", b'{"model_type": "resnet", "hidden_act": "gelu"}', "gelu"),
        ("config.json", b'{"model_type": "resnet", "depths": [9]}', "has no tensor"),
        ("preprocessor_config.json", b"{}", "lacks the setting 'image_mean'"),
        ("preprocessor_config.json", b'{"do_normalize": false}', "not rescaled and normalised"),
    ],
)
def test_a_damaged_or_foreign_checkpoint_is_refused(tiny, tmp_path, file, content, cause):
    shutil.copytree(tiny["resnet50"], tmp_path, dirs_exist_ok=True)
    (tmp_path / file).unlink()
    if content is not None:
        (tmp_path / file).write_bytes(content)
    with pytest.raises(DgcnError, match=f"{cause}.*`weights`"):
        Extractor(make_spec("resnet50", weights=tmp_path))


def test_a_checkpoint_without_the_detection_head_is_refused(tiny, tmp_path):
    shutil.copytree(tiny["detr"], tmp_path, dirs_exist_ok=True)
    tensors = load_file(tiny["detr"] / "model.safetensors")
    del tensors["class_labels_classifier.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(DgcnError, match="has no tensor class_labels_classifier.*`weights`"):
        Extractor(make_spec("detr", weights=tmp_path, regions=5))


@pytest.mark.parametrize(("name", "fix"), [("siglip", "`input_size=60`"), ("detr", "`regions=12`")])
def test_settings_that_the_checkpoint_cannot_meet_are_refused(tiny, name, fix):
    with pytest.raises(DgcnError, match=f"checkpoint.*Give {fix}"):
        Extractor(make_spec(name, weights=tiny[name]))


def test_a_jpeg_that_is_decoded_smaller_keeps_its_size_and_boxes(extractors, picture, tmp_path):
    picture(1500, 1100).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as photo:
        reduced, whole = (alone(extractors["resnet50"], x) for x in (tmp_path / "a.jpg", photo))
    assert reduced.size == whole.size == (1500, 1100)
    np.testing.assert_allclose(reduced.boxes, whole.boxes, atol=0.01)
    assert np.linalg.norm(reduced.features - whole.features) < 0.02 * np.linalg.norm(whole.features)


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(DgcnError, match="absent is not a folder. Give `weights`"):
        Extractor(make_spec("resnet50", weights=tmp_path / "absent"))


def test_a_hub_that_cannot_be_reached_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(
        DgcnError,
        match="did not deliver.*hf download microsoft/resnet-50",
    ):
        Extractor(make_spec("resnet50"))
