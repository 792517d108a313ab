"""Dual-GCN's object graph and image graph, as Jraph networks over one image each."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.encoders.spatial import SELF
from dgcn_jax.models.layers import Linear
from dgcn_jax.types import Tensor


def _graph(
    nodes: Array, edges: Array | None, senders: Tensor, receivers: np.ndarray
) -> jraph.GraphsTuple:
    counts = np.array([len(nodes)]), np.array([len(senders)])
    return jraph.GraphsTuple(nodes, edges, receivers, senders, None, *counts)


def pass_messages(
    messages: Float[Array, "senders labels width"],
    weights: Float[Array, "receivers senders"],
    labels: Int[Array, "receivers senders"] | int = 0,
) -> Float[Array, "receivers width"]:
    """Each node's weighted sum of the messages for its edges' labels, by Jraph's segment sum.

    Shapes are static, so every ordered pair is an edge.
    """
    count, kinds, width = messages.shape
    receivers, senders = np.divmod(np.arange(count**2), count)
    network = jraph.GraphNetwork(
        update_edge_fn=lambda weight, sender, *_: weight[:, None] * sender,
        update_node_fn=lambda node, sent, received, _: received,
    )
    rows = senders * kinds + jnp.ravel(labels)
    graph = _graph(messages.reshape(-1, width), weights.ravel(), rows, receivers)
    return network(graph).nodes[:count]


class ObjectGraph(nnx.Module):
    """Eq. 1: each region hears from the others, by a weight and a bias that follow the label.

    A label's weight is its own matrix, or a shared one with that label's gain on each output. The
    self-loop has its own matrix and stays outside the mean, which would otherwise drown a region in
    its neighbours. With `config.residual_graphs`, an edge also has Yao et al.'s gate, by its sender
    and label.
    """

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.mean = config.aggregation == "mean"
        self.dense = config.graph_form == "dense"
        width, shares = config.width, config.label_weights == "gains"
        self.own = Linear(width, width, rngs)
        self.shared = Linear(width, width, rngs, bias=False) if shares else None
        self.by_label = None if shares else Linear(width, SELF * width, rngs, bias=False)
        if self.by_label is not None:  # Each matrix starts as it would if it stood alone.
            self.by_label.kernel[...] *= ((SELF + 1) / 2) ** 0.5
        # Labels start far apart: if they began alike, nothing at first would tell left from right.
        self.gain = nnx.Param(jax.random.normal(rngs.params(), (SELF, width))) if shares else None
        self.bias = nnx.Param(0.5 * jax.random.normal(rngs.params(), (SELF, width)))
        self.edge_gate = Linear(width, SELF, rngs) if config.residual_graphs else None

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
        received = jax.vmap(self._received)(self._messages(regions), weights, labels)
        return jax.nn.relu(self.own(regions) + received)

    def _messages(self, regions: Array) -> Float[Array, "images senders labels width"]:
        if self.by_label is not None:
            return self.by_label(regions).reshape(*regions.shape[:2], SELF, -1) + self.bias[...]
        assert self.shared is not None and self.gain is not None
        return self.shared(regions)[:, :, None] * self.gain[...] + self.bias[...]

    def _received(self, messages: Array, weights: Array, labels: Array) -> Array:
        """For one image."""
        if not self.dense:
            return pass_messages(messages, weights, jnp.minimum(labels, SELF - 1))
        # One product gathers and sums every sender's message under every label.
        chosen = jax.nn.one_hot(labels, SELF, dtype=messages.dtype) * weights[..., None]
        return chosen.reshape(len(chosen), -1) @ messages.reshape(-1, messages.shape[-1])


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
