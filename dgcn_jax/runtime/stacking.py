"""Weights as training holds them on the devices: a deep model's like layers in one array each.

The optimiser is then compiled once for all of them. Files keep an array for each layer.
"""

import collections
import re
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from dgcn_jax.types import Params

T = TypeVar("T")

MOST_UNROLLED = 2
"""So few layers compile about as fast as a loop, and run faster."""
_LAYER, _ALL = re.compile(r"\.layers\.\d+\."), ".layers.*."


def _in_each(change: Callable[[Params], Params], tree: T) -> T:
    def is_weights(node: Any) -> bool:
        return isinstance(node, dict)

    return jax.tree.map(lambda x: change(x) if is_weights(x) else x, tree, is_leaf=is_weights)


def stacked(tree: T, axis: int) -> T:
    """Of any weights or moments in `tree`, which is on the host."""

    def stack(params: Params) -> Params:
        params = dict(params)
        for every, depth in collections.Counter(_LAYER.sub(_ALL, n, 1) for n in params).items():
            names = [every.replace(_ALL, f".layers.{n}.") for n in range(depth)]
            shapes = {np.shape(params[name]) if name in params else name for name in names}
            if depth > MOST_UNROLLED and len(shapes) == 1:
                params[every] = np.stack([params.pop(name) for name in names], axis)
        return params

    return _in_each(stack, tree)


def unstacked(tree: T, axis: int = 0) -> T:
    def unstack(params: Params) -> Params:
        params = dict(params)
        for every in [name for name in params if _ALL in name]:
            array = params.pop(every)
            layers = (
                np.moveaxis(array, axis, 0)
                if isinstance(array, np.ndarray)
                else jnp.unstack(array, axis=axis)
            )
            params |= {every.replace(_ALL, f".layers.{n}."): x for n, x in enumerate(layers)}
        return params

    return _in_each(unstack, tree)
