"""An extractor's ResNet as weights that training can change, and back as a checkpoint."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from dgcn_jax.data.grid import grid_boxes
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.pretrained.networks import load_network
from dgcn_jax.pretrained.resnet import Kernel
from dgcn_jax.pretrained.weights import checkpoint_of
from dgcn_jax.storage.arrays import write_arrays
from dgcn_jax.storage.pretrained_files import WEIGHTS, settings_files
from dgcn_jax.types import Images, Params, Tensor, empty_images
from dgcn_jax.values import ExtractorSpec

PREFIX = "cnn."


class TunableResNet:
    """Only the convolutions are weights. Batch normalisation stays as it was published."""

    def __init__(self, spec: ExtractorSpec) -> None:
        self._spec = spec
        network, self._view, *_ = load_network(spec)
        self._graph, state = nnx.split(network)
        kernels, frozen = nnx.split_state(state, Kernel, ...)
        self._frozen = jax.device_get(frozen)
        self._names = [PREFIX + kernel.source for _, kernel in nnx.to_flat_state(kernels)]
        leaves, self._tree = jax.tree.flatten(jax.device_get(kernels))
        self.params: Params = dict(zip(self._names, leaves, strict=True))

    def images(self, photos: Sequence[tuple[Path, Sequence[float]]], slots: int) -> Images:
        """With pixels for features. Each copy comes with the size of its original."""
        side, grid = self._spec.input_size, self._spec.grid or 0
        batch = empty_images(slots, grid**2, 0)
        batch = batch._replace(features=np.zeros((slots, side, side, 3), np.uint8))
        for slot, (photo, size) in enumerate(photos):
            view = self._view(open_photo(photo))
            batch.features[slot], batch.mask[slot], batch.size[slot] = view.pixels, True, size
            batch.boxes[slot] = grid_boxes(view.area, grid) * np.tile(np.divide(size, view.size), 2)
        return batch

    def features(
        self, params: Params, pixels: UInt8[Tensor, "photos side side 3"], dtype: DTypeLike
    ) -> Float[Array, "photos cells width"]:
        kernels = [jnp.asarray(params[name], dtype) for name in self._names]
        network = nnx.merge(self._graph, jax.tree.unflatten(self._tree, kernels), self._frozen)
        return network(pixels, None).features

    def save(self, params: Params, folder: Path) -> None:
        """Writes the published checkpoint with these convolutions, as `weights` takes it."""
        published = checkpoint_of(self._spec)
        arrays = {name: published.as_stored(name) for name in published.names}
        arrays |= {n.removeprefix(PREFIX): params[n].transpose(3, 2, 0, 1) for n in self._names}
        write_arrays(folder / WEIGHTS, arrays, {"format": "pt"})
        for name in settings_files(published.folder):
            shutil.copyfile(published.folder / name, folder / name)
