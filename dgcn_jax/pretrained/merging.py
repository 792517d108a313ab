"""Like patches of a large photo become one token, as in ToMe (Bolya et al., 2023)."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

Patches = Float[np.ndarray, "tokens width"]
WHOLE_LAYERS = 2
"""Merging before them costs most."""
LAST_SHARE = 0.3
"""Of the patches, so many tokens reach the last layer. Each layer before it merges as many."""


def merged(
    x: Patches, sizes: Float[np.ndarray, " tokens"], count: int
) -> tuple[Patches, Float[np.ndarray, " fewer"], Int[np.ndarray, " tokens"]]:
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
    totals = np.bincount(place, sizes).astype(x.dtype)
    shares = sparse.csr_array((sizes / totals[place], (place, np.arange(len(x)))))
    return shares @ x, totals, place


def through_merging(layers: Sequence[Callable[[Patches], Patches]], patches: Patches) -> Patches:
    """Each patch comes out as the token that it ended in."""
    x, sizes, place = patches, np.ones(len(patches), patches.dtype), np.arange(len(patches))
    count = round(len(x) * (1 - LAST_SHARE) / max(len(layers) - WHOLE_LAYERS, 1))
    for number, layer in enumerate(layers):
        if number >= WHOLE_LAYERS:
            x, sizes, moved = merged(x, sizes, min(count, len(x) // 2))
            place = moved[place]
        x = layer(x)
    return x[place]
