"""Each extractor as a network from views to regions, with the way it looks at a photo."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image

from dgcn_jax.data.grid import grid_boxes, pool_to_grid
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained import siglip_8bit, views
from dgcn_jax.pretrained.detr import Detr, pool_boxes
from dgcn_jax.pretrained.resnet import Extents, ResNet
from dgcn_jax.pretrained.siglip import Siglip
from dgcn_jax.pretrained.specs import RESNET_CROP
from dgcn_jax.pretrained.weights import Checkpoint, checkpoint_of
from dgcn_jax.values import ExtractorSpec


class RegionBatch(NamedTuple):
    """The regions of a batch of views."""

    features: Float[Array, "photos regions width"]
    boxes: Float[Array, "photos regions 4"]
    """x1, y1, x2, y2 as shares of the view."""
    classes: Int[Array, "photos regions"] | None = None
    embeddings: Float[Array, "photos width"] | None = None
    confidences: Float[Array, "photos regions"] | None = None
    """The probabilities of the `classes`."""


class _Normalise(nnx.Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        settings = checkpoint.preprocessing
        if not (settings.get("do_rescale", True) and settings.get("do_normalize", True)):
            raise checkpoint.refusal("takes pixels that are not rescaled and normalised")
        self.mean, self.deviation = tuple(settings["image_mean"]), tuple(settings["image_std"])

    def __call__(self, pixels: UInt8[Array, "*positions 3"]) -> Float[Array, "*positions 3"]:
        mean, deviation = np.array(self.mean), np.array(self.deviation)
        return pixels / np.float32(255 * deviation) - np.float32(mean / deviation)


class GridNetwork(nnx.Module):
    """A backbone whose map is pooled to a grid."""

    def __init__(self, checkpoint: Checkpoint, backbone: nnx.Module, grid: int) -> None:
        self.normalise, self.backbone, self.grid = _Normalise(checkpoint), backbone, grid

    def __call__(self, pixels: UInt8[Array, "photos side side 3"], extents: Extents) -> RegionBatch:
        return self._found(self.backbone(self.normalise(pixels)))

    @jax.jit  # For a backbone that runs outside JAX, where each operation would be compiled alone.
    def _found(self, maps: Float[Array, "photos rows columns width"]) -> RegionBatch:
        embed = getattr(self.backbone, "embed", None)
        boxes = jnp.tile(grid_boxes((0, 0, 1, 1), self.grid), (len(maps), 1, 1))
        return RegionBatch(pool_to_grid(maps, self.grid), boxes, embeddings=embed and embed(maps))


class BoxNetwork(nnx.Module):
    """A detector's most confident boxes, each with a feature pooled from its backbone's map."""

    def __init__(self, checkpoint: Checkpoint, detector: Detr, regions: int) -> None:
        self.normalise, self.detector, self.regions = _Normalise(checkpoint), detector, regions

    def __call__(
        self, pixels: UInt8[Array, "photos rows columns 3"], extents: Extents
    ) -> RegionBatch:
        seen = self.detector(self.normalise(pixels), extents)
        chances = jax.nn.softmax(seen.logits)[..., :-1]
        confidences, best = jax.lax.top_k(chances.max(axis=-1), self.regions)
        boxes = jnp.take_along_axis(seen.boxes, best[..., None], axis=1).clip(0, 1)
        classes = jnp.take_along_axis(chances.argmax(axis=-1), best, axis=1)
        features = pool_boxes(seen.maps, seen.extents, boxes)
        return RegionBatch(features, boxes, classes, confidences=confidences)


class Loaded(NamedTuple):
    """All that differs between extractors."""

    network: nnx.Module
    """Takes the pixels and extents of a batch of views, and returns `RegionBatch`."""
    view: Callable[[Image.Image], views.View]
    class_names: tuple[str, ...] = ()
    compiles: bool = True
    """False if a part of it runs outside JAX."""


def _siglip(checkpoint: Checkpoint, spec: ExtractorSpec) -> Loaded:
    assert spec.grid is not None
    # Elsewhere, bfloat16 gives features that the same models take.
    eight_bit = spec.form == "8bit" and siglip_8bit.can_run()
    pooled, embeds = spec.form == "global", spec.embeds
    backbone = Siglip(checkpoint, pooled=pooled, embeds=embeds, rounds=embeds, eight_bit=eight_bit)
    if spec.input_size != backbone.input_size:
        raise DgcnError(
            f"The checkpoint {spec.weights} takes photos of {backbone.input_size} pixels, not "
            f"{spec.input_size}. Give `input_size={backbone.input_size}`."
        )
    resample = checkpoint.preprocessing.get("resample", Image.Resampling.BICUBIC)
    view = functools.partial(views.squeezed, side=spec.input_size, resample=resample)
    return Loaded(GridNetwork(checkpoint, backbone, spec.grid), view, compiles=not eight_bit)


def _resnet(checkpoint: Checkpoint, spec: ExtractorSpec) -> Loaded:
    assert spec.grid is not None
    side, settings = spec.input_size, checkpoint.preprocessing
    resample = settings.get("resample", Image.Resampling.BICUBIC)
    view = functools.partial(views.squeezed, side=side, resample=resample)
    if side < 384:
        share = settings.get("crop_pct") or RESNET_CROP
        view = functools.partial(views.centre_cropped, side=side, resample=resample, share=share)
    return Loaded(GridNetwork(checkpoint, ResNet(checkpoint, checkpoint.config), spec.grid), view)


def _detr(checkpoint: Checkpoint, spec: ExtractorSpec) -> Loaded:
    assert spec.regions is not None
    detector = Detr(checkpoint)
    if spec.regions > (queries := detector.queries.shape[0]):
        raise DgcnError(
            f"The checkpoint {spec.weights} finds {queries} boxes in a photo, not {spec.regions}. "
            f"Give `regions={queries}` or fewer."
        )
    resample = checkpoint.preprocessing.get("resample", Image.Resampling.BILINEAR)
    view = functools.partial(views.fitted, shortest=spec.input_size, resample=resample)
    names = checkpoint.config.get("id2label", {})
    classes = range(detector.classify.out_features - 1)
    class_names = tuple(names.get(str(index), f"LABEL_{index}") for index in classes)
    return Loaded(BoxNetwork(checkpoint, detector, spec.regions), view, class_names)


_KINDS = {
    "siglip": (_siglip, ("siglip", "siglip_vision_model")),
    "resnet50": (_resnet, ("resnet",)),
    "resnet101": (_resnet, ("resnet",)),
    "detr": (_detr, ("detr",)),
}
"""For each extractor, its loader and the `model_type`s that it takes."""


def load_network(spec: ExtractorSpec) -> Loaded:
    if spec.name not in _KINDS:
        raise DgcnError(f"The extractor {spec.name!r} is unknown to this version of dgcn_jax.")
    load, model_types = _KINDS[spec.name]
    checkpoint = checkpoint_of(spec)
    if (found := checkpoint.config.get("model_type")) not in model_types:
        raise checkpoint.refusal(
            f"has the model_type {found!r}, but `extractor={spec.name}` needs {model_types[0]!r}"
        )
    with checkpoint.reading_settings():
        return load(checkpoint, spec)
