"""Where arrays live: image slots along a data axis, and stacked models along a model axis."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from dgcn_jax.config.schema import DevicesConfig
from dgcn_jax.runtime import bfloat16
from dgcn_jax.runtime.memory import Gather
from dgcn_jax.runtime.stacking import stacked, unstacked

T = TypeVar("T")


def compute_type(precision: str) -> jnp.dtype:
    if precision == "auto":
        precision = "bfloat16" if bfloat16.on_accelerator() else "float32"
    return jnp.dtype(precision)


def computing_in(dtype: jnp.dtype, function: Callable[..., T]) -> Callable[..., T]:
    """TPUs and recent GPUs round the factors of a float32 product, unless it asks them not to."""

    @functools.wraps(function)
    def in_full(*arguments: Any) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return in_full if dtype == jnp.float32 else function


def compiler_options() -> dict[str, Any]:
    """On a GPU, XLA would otherwise spend minutes trying out kernels for each matrix product."""
    return {"xla_gpu_enable_triton_gemm": False} if jax.default_backend() == "gpu" else {}


def model_groups(models: int, devices: int, on_host: int) -> int:
    """Into how many groups to cut the devices: the most, of those that waste the least padding."""
    options = [
        groups
        for groups in range(2, devices + 1)
        if devices % groups == 0 and groups < 2 * models
        # A host must hold whole groups, or lie within one.
        if max(on_host, devices // groups) % min(on_host, devices // groups) == 0
    ]
    return max(options, key=lambda groups: (-(-models % groups), groups), default=1)


class Mesh:
    """All hosts' devices or, if `local`, this one's.

    With `models`, weights and batches begin with an axis of that many models, which is padded on
    the devices to a multiple of the groups.
    """

    def __init__(
        self, config: DevicesConfig | None = None, models: int = 0, local: bool = False
    ) -> None:
        self.config, self.models = config or DevicesConfig(), models
        devices = jax.local_devices() if local else jax.devices()
        devices = sorted(devices, key=lambda device: (device.process_index, device.id))
        spread = models if self.config.spread_reviewers else 0
        grid = np.reshape(
            devices, (model_groups(spread, len(devices), jax.local_device_count()), -1)
        )
        # Under explicit axes, an embedding lookup of sharded tokens raises.
        self._mesh = jax.sharding.Mesh(grid, ("model", "data"), axis_types=(AxisType.Auto,) * 2)
        self._groups, self._shards = grid.shape
        here = [[d.process_index == jax.process_index() for d in row] for row in grid]
        self._own_groups, self._own_shards = (np.unique(axis) for axis in np.nonzero(here))
        self._stack = ("model",) if models else ()
        self._padded = models + -models % self._groups
        self.replicated = self._sharding()
        self.whole = self._sharding(*self._stack)
        """Each model's weights in full, on every device of its group."""
        self.by_slot = self._sharding(*self._stack, "data")

    def _sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*axes))

    def slots(self, images: int) -> int:
        """The fewest slots that hold `images`, and divide among devices and micro-batches."""
        return images + -images % (self._shards * self.config.micro_batches)

    def own_slots(self, items: Sequence[T], images: int) -> tuple[Sequence[T], int]:
        """This host's part of a batch of up to `images`, and how many slots it is to fill."""
        each = self.slots(images) // self._shards
        start, count = each * self._own_shards[0], each * len(self._own_shards)
        return items[start : start + count], count

    def own_models(self) -> list[int]:
        """The models whose batches this host reads. Padding repeats the last one."""
        by_group = np.arange(self._padded).reshape(self._groups, -1)
        return by_group[self._own_groups].ravel().clip(max=self.models - 1).tolist()

    def split(self, batch: T) -> T:
        """From this host's part of a batch to the whole of it, on the devices."""
        if self.by_slot.is_fully_addressable:
            batch = jax.device_put(batch, self.by_slot)
        else:
            batch = jax.make_array_from_process_local_data(self.by_slot, batch)
        return jax.tree.map(
            lambda x: x.table.take(x.rows) if isinstance(x, Gather) else x,
            batch,
            is_leaf=lambda x: isinstance(x, Gather),
        )

    def on_own_slots(self, function: Callable[..., T], batch: Any, *shared: Any) -> T:
        """With whole weights, each device calls it on its part of the batch, and waits for none.

        XLA's own partitioning would gather all slots for each `top_k`.
        """
        if self._shards == 1 or self.config.shard_weights:
            return function(batch, *shared)
        slots = self.by_slot.spec
        specs = slots, *[self.replicated.spec] * len(shared)
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=specs, out_specs=slots, check_vma=False
        )(batch, *shared)

    def own_part(self, batch: jax.Array) -> np.ndarray:
        """The reverse of `split`, for one model."""
        shards = sorted(batch.addressable_shards, key=lambda shard: shard.index[0].start or 0)
        return np.concatenate([shard.data for shard in shards])

    def shardings(self, weights: Any) -> Any:
        """For weights, or optimiser state. A sharded matrix is cut along its longest even axis."""

        def choose(array: Any) -> NamedSharding:
            shape = array.shape[len(self._stack) :]
            even = [axis for axis, size in enumerate(shape) if size % self._shards == 0]
            if not (self.config.shard_weights and len(shape) > 1 and even):
                return self.whole
            return self._sharding(*self._stack, *[None] * max(even, key=shape.__getitem__), "data")

        return jax.tree.map(choose, weights)

    def place(self, weights: T) -> T:
        """Copies arrays that every host holds to the devices, with like layers stacked."""

        def pad(array: np.ndarray) -> np.ndarray:
            rows = np.arange(self._padded).clip(max=self.models - 1)
            return np.asarray(array)[rows] if self.models else np.array(array)

        padded = stacked(jax.tree.map(pad, weights), len(self._stack))
        return jax.tree.map(_put, padded, self.shardings(padded))

    def adopt(self, array: np.ndarray) -> jax.Array:
        """Places one that never changes. From `aligned_empty`, a CPU uses it where it is."""
        return _put(array, self.shardings(array))

    def replicate(self, arrays: T) -> T:
        """Arrays on devices stay there. If other hosts hold parts, every host must call it."""

        def everywhere(array: Any) -> jax.Array:
            if not isinstance(array, jax.Array):
                return _put(np.asarray(array), self.replicated)
            return jax.device_put(_addressable(array), self.replicated)

        return jax.tree.map(everywhere, arrays)

    def fetch(self, weights: T) -> T:
        """The reverse of `place`, one array at a time. Every host must call it."""
        # A copy, since the step overwrites its state.
        copies = jax.tree.map(lambda array: np.array(_addressable(array)), weights)
        copies = unstacked(copies, len(self._stack))
        return jax.tree.map(lambda x: x[: self.models], copies) if self.models else copies

    def __str__(self) -> str:
        hosts = len({device.process_index for device in self._mesh.devices.flat})
        devices = f"{self._mesh.size} x {jax.local_devices()[0].device_kind}"
        return devices + (f" of {hosts} hosts" if hosts > 1 else "")


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """XLA copies an array that does not begin at a multiple of 64 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _put(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def _addressable(array: Any) -> jax.Array:
    """All of an array, on devices of this host."""
    if array.is_fully_addressable:
        return array
    whole = jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec()))
    return whole.addressable_data(0)
