"""Between a grid's cells and a detector's boxes. A cell counts by the area that a box covers."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from dgcn_jax.types import Images


def _overlaps(images: Images) -> Float[Array, "images objects cells"]:
    objects, cells = jnp.asarray(images.objects)[:, :, None], jnp.asarray(images.boxes)[:, None]
    low = jnp.maximum(objects[..., :2], cells[..., :2])
    high = jnp.minimum(objects[..., 2:], cells[..., 2:])
    return jnp.maximum(high - low, 0).prod(axis=-1)


def _weighted_means(weights: Float[Array, "images means items"], items: Array) -> Array:
    """A row without weights takes all items alike, as for a box outside a ResNet's crop."""
    weights = jnp.where(weights.any(axis=-1, keepdims=True), weights, 1)
    return weights / weights.sum(axis=-1, keepdims=True) @ items


def pooled_under_objects(images: Images) -> Images:
    """With the objects for regions, if it has any."""
    if images.objects is None:
        return images
    boxes = jnp.asarray(images.objects)
    features = _weighted_means(_overlaps(images), jnp.asarray(images.features, jnp.float32))
    return images._replace(features=features, boxes=boxes, mask=boxes.any(axis=-1), objects=None)


def spread_over_cells(
    images: Images, values: Float[Array, "images objects width"]
) -> Float[Array, "images cells width"]:
    """Each cell's mean of the objects that cover it."""
    return _weighted_means(_overlaps(images).swapaxes(1, 2), values)
