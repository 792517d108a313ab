"""Dual-GCN on a pretrained decoder. What each graph adds to it is at first nothing."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.data.grid import grid_boxes
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.encoders.graphs import ImageGraph, ObjectGraph
from dgcn_jax.models.encoders.spatial import image_labels
from dgcn_jax.models.layers import Linear, project
from dgcn_jax.models.model import FeatureScale
from dgcn_jax.models.objects import pooled_under_objects, spread_over_cells
from dgcn_jax.pretrained.family import Prompted
from dgcn_jax.types import Decoder, Dropout, Images, Tensor

_REACH = 1.5
"""In cells: a token hears from the eight around it."""
_OUTPUT_BIAS_SCALE = 0.15
"""So small that a subject of several photos is learned, long before any one photo's words."""


class _ScaleAndOutput(nnx.Module):
    """What a graph has at either end: a stored scale for its inputs, and a matrix of zeros."""

    def __init__(self, scale: FeatureScale, hidden: int, outputs: int) -> None:
        self.mean, self.spread = (nnx.Param(jnp.asarray(x)) for x in scale)
        self.kernel = nnx.Param(jnp.zeros((outputs, hidden)))

    def standardised(self, x: Tensor) -> Array:
        mean, std = jax.lax.stop_gradient((self.mean[...], self.spread[...]))
        return ((x - mean) / std).astype(self.kernel.dtype)

    def output(self, hidden: Float[Array, "... hidden"]) -> Float[Array, "... outputs"]:
        return project(hidden, self.kernel[...])


class ObjectGraphAdapter(nnx.Module):
    """Eq. 1 over the tokens' means under boxes. Its result goes back to the tokens they cover."""

    def __init__(self, scale: FeatureScale, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.ends = _ScaleAndOutput(scale, config.width, len(scale.mean))
        self.project = Linear(len(scale.mean), config.width, rngs)
        self.graph = ObjectGraph(config, rngs)

    def __call__(self, images: Images, drop: Dropout, drop_input: Dropout) -> Array:
        regions = pooled_under_objects(images := _with_objects(images))
        nodes = jax.nn.relu(self.project(drop_input(self.ends.standardised(regions.features))))
        related = drop(self.graph(nodes, image_labels(regions)))
        return spread_over_cells(images, self.ends.output(related))


def _with_objects(images: Images) -> Images:
    """Without a detector, the tokens' cells are the objects."""
    if images.objects is not None:
        return images
    side, mask = math.isqrt(images.mask.shape[1]), jnp.asarray(images.mask)
    cells = grid_boxes((0, 0, side, side), side) * mask[..., None]
    size = jnp.full_like(images.size, _REACH * 2**0.5)
    return images._replace(boxes=cells, objects=cells, size=size)


class ImageGraphAdapter(nnx.Module):
    """Eq. 4 over SigLIP's embeddings, beside the photo's own, which its mean would blur."""

    def __init__(
        self, scale: FeatureScale, outputs: int, config: ModelConfig, rngs: nnx.Rngs
    ) -> None:
        self.graph = ImageGraph(len(scale.mean), config, rngs) if config.neighbours_used else None
        self.ends = _ScaleAndOutput(
            scale, len(scale.mean) + config.width * bool(self.graph), outputs
        )

    def __call__(self, images: Images, drop: Dropout, drop_input: Dropout) -> Array:
        nodes = jnp.concatenate([jnp.asarray(images.embedding)[:, None], images.neighbours], axis=1)
        nodes = drop_input(self.ends.standardised(nodes))
        parts = [nodes[:, 0]] if self.graph is None else [nodes[:, 0], drop(self.graph(nodes))]
        return self.ends.output(jnp.concatenate(parts, axis=-1))[:, None]


class PretrainedNetwork(nnx.Module):
    def __init__(
        self,
        decoder: Decoder,
        config: ModelConfig,
        scale: FeatureScale,
        node_scale: FeatureScale,
        rngs: nnx.Rngs,
    ) -> None:
        self.decoder, width = decoder, len(scale.mean)
        self.objects = (
            ObjectGraphAdapter(scale, config, rngs) if config.object_input == "graph" else None
        )
        self.image = (
            ImageGraphAdapter(node_scale, 2 * width, config, rngs)
            if config.image_embedding
            else None
        )
        # The object graph can learn only through the prompt. The image graph has the output too.
        self.prompt_gradient = config.prompt_gradient or self.objects is not None

    def encode(
        self, images: Images, drop: Dropout = no_dropout, drop_input: Dropout = no_dropout
    ) -> Prompted:
        tokens, mask = jnp.asarray(images.features, jnp.float32), jnp.asarray(images.mask)
        if self.objects is not None:
            tokens += self.objects(images, drop, drop_input)
        memory = Prompted(tokens, mask, facts=images.facts, takes_gradient=self.prompt_gradient)
        if self.image is None:
            return memory
        token_bias, output_bias = jnp.split(self.image(images, drop, drop_input), 2, axis=-1)
        output_bias *= _OUTPUT_BIAS_SCALE
        return memory._replace(features=tokens + token_bias, output_bias=output_bias)

    def encode_some_regions(
        self, images: Images, rate: float, key: PRNGKeyArray, drop: Dropout, drop_input: Dropout
    ) -> Prompted:
        """The graphs are cheap, and see all tokens."""
        return self.encode(images, drop, drop_input).sampled(1 - rate, key)

    def edges(self, images: Images) -> Array | None:
        if self.objects is None:
            return None
        return image_labels(pooled_under_objects(_with_objects(images)))
