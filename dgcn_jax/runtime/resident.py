"""A large array that stays on every local device, so that a batch sends only its rows' numbers."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from dgcn_jax.runtime.memory import available_memory
from dgcn_jax.types import Tensor


def room_on_device() -> int:
    """In bytes, on each."""
    stats = jax.local_devices()[0].memory_stats()
    if jax.default_backend() == "cpu":
        return available_memory() // jax.local_device_count()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats and "bytes_limit" in stats else 0


@functools.partial(jax.jit, donate_argnums=0)
def _written(table: jax.Array, part: jax.Array, start: int) -> jax.Array:
    return table.at[start + jnp.arange(len(part))].set(part, mode="drop", unique_indices=True)


@functools.partial(jax.jit, static_argnums=2)
def _taken(table: jax.Array, rows: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return table.at[rows].get(mode="clip").reshape(*rows.shape, *shape)


class Resident:
    def __init__(self, parts: Iterable[np.ndarray], shape: tuple[int, ...], dtype: type) -> None:
        """The `parts` fill it in order, so the host never holds the whole."""
        self._row, start = shape[1:], 0
        flat = shape[0], int(np.prod(self._row))  # A TPU would pad the inner axes.
        self._copies = {d: jnp.zeros(flat, dtype, device=d) for d in jax.local_devices()}
        for part in parts:
            rows = part.reshape(len(part), -1)
            self._copies = {d: _written(x, rows, start) for d, x in self._copies.items()}
            start += len(part)

    def take(self, rows: Any) -> jax.Array:
        """Each device gathers its own, so no thread's call waits for another host's."""
        shards = rows.addressable_shards
        parts = [_taken(self._copies[one.device], one.data, self._row) for one in shards]
        shape = *rows.shape, *self._row
        return jax.make_array_from_single_device_arrays(shape, rows.sharding, parts)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gather:
    """Stands in a batch for rows of a `Resident`, until `Mesh.split` has placed it."""

    rows: Int[Tensor, "... slots"]
    table: Resident = dataclasses.field(metadata={"static": True})
