"""Paper 2's encoder: a gated graph network over an image's regions (eq. 6-13), and its variants."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.data.grid import pool_to_grid
from dgcn_jax.models.encoders.graphs import pass_messages
from dgcn_jax.models.layers import Linear, ZeroGate, mean_pool_weights
from dgcn_jax.types import Dropout, Images, Memory

Nodes = Float[Array, "images regions width"]
Direction = Float[Array, " width"]

AT_ONCE = 4
Edges = Float[Array, "images receivers senders"]


@jax.custom_vjp
def weighted_distances(nodes: Nodes, direction: Direction) -> Edges:
    """The sum in eq. 6, a few nodes at a time: all pairs' differences would take 1.3 GB."""

    def row(node: Float[Array, "images width"]) -> Float[Array, "images regions"]:
        return (jnp.abs(node[:, None] - nodes) * direction).sum(axis=-1)

    return jax.lax.map(row, nodes.swapaxes(0, 1), batch_size=AT_ONCE).swapaxes(0, 1)


def _gradients(inputs: tuple[Nodes, Direction], gradient: Edges) -> tuple[Nodes, Direction]:
    """As |a - b| is sign(a - b) (a - b), one sum of signs gives both. JAX would take three."""
    nodes, direction = inputs

    def add(total: Nodes, other: tuple[Array, Array]) -> tuple[Nodes, None]:
        node, weight = other[0][:, None], other[1][..., None].astype(total.dtype)
        return total + jnp.where(nodes > node, weight, jnp.where(nodes < node, -weight, 0)), None

    others = nodes.swapaxes(0, 1), (gradient + gradient.swapaxes(1, 2)).swapaxes(0, 1)
    signs, _ = jax.lax.scan(add, jnp.zeros_like(nodes, jnp.float32), others, unroll=AT_ONCE)
    along = (signs * nodes).sum(axis=(0, 1))
    return (signs * direction).astype(nodes.dtype), along.astype(direction.dtype)


weighted_distances.defvjp(lambda *inputs: (weighted_distances(*inputs), inputs), _gradients)


def grid_edges(regions: int, diagonal: bool) -> Bool[np.ndarray, "receivers senders"]:
    """Each cell's four neighbours or, with `diagonal`, its eight."""
    cells = np.stack(np.divmod(np.arange(regions), math.isqrt(regions)), axis=1)
    apart = np.abs(cells[:, None] - cells)
    return (apart.max(axis=-1) if diagonal else apart.sum(axis=-1)) == 1


class GatedGraph(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        width, self.config = config.width, config
        self.edge = Linear(width, 1, rngs) if config.edges == "learned" else None
        self.message = Linear(width, width, rngs)
        # The update gate, the reset gate and the candidate: W for all three, and then U.
        # With the update gate half open, four steps would leave little of the image to learn from.
        self.from_message = Linear(width, 3 * width, rngs, start=(-3.0, 0.0, 0.0))
        self.gates = Linear(width, 2 * width, rngs, bias=False)
        self.candidate = Linear(width, width, rngs, bias=False)

    def edges(self, nodes: Nodes, mask: Bool[Array, "images regions"]) -> tuple[Edges, Array]:
        """The matrix A, and the number of neighbours that each node has."""
        count, kind = mask.shape[1], self.config.edges
        linked = ~np.eye(count, dtype=bool)
        if kind in ("grid4", "grid8"):
            linked = grid_edges(count, diagonal=kind == "grid8")
        present = (mask[:, None] & mask[:, :, None] & linked).astype(nodes.dtype)
        degree = present.sum(axis=-1, keepdims=True)
        if self.edge is None:
            return present, degree
        scores = weighted_distances(nodes, self.edge.kernel[0])
        return present * jax.nn.sigmoid(self.edge.add_bias(scores)), degree  # Eq. 6

    def __call__(self, nodes: Nodes, mask: Bool[Array, "images regions"]) -> Nodes:
        weights, degree = self.edges(nodes, mask)
        if self.config.aggregation == "mean":
            weights /= jnp.maximum(degree, 1)
        for _ in range(self.config.graph_steps):
            # The layers stay outside the vmap, where all images' nodes make one product.
            nodes = self._update(nodes, jax.vmap(self._received)(self.message(nodes), weights))
        return nodes

    def _received(self, messages: Array, weights: Float[Array, "receivers senders"]) -> Array:
        """Eq. 9, for one image."""
        if self.config.graph_form == "dense":
            return weights @ messages
        return pass_messages(messages[:, None], weights)

    def _update(self, hidden: Array, received: Array) -> Array:
        gates, candidate = jnp.split(self.from_message(received), [2 * hidden.shape[-1]], axis=-1)
        update, reset = jnp.split(jax.nn.sigmoid(gates + self.gates(hidden)), 2, -1)  # Eq. 10, 11
        candidate = jnp.tanh(candidate + self.candidate(reset * hidden))  # Eq. 12
        return (1 - update) * hidden + update * candidate  # Eq. 13


class Flattened(nnx.Module):
    """Table 4's FFCL: all nodes to all nodes, through a bottleneck as wide as one of them."""

    def __init__(self, regions: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.squeeze = Linear(regions * config.width, config.width, rngs)
        self.expand = Linear(config.width, regions * config.width, rngs)

    def __call__(self, nodes: Nodes, mask: Bool[Array, "images regions"]) -> Nodes:
        flat = (nodes * mask[..., None]).reshape(len(nodes), -1)
        return jnp.tanh(self.expand(jax.nn.relu(self.squeeze(flat)))).reshape(nodes.shape)


class GatedGraphEncoder(nnx.Module):
    def __init__(self, features: int, regions: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.grid = config.grid
        self.project = Linear(features, config.width, rngs)
        self.place = Linear(4, config.width, rngs, bias=False) if config.box_positions else None
        relate: GatedGraph | Flattened | None = None
        if config.edges == "flattened":
            relate = Flattened(config.grid**2 or regions, config, rngs)
        elif config.edges != "none":
            relate = GatedGraph(config, rngs)
        self.relate = nnx.data(relate)
        self.gate = ZeroGate(config.width) if config.residual_graphs and relate else None
        joins = config.raw_features and relate is not None
        self.join = Linear(2 * config.width, config.width, rngs) if joins else None

    def _pool(self, cells: Float[Array, "images regions n"]) -> Float[Array, "images cells n"]:
        side = math.isqrt(cells.shape[1])
        if self.grid in (0, side):
            return cells
        return pool_to_grid(cells.reshape(len(cells), side, side, -1), self.grid)

    def nodes(self, images: Images) -> Memory:
        """Eq. 7 and 8."""
        features, boxes, mask, size = map(jnp.asarray, images[:4])
        x = jax.nn.relu(jnp.tanh(self.project(self._pool(features))))
        if self.place is not None:
            # From the middle of all the boxes, in quarters of the image. Within the tanh, which
            # the features soon saturate, four numbers would not be heard.
            corners = 4 * boxes / jnp.tile(size, 2)[:, None]
            corners -= mean_pool_weights(Memory(corners, mask)) @ corners
            x += self.place(self._pool(corners.astype(x.dtype)))
        # A grid's cells are all valid, or its slot is unused.
        return Memory(x, mask[:, : x.shape[1]])

    def edges(self, images: Images) -> Edges | None:
        if not isinstance(self.relate, GatedGraph):
            return None
        return self.relate.edges(*self.nodes(images))[0].astype(jnp.float32)

    def __call__(self, images: Images, drop: Dropout) -> Memory:
        nodes, mask = self.nodes(images)
        related = nodes if self.relate is None else self.relate(nodes, mask)
        related = nodes + self.gate(related) if self.gate else related
        if self.join is not None:
            related = self.join(jnp.concatenate([related, nodes], axis=-1))
        return Memory(drop(related), mask)
