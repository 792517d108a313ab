"""Dual-GCN's object graph and image graph, as Jraph networks over one image each."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.encoders.spatial import SELF
from dgcn_jax.models.layers import Linear


def _graph(
    nodes: jraph.ArrayTree, edges: Array | None, senders: np.ndarray, receivers: np.ndarray
) -> jraph.GraphsTuple:
    counts = np.array([senders.max() + 1]), np.array([len(senders)])
    return jraph.GraphsTuple(nodes, edges, receivers, senders, None, *counts)


def pass_messages(nodes: Array, edges: Any, message: Callable[[Any, Array], Array]) -> Array:
    """Each node's sum of `message(edge, sender)`, by Jraph's gather and segment sum.

    Shapes are static, so every ordered pair is an edge. `edges` begin with [receivers, senders].
    """
    receivers, senders = np.divmod(np.arange(len(nodes) ** 2), len(nodes))
    network = jraph.GraphNetwork(
        update_edge_fn=lambda edge, sender, *_: message(edge, sender),
        update_node_fn=lambda node, sent, received, _: received,
    )
    return network(_graph(nodes, jax.tree.map(jnp.ravel, edges), senders, receivers)).nodes


class ObjectGraph(nnx.Module):
    """Eq. 1: each region hears from the others, by a weight and a bias that follow the label.

    A label's weight is a shared matrix with that label's gain on each output. The self-loop has its
    own matrix and stays outside the mean, which would otherwise drown a region in its neighbours.
    With `config.residual_graphs`, an edge also has Yao et al.'s gate, by its sender and label.
    """

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.mean = config.aggregation == "mean"
        self.dense = config.graph_form == "dense"
        self.own = Linear(config.width, config.width, rngs)
        self.shared = Linear(config.width, config.width, rngs, bias=False)
        # Labels start far apart: if they began alike, nothing at first would tell left from right.
        self.gain = nnx.Param(jax.random.normal(rngs.params(), (SELF, config.width)))
        self.bias = nnx.Param(0.5 * jax.random.normal(rngs.params(), (SELF, config.width)))
        self.edge_gate = Linear(config.width, SELF, rngs) if config.residual_graphs else None

    def __call__(
        self,
        regions: Float[Array, "images regions width"],
        labels: Int[Array, "images receivers senders"],
    ) -> Float[Array, "images regions width"]:
        weights = (labels < SELF).astype(regions.dtype)
        if self.mean:
            weights /= jnp.maximum((labels < SELF).sum(axis=2, keepdims=True), 1)
        if self.edge_gate is not None:
            gates = jax.nn.sigmoid(self.edge_gate(regions))[:, None]  # [.., senders, labels]
            weights *= jnp.where(labels[..., None] == jnp.arange(SELF), gates, 0).sum(axis=-1)
        return jax.vmap(self._convolve)(self.own(regions), self.shared(regions), labels, weights)

    def _convolve(
        self,
        own: Float[Array, "regions width"],
        shared: Float[Array, "regions width"],
        labels: Int[Array, "receivers senders"],
        weights: Float[Array, "receivers senders"],
    ) -> Float[Array, "regions width"]:
        gain, bias = self.gain[...], self.bias[...]
        if self.dense:  # One product gathers and sums every sender's message under every label.
            chosen = jax.nn.one_hot(labels, SELF, dtype=own.dtype) * weights[..., None]
            messages = shared[:, None] * gain + bias
            return jax.nn.relu(
                own + chosen.reshape(len(own), -1) @ messages.reshape(-1, own.shape[1])
            )

        def message(edge: tuple[Array, Array], sender: Array) -> Array:
            label, weight = edge
            return weight[:, None] * (sender * gain[label] + bias[label])

        edges = jnp.minimum(labels, SELF - 1), weights
        return jax.nn.relu(own + pass_messages(shared, edges, message))


class ImageGraph(nnx.Module):
    """Eq. 4: an image's node hears from itself and its K nearest training images."""

    def __init__(self, features: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.mean = config.aggregation == "mean"
        self.transform = Linear(features, config.width, rngs)

    def __call__(self, nodes: Float[Array, "images nodes feature"]) -> Float[Array, "images width"]:
        """The first of each image's nodes is its own."""
        senders = np.arange(nodes.shape[1])
        network = jraph.GraphConvolution(
            update_node_fn=self.transform,
            aggregate_nodes_fn=jraph.segment_mean if self.mean else jraph.segment_sum,
            symmetric_normalization=False,
        )

        def first_node(star: Array) -> Array:
            return network(_graph(star, None, senders, np.zeros_like(senders))).nodes[0]

        return jax.nn.relu(jax.vmap(first_node)(nodes))
