"""The sum in paper 2's eq. 6, for every pair of an image's nodes.

It takes a few nodes at a time, so that no array holds every pair's difference: at the paper's size,
that would be 1.3 GB.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Nodes = Float[Array, "images regions width"]
Direction = Float[Array, " width"]
Distances = Float[Array, "images regions regions"]

AT_ONCE = 4


@jax.custom_vjp
def weighted_distances(nodes: Nodes, direction: Direction) -> Distances:
    def row(node: Float[Array, "images width"]) -> Float[Array, "images regions"]:
        return (jnp.abs(node[:, None] - nodes) * direction).sum(axis=-1)

    return jax.lax.map(row, nodes.swapaxes(0, 1), batch_size=AT_ONCE).swapaxes(0, 1)


def _gradients(inputs: tuple[Nodes, Direction], gradient: Distances) -> tuple[Nodes, Direction]:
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
