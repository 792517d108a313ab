"""A photo, squeezed to one tile, as the visual tokens that the language model reads."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from dgcn_jax.models.layers import project
from dgcn_jax.pretrained.siglip import Siglip
from dgcn_jax.pretrained.weights import Checkpoint

_USUAL_HEADS = 16
"""Where a config names none. SigLIP's own configs then mean 12."""


class VisualTokens(nnx.Module):
    """A backbone for `GridNetwork`, from normalised pixels to a `grid` x `grid` map of tokens.

    The tower puts its patches' positions into buckets. A whole tile has one patch in each, so the
    tower is SigLIP's as it is.
    """

    def __init__(self, checkpoint: Checkpoint, rounds: bool, int8: bool = False) -> None:
        self.tower = Siglip(checkpoint, rounds=rounds, eight_bit=int8, usual_heads=_USUAL_HEADS)
        self.input_size, self.merged = self.tower.input_size, checkpoint.config["scale_factor"]
        self.grid = self.input_size // self.tower.patch // self.merged
        kernel = checkpoint["model.connector.modality_projection.proj.weight"]
        self.kernel = nnx.Param(jax.device_put(kernel))

    def __call__(
        self, pixels: Float[Array, "photos side side 3"]
    ) -> Float[Array, "photos grid grid width"]:
        """The tower, a pixel shuffle that joins each square of patches, and one matrix."""
        return self._connected(self.tower(pixels))

    @jax.jit
    def _connected(self, maps: Array) -> Array:
        squares = maps.reshape(len(maps), self.grid, self.merged, self.grid, -1).swapaxes(2, 3)
        return project(squares.reshape(len(maps), self.grid, self.grid, -1), self.kernel[...])
