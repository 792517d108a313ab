"""Layers of one shape under `scan`, so that an accelerator compiles one of them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp

from dgcn_jax.models.dropout import by_round
from dgcn_jax.runtime.stacking import MOST_UNROLLED
from dgcn_jax.types import Dropout

Layer = TypeVar("Layer")
Carry = TypeVar("Carry")


def unrolls() -> bool:
    """A CPU spends an eighth of a step on copying in and out of the loop."""
    return jax.default_backend() == "cpu"


def through(
    layers: Sequence[Layer],
    apply: Callable[[Layer, Carry, Dropout], Carry],
    x: Carry,
    drop: Dropout,
) -> Carry:
    drop_in = by_round(drop)
    if len(layers) <= MOST_UNROLLED or drop_in is None:
        for layer in layers:
            x = apply(layer, x, drop)
        return x
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *layers)
    rounds = stacked, jnp.arange(len(layers), dtype=jnp.uint32)

    def one_round(x: Carry, own: tuple[Layer, jax.Array]) -> tuple[Carry, None]:
        return apply(own[0], x, drop_in(own[1])), None

    return jax.lax.scan(one_round, x, rounds, unroll=unrolls())[0]
