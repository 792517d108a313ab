"""A photo as one tile, and the tile as the visual tokens that the language model reads."""

import jax
from flax import nnx
from jaxtyping import Array, Float
from PIL import Image

from dgcn_jax.models.linear import project
from dgcn_jax.pretrained import views
from dgcn_jax.pretrained.siglip import Siglip
from dgcn_jax.pretrained.weights import Checkpoint


def tile(photo: Image.Image, longest: int, side: int, resample: int) -> views.View:
    """Resized twice, as by the processor: to `longest` in its own proportions, then to a square."""
    ratio, is_wide = photo.width / photo.height, photo.width >= photo.height
    short = int(longest / ratio if is_wide else longest * ratio)
    short = max(short + short % 2, 1)
    large = photo.resize((longest, short) if is_wide else (short, longest), resample)
    pixels = views.squeezed(large, side, resample).pixels
    return views.View(pixels, (side, side), (0, 0, *photo.size), photo.size)


class VisualTokens(nnx.Module):
    """A backbone for `GridNetwork`, from normalised pixels to a `grid` x `grid` map of tokens.

    The tower puts its patches' positions into buckets. A whole tile has one patch in each, so the
    tower is SigLIP's as it is.
    """

    def __init__(self, checkpoint: Checkpoint, rounds: bool) -> None:
        self.tower = Siglip(checkpoint, pooled=False, embeds=False, rounds=rounds, eight_bit=False)
        self.input_size, self.merged = self.tower.input_size, checkpoint.config["scale_factor"]
        self.grid = self.input_size // self.tower.patch // self.merged
        self.longest = checkpoint.preprocessing["size"]["longest_edge"]
        self.resample = checkpoint.preprocessing["resample"]
        kernel = checkpoint["model.connector.modality_projection.proj.weight"]
        self.kernel = nnx.Param(jax.device_put(kernel))

    def __call__(
        self, pixels: Float[Array, "photos side side 3"]
    ) -> Float[Array, "photos grid grid width"]:
        """The tower, a pixel shuffle that joins each square of patches, and one matrix."""
        maps = self.tower(pixels)
        squares = maps.reshape(len(maps), self.grid, self.merged, self.grid, -1).swapaxes(2, 3)
        return project(squares.reshape(len(maps), self.grid, self.grid, -1), self.kernel[...])
