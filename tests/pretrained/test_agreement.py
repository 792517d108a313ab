"""Each extractor against `transformers`, from the photo to the regions. `-s` prints the errors."""

import json
import re
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file

from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.pretrained import siglip_8bit
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.pretrained.specs import make_spec
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.runtime import bfloat16

ROUNDED = {"bfloat16": (5e-2, 1e-2), "8bit": (0.2, 6e-2)}
"""The errors allowed in the worst region, and in the embedding."""


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def assert_close(what, ours, theirs, most=1e-3):
    """The worst region's error, relative to that region's length."""
    assert ours.shape == theirs.shape
    error = (np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max()
    print(f"{what}: relative error {error:.1e}")
    assert error < most


def extracted(spec, photos):
    """Our regions for all the photos in one stream, each beside its photo in sRGB."""
    results = Extractor(spec).extract((str(index), photo) for index, photo in enumerate(photos))
    for photo, (_, regions) in zip(photos, results, strict=True):
        yield open_photo(photo) if isinstance(photo, Path) else photo.convert("RGB"), regions


def check_grid(spec, photos):
    side, pooled = spec.input_size, []
    if spec.name == "siglip":
        model = hf.SiglipVisionModel.from_pretrained(spec.weights)
        model.head.attention.register_forward_hook(lambda _, __, out: pooled.append(out[0][0]))
        size, kind = {"height": side, "width": side}, hf.SiglipImageProcessorPil
    else:
        model = hf.ResNetModel.from_pretrained(spec.weights)
        size, kind = {"shortest_edge": side}, hf.ConvNextImageProcessorPil
    processor = kind.from_pretrained(spec.weights, size=size)
    for photo, regions in extracted(spec, photos):
        output = model(**processor(photo, return_tensors="pt"))
        maps = output.last_hidden_state[0]
        most, most_for_embedding = ROUNDED.get(spec.form, (1e-3, None))
        if spec.embeds:  # Its products are rounded.
            unit = torch.nn.functional.normalize(output.pooler_output).numpy()
            assert_close(
                f"{spec.name}'s embedding", regions.embedding[None], unit, most_for_embedding
            )
        if spec.name == "siglip":
            maps = maps.T.unflatten(1, (side // model.config.patch_size, -1))
        cells = torch.nn.functional.adaptive_avg_pool2d(maps, spec.grid).flatten(1).T
        parts = [cells, pooled.pop().expand_as(cells)] if spec.form == "global" else [cells]
        for ours, theirs in zip(np.hsplit(regions.features, len(parts)), parts, strict=True):
            assert_close(f"{spec.name} at {side}", ours, theirs.numpy(), most)
        assert regions.size == photo.size


def mean_under(maps, box):
    """The mean of a [width, rows, columns] map under a box, cell by cell."""
    rows, columns = maps.shape[1:]
    x1, y1, x2, y2 = box * [columns, rows, columns, rows]
    total = np.zeros(len(maps))
    for row, column in np.ndindex(rows, columns):
        across, down = min(x2, column + 1) - max(x1, column), min(y2, row + 1) - max(y1, row)
        if across > 0 and down > 0:
            total += across * down * maps[:, row, column]
    return total / ((x2 - x1) * (y2 - y1))


def check_detr(spec, model, photos):
    size = {"shortest_edge": spec.input_size, "longest_edge": spec.input_size * 1333 // 800}
    processor = hf.DetrImageProcessorPil.from_pretrained(spec.weights, size=size)
    maps = []
    model.model.backbone.register_forward_hook(lambda _, __, out: maps.append(out[-1][0][0]))
    for photo, regions in extracted(spec, photos):
        output = model(**processor(photo, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(output, 0, [photo.size[::-1]])
        best = found["scores"].argsort(descending=True)[: spec.regions]
        labels = tuple(model.config.id2label[int(index)] for index in found["labels"][best])
        boxes = found["boxes"][best].numpy().clip(0, photo.size * 2)
        assert regions.labels == labels
        print(f"detr on {photo.size}: boxes within {abs(regions.boxes - boxes).max():.1e} pixels")
        np.testing.assert_allclose(regions.boxes, boxes, atol=1e-4 * max(photo.size))
        last_map = maps.pop().numpy()
        features = np.stack([mean_under(last_map, box / (photo.size * 2)) for box in boxes])
        assert_close("detr", regions.features, features)


def published_detr(name):
    """The published DETR in `transformers`' own ResNet, since its timm one needs torchvision."""
    folder = Checkpoint(name).folder
    settings = json.loads((folder / "config.json").read_bytes())
    del settings["backbone"]
    config = hf.DetrConfig(**settings, backbone_config=hf.ResNetConfig(out_features=["stage4"]))
    renames = {
        r"conv_encoder\.model\.conv1": "model.embedder.embedder.convolution",
        r"conv_encoder\.model\.bn1": "model.embedder.embedder.normalization",
        r"conv_encoder\.model\.layer(\d)": lambda m: f"model.encoder.stages.{int(m[1]) - 1}.layers",
        r"\.conv(\d)": lambda m: f".layer.{int(m[1]) - 1}.convolution",
        r"\.bn(\d)": lambda m: f".layer.{int(m[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
        r"out_proj": "o_proj",
        r"\.fc(\d)": r".mlp.fc\1",
    }
    weights = load_file(folder / "model.safetensors")
    for old, new in renames.items():
        weights = {re.sub(old, new, key): value for key, value in weights.items()}
    model = hf.DetrForObjectDetection(config).eval()
    model.load_state_dict(weights)
    return model


@pytest.fixture
def coco_photos(real_data):
    """Real photos that are wide, tall and nearly square, in that order."""
    paths = sorted((real_data / "coco" / "images").glob("*.jpg"))
    ratios = np.array([np.divide(*Image.open(path).size) for path in paths])
    return [paths[abs(ratios - wanted).argmin()] for wanted in (1.8, 0.75, 1.02)]


@pytest.mark.parametrize(
    ("settings", "side", "grid"),
    [
        ({}, 224, 6),
        ({"downsample_in_bottleneck": True}, 384, 10),
        ({"layer_type": "basic", "downsample_in_first_stage": True}, 100, 3),
    ],
)
def test_random_resnet(save_random, picture, settings, side, grid):
    weights = save_random("resnet", **settings)
    spec = make_spec("resnet50", weights=weights, input_size=side, grid=grid)
    check_grid(spec, [picture(333, 200), picture(51, 90)])


@pytest.mark.parametrize("form", ["float32", "global", *ROUNDED])
def test_random_siglip(form, tiny, picture):
    spec = replace(make_spec("siglip", weights=tiny["siglip"], input_size=60, grid=3), form=form)
    check_grid(spec, [picture(333, 200), picture(51, 90)])


@pytest.mark.parametrize("native", [True, False])
def test_8_bits_fall_back_to_bfloat16_which_is_alike_on_any_processor(
    native, tiny, picture, monkeypatch
):
    def features(form):
        spec = replace(
            make_spec("siglip", weights=tiny["siglip"], input_size=60, grid=3), form=form
        )
        return next(extracted(spec, [picture(90, 60)]))[1].features

    usual, coarse = features("bfloat16"), features("8bit")
    monkeypatch.setattr(siglip_8bit, "can_run", lambda: False)
    monkeypatch.setattr(bfloat16, "on_device", lambda: native)
    error = np.abs(features("8bit") - usual).max()
    assert error < 1e-4
    assert jax.default_backend() != "cpu" or error < np.abs(coarse - usual).max() / 10


def test_random_detr_on_a_padded_canvas(tiny, picture):
    spec = make_spec("detr", weights=tiny["detr"], input_size=120, regions=7)
    model = hf.DetrForObjectDetection.from_pretrained(tiny["detr"])
    check_detr(spec, model, [picture(300, 107), picture(90, 101), picture(500, 301)])


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("siglip", "bfloat16"),
        *(
            pytest.param(*n, marks=pytest.mark.slow)
            for n in (("siglip", "8bit"), ("siglip", "global"), ("resnet50", None))
        ),
    ],
)
def test_published_grids(name, form, coco_photos):
    check_grid(replace(make_spec(name), form=form), coco_photos[:2])


@pytest.mark.slow
def test_published_resnet_on_the_whole_photo(coco_photos):
    check_grid(make_spec("resnet50", input_size=448, grid=10), coco_photos[:2])


@pytest.mark.slow
def test_resnet101_shape_on_random_weights(save_random, picture):
    shape = {"embedding_size": 64, "hidden_sizes": [256, 512, 1024, 2048], "depths": [3, 4, 23, 3]}
    check_grid(make_spec("resnet101", weights=save_random("resnet", **shape)), [picture(333, 200)])


@pytest.mark.slow
def test_published_detr(coco_photos):
    spec = make_spec("detr")
    check_detr(spec, published_detr(spec.weights), coco_photos)
