"""How much memory the host and the devices have left, and an array that stays on the devices."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jaxtyping import Int

from dgcn_jax.types import Tensor

_CGROUPS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By controller, in cgroup v2 and v1: the limit, the use, and the prefix in `memory.stat`."""
SHARD_VARIABLE = "DGCN_SHARD_WEIGHTS"
WEIGHTS_SHARE = 0.5
"""Of a device's free memory. The vision tower and the search's cache need the rest."""


def available_memory(root: Path = Path("/")) -> int:
    """In bytes. psutil knows of the machine only, and not of a container's or a job's limit."""
    return min([psutil.virtual_memory().available, *_left_in_cgroups(root)])


def _left_in_cgroups(root: Path) -> Iterator[int]:
    own = root / "proc/self/cgroup"
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        limit, use, prefix = _CGROUPS[controller]
        # Any group above ours may set a limit. A container has its own mounted at the top.
        for group in (Path(name), *Path(name).parents):
            folder = root / "sys/fs/cgroup" / controller / group.relative_to("/")
            with contextlib.suppress(OSError, ValueError):  # No such group, or the limit is "max".
                left = int((folder / limit).read_text()) - int((folder / use).read_text())
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = (stat.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive"))
                yield left + sum(map(int, cached))


def room_on_device() -> int:
    """In bytes, on each."""
    stats = jax.local_devices()[0].memory_stats()
    if jax.default_backend() == "cpu":
        return available_memory() // jax.local_device_count()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats and "bytes_limit" in stats else 0


def must_shard(frozen_bytes: int) -> bool:
    """Whether to split a pretrained base among the devices, which then confer at every layer."""
    if not frozen_bytes or jax.local_device_count() == 1:
        return False
    if asked := os.environ.get(SHARD_VARIABLE):
        return asked.lower() not in ("0", "false", "no")
    return frozen_bytes > WEIGHTS_SHARE * room_on_device()


@functools.partial(jax.jit, donate_argnums=0)
def _written(table: jax.Array, part: jax.Array, start: int) -> jax.Array:
    return table.at[start + jnp.arange(len(part))].set(part, mode="drop", unique_indices=True)


@functools.partial(jax.jit, static_argnums=2)
def _taken(table: jax.Array, rows: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return table.at[rows].get(mode="clip").reshape(*rows.shape, *shape)


class Resident:
    """A large array on every local device, so that a batch sends only its rows' numbers."""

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
