"""An extractor's ResNet as weights that training can change, and back as a checkpoint."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from dgcn_jax.records import ExtractorSpec
from dgcn_jax.storage.arrays import read_arrays, write_arrays
from dgcn_jax.types import Params, Tensor
from dgcn_jax.vision.networks import load_network
from dgcn_jax.vision.photos import open_photo
from dgcn_jax.vision.resnet import Kernel
from dgcn_jax.vision.weights import FILES, Checkpoint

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

    def pixels(self, photos: Sequence[Path], slots: int) -> UInt8[np.ndarray, "slots side side 3"]:
        side = self._spec.input_size
        pixels = np.zeros((slots, side, side, 3), np.uint8)
        for slot, photo in enumerate(photos):
            pixels[slot] = self._view(open_photo(photo)).pixels
        return pixels

    def features(
        self, params: Params, pixels: UInt8[Tensor, "photos side side 3"]
    ) -> Float[Array, "photos cells width"]:
        kernels = jax.tree.unflatten(self._tree, [jnp.asarray(params[n]) for n in self._names])
        return nnx.merge(self._graph, kernels, self._frozen)(pixels, None).features

    def save(self, params: Params, folder: Path) -> None:
        """Writes the published checkpoint with these convolutions, as `--weights` takes it."""
        source = Checkpoint(self._spec.weights, self._spec.revision).folder
        tuned = {n.removeprefix(PREFIX): params[n].transpose(3, 2, 0, 1) for n in self._names}
        write_arrays(folder / FILES[2], read_arrays(source / FILES[2]) | tuned, {"format": "pt"})
        for name in FILES[:2]:
            shutil.copyfile(source / name, folder / name)
