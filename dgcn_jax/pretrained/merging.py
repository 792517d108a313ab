"""Like patches of a large photo become one token, as in ToMe (Bolya et al., 2023)."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

Tokens = Float[np.ndarray, "tokens width"]
WHOLE_LAYERS = 2
"""Merging before them costs most."""
LAST_SHARE = 0.3
"""Of the patches, so many tokens reach the last layer. Each layer before it merges as many."""


def merged(
    x: Tokens, sizes: Float[np.ndarray, " tokens"], count: int
) -> tuple[Tokens, Float[np.ndarray, " fewer"], Int[np.ndarray, " tokens"]]:
    """`count` even tokens join an odd one, where that adds least to the squared error (Ward).

    Gives the means, how many patches each has, and the place of every old token among them.
    """
    even, odd = x[::2], x[1::2]
    squares = np.einsum("tw,tw->t", x, x)
    products = np.asarray(jnp.inner(even, odd))  # NumPy's threads would spin on the other cores.
    errors = squares[::2, None] + squares[1::2] - 2 * products
    errors /= 1 / sizes[::2, None] + 1 / sizes[1::2]
    joining, staying = np.split(np.argsort(errors.min(axis=1), kind="stable"), [count])
    place = np.arange(len(x)) // 2
    place[2 * joining] = errors[joining].argmin(axis=1)
    place[2 * staying] = len(odd) + np.arange(len(staying))
    totals, weighted = np.bincount(place, sizes).astype(x.dtype), x * sizes[:, None]
    sums = np.concatenate([weighted[1::2], weighted[2 * staying]])
    np.add.at(sums, place[2 * joining], weighted[2 * joining])
    return sums / totals[:, None], totals, place


def through_merging(layers: Sequence[Callable[[Tokens], Tokens]], patches: Tokens) -> Tokens:
    """Each patch comes out as the token that it ended in."""
    x, sizes, place = patches, np.ones(len(patches), patches.dtype), np.arange(len(patches))
    count = round(len(x) * (1 - LAST_SHARE) / max(len(layers) - WHOLE_LAYERS, 1))
    for number, layer in enumerate(layers):
        if number >= WHOLE_LAYERS:
            x, sizes, moved = merged(x, sizes, min(count, len(x) // 2))
            place = moved[place]
        x = layer(x)
    return x[place]
