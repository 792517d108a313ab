"""ResNet (He et al., 2016) up to its last feature map, with frozen batch normalisation."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from dgcn_jax.pretrained.weights import Checkpoint

Maps = Float[Array, "photos rows columns width"]
Extents = Int[Array, "photos 2"]
"""How many rows and columns of each map are not padding."""

_Names = tuple[str, str]
"""A convolution and its batch normalisation in a checkpoint."""


class Kernel(nnx.Param):
    """A convolution's weights. Its `source` is their name in the checkpoint."""


class Frozen(nnx.Variable):
    """Folded batch statistics, which fine-tuning leaves alone."""


def inside(maps: Maps, extents: Extents) -> Bool[Array, "photos rows columns"]:
    """Which positions are not padding."""
    rows, columns = (jnp.arange(maps.shape[axis + 1]) < extents[:, axis, None] for axis in (0, 1))
    return rows[:, :, None] & columns[:, None, :]


def _cleared(maps: Maps, extents: Extents | None) -> Maps:
    return maps if extents is None else jnp.where(inside(maps, extents)[..., None], maps, 0)


def _strided(extents: Extents | None, stride: int) -> Extents | None:
    return None if extents is None else -(-extents // stride)


class _Convolution(nnx.Module):
    """A convolution, then batch normalisation as a scale and a shift."""

    def __init__(self, checkpoint: Checkpoint, names: _Names, stride: int) -> None:
        convolution, norm = names
        scale = checkpoint[f"{norm}.weight"] / np.sqrt(checkpoint[f"{norm}.running_var"] + 1e-5)
        shift = checkpoint[f"{norm}.bias"] - checkpoint[f"{norm}.running_mean"] * scale
        kernel = checkpoint[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        self.kernel = Kernel(jax.device_put(kernel), source=f"{convolution}.weight")
        self.scale, self.shift = Frozen(jax.device_put(scale)), Frozen(jax.device_put(shift))
        self.stride = stride

    def __call__(self, x: Maps, extents: Extents | None) -> Maps:
        """It computes in its kernel's type."""
        kernel = self.kernel[...]
        x = x.astype(kernel.dtype)
        if len(kernel) == 1:  # A CPU does this faster as a matrix product.
            x = x[:, :: self.stride, :: self.stride]
            x = (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
        else:
            # Past its edge a photo must read as zeros, as it would on a canvas of its own size.
            x = jax.lax.conv_general_dilated(
                _cleared(x, extents),
                kernel,
                (self.stride, self.stride),
                [(len(kernel) // 2,) * 2] * 2,
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
            )
        return (x * self.scale[...] + self.shift[...]).astype(kernel.dtype)


class _Block(nnx.Module):
    def __init__(self, path: list[_Convolution], shortcut: _Convolution | None) -> None:
        self.path = nnx.List(path)
        self.shortcut = nnx.data(shortcut)

    def __call__(self, x: Maps, extents: Extents | None) -> tuple[Maps, Extents | None]:
        skipped = x if self.shortcut is None else self.shortcut(x, extents)
        for index, convolution in enumerate(self.path):
            x = convolution(jax.nn.relu(x) if index else x, extents)
            extents = _strided(extents, convolution.stride)
        return jax.nn.relu(x + skipped), extents


def _transformers_names(prefix: str, stage: int, block: int, part: int | None) -> _Names:
    name = f"{prefix}encoder.stages.{stage}.layers.{block}."
    name += "shortcut" if part is None else f"layer.{part}"
    return f"{name}.convolution", f"{name}.normalization"


def _timm_names(prefix: str, stage: int, block: int, part: int | None) -> _Names:
    name = f"{prefix}layer{stage + 1}.{block}"
    if part is None:
        return f"{name}.downsample.0", f"{name}.downsample.1"
    return f"{name}.conv{part + 1}", f"{name}.bn{part + 1}"


class ResNet(nnx.Module):
    """Normalised pixels to a feature map, at 1 / 32 of their resolution."""

    def __init__(self, checkpoint: Checkpoint, config: dict[str, Any]) -> None:
        """`config` is that of a `transformers` ResNet, or empty for DETR's timm backbone."""
        if config.get("hidden_act", "relu") != "relu":
            raise checkpoint.refusal(f"uses the activation {config['hidden_act']}, not relu")
        names: Callable[[str, int, int, int | None], _Names]
        if config:
            stem = ("embedder.embedder.convolution", "embedder.embedder.normalization")
            prefix, names = checkpoint.prefix_of(f"{stem[0]}.weight"), _transformers_names
        else:
            stem = ("conv1", "bn1")
            prefix, names = checkpoint.prefix_of("layer1.0.conv1.weight"), _timm_names

        def stored(stage: int, block: int, part: int | None) -> bool:
            return f"{names(prefix, stage, block, part)[0]}.weight" in checkpoint

        def load(stage: int, block: int, part: int | None, stride: int) -> _Convolution:
            return _Convolution(checkpoint, names(prefix, stage, block, part), stride)

        depths = config.get("depths") or [
            next(block for block in itertools.count(1) if not stored(stage, block, 0))
            for stage in range(4)
        ]
        parts = 3 if stored(0, 0, 2) else 2
        strided_part = int(parts == 3 and not config.get("downsample_in_bottleneck"))
        self.stem = _Convolution(checkpoint, (prefix + stem[0], prefix + stem[1]), 2)
        self.blocks = nnx.List[_Block]()
        for stage, depth in enumerate(depths):
            for block in range(depth):
                halves = block == 0 and (stage > 0 or config.get("downsample_in_first_stage"))
                stride = 2 if halves else 1
                path = [
                    load(stage, block, part, stride if part == strided_part else 1)
                    for part in range(parts)
                ]
                projects = halves or stored(stage, block, None)
                shortcut = load(stage, block, None, stride) if projects else None
                self.blocks.append(_Block(path, shortcut))

    def __call__(self, pixels: Float[Array, "photos height breadth 3"]) -> Maps:
        return self.padded(pixels, None)[0]

    def padded(
        self, pixels: Float[Array, "photos height breadth 3"], extents: Extents | None
    ) -> tuple[Maps, Extents | None]:
        """The maps that the photos within `extents` would give unpadded, and their extents."""
        x = jax.nn.relu(self.stem(pixels, extents))
        extents = _strided(extents, 2)
        x = nnx.max_pool(_cleared(x, extents), (3, 3), (2, 2), [(1, 1), (1, 1)])
        extents = _strided(extents, 2)
        for block in self.blocks:
            x, extents = block(x, extents)
        return x, extents
