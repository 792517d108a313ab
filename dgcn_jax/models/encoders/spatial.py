"""The spatial labels of the object graph's edges (Yao et al., 2018)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dgcn_jax.types import Images

SECTORS = 8
"""Labels 0 to 7: where the sender lies, clockwise in the picture from 0, the receiver's right."""
INSIDE, COVER, OVERLAP, SELF, NO_EDGE = range(SECTORS, SECTORS + 5)
LABEL_NAMES = (
    "right",
    "below right",
    "below",
    "below left",
    "left",
    "above left",
    "above",
    "above right",
    "inside",
    "cover",
    "overlap",
)


def spatial_labels(
    boxes: Float[Array, "regions 4"], mask: Bool[Array, " regions"], size: Float[Array, " 2"]
) -> Int[Array, "receivers senders"]:
    """The label of each ordered pair of boxes. INSIDE says that the sender is in the receiver."""
    low, high = boxes[:, :2], boxes[:, 2:]
    inside = ((low[None] > low[:, None]) & (high[None] < high[:, None])).all(axis=-1)

    area = (high - low).prod(axis=-1)
    sides = jnp.minimum(high[None], high[:, None]) - jnp.maximum(low[None], low[:, None])
    shared = jnp.maximum(sides, 0).prod(axis=-1)
    overlap = (shared > 0) & (2 * shared >= area[None] + area[:, None] - shared)

    centres = (low + high) / 2
    offset = centres[None] - centres[:, None]
    right, down = offset[..., 0], offset[..., 1]
    distance = right**2 + down**2
    # Cells of a grid can lie exactly half a diagonal apart, and rounding must not decide for them.
    near = distance < (size**2).sum() / 4 * (1 - 1e-5)
    # Both directions of a pair take the angle of one vector, so they are always four apart.
    flipped = (down < 0) | ((down == 0) & (right < 0))
    angle = jnp.arctan2(jnp.abs(down), jnp.where(flipped, -right, right))
    sector = (jnp.round(angle / (jnp.pi / 4)).astype(int) + 4 * flipped) % SECTORS

    rules: list[tuple[Array, Array | int]] = [
        (~(mask[None] & mask[:, None]), NO_EDGE),
        (jnp.eye(len(boxes), dtype=bool), SELF),
        (inside, INSIDE),
        (inside.T, COVER),
        (overlap | (distance == 0), OVERLAP),
        (near, sector),
    ]
    return jnp.select([test for test, _ in rules], [label for _, label in rules], NO_EDGE)


def image_labels(images: Images) -> Int[Array, "images receivers senders"]:
    return jax.vmap(spatial_labels)(*map(jnp.asarray, (images.boxes, images.mask, images.size)))
