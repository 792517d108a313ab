"""The Dual-GCN encoder: the two graphs, joined, under a transformer encoder (eq. 1-7)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.encoders.graphs import ImageGraph, ObjectGraph
from dgcn_jax.models.encoders.spatial import image_labels
from dgcn_jax.models.layers import (
    AddNorm,
    Attention,
    FeedForward,
    Linear,
    ZeroGate,
    mean_pool_weights,
)
from dgcn_jax.models.stack import through
from dgcn_jax.types import Dropout, Images, Memory


class EncoderLayer(nnx.Module):
    """Eq. 6 and 7."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.attention = Attention(config, rngs)
        self.norm = AddNorm(config, rngs)
        self.feedforward = FeedForward(config, rngs)

    def __call__(
        self,
        x: Float[Array, "images regions width"],
        mask: Bool[Array, "images regions"],
        drop: Dropout,
    ) -> Float[Array, "images regions width"]:
        attended, _ = self.attention(x, self.attention.keys_and_values(x), mask[:, None])
        return self.feedforward(self.norm.add(x, attended, drop), drop)


class DualGcnEncoder(nnx.Module):
    def __init__(self, features: int, regions: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        objects, image = config.object_input != "none", config.image_input != "none"
        self.project = Linear(features, config.width, rngs) if objects else None
        self.object_graph = ObjectGraph(config, rngs) if config.object_input == "graph" else None
        self.image_graph = ImageGraph(features, config, rngs) if image else None
        self.neighbours = config.neighbours_used
        residual = config.residual_graphs and objects
        self.object_gate = ZeroGate(config.width) if residual and self.object_graph else None
        self.image_gate = ZeroGate(config.width) if residual and image else None
        self.join = Linear((objects + image) * config.width, config.width, rngs)
        self.layers = nnx.List(EncoderLayer(config, rngs) for _ in range(config.encoder_layers))

    def edges(self, images: Images) -> Int[Array, "images receivers senders"] | None:
        return None if self.object_graph is None else image_labels(images)

    def __call__(self, images: Images, drop: Dropout) -> Memory:
        features, _, mask, _, neighbours = map(jnp.asarray, images[:5])
        parts = []
        if self.project is not None:
            regions = drop(jax.nn.relu(self.project(features)))
            if self.object_graph is not None and (labels := self.edges(images)) is not None:
                related = self.object_graph(regions, labels)
                regions = regions + self.object_gate(related) if self.object_gate else related
            parts.append(regions)
        if self.image_graph is not None:
            # Eq. 2. With no neighbours, the graph is a plain projection of this mean: F_img.
            own = mean_pool_weights(Memory(features, mask)) @ features
            own = own if images.embedding is None else jnp.asarray(images.embedding)[:, None]
            nodes = jnp.concatenate([own, neighbours[:, : self.neighbours]], axis=1)
            if self.project is None:
                mask = mask.any(axis=1, keepdims=True)
            image = drop(self.image_graph(nodes))
            image = self.image_gate(image) if self.image_gate else image
            parts.append(jnp.repeat(image[:, None], mask.shape[1], axis=1))
        x = self.join(jnp.concatenate(parts, axis=-1))  # Eq. 5
        x = through(self.layers, lambda layer, x, drop: layer(x, mask, drop), x, drop)
        return Memory(x, mask)
