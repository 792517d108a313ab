"""The hosts of a run, and the few things that they tell each other outside a compiled step.

Every host runs the same code, and so makes these calls in the same order, on its main thread.
Only the first host, the leader, reads and writes the work directory.
"""

import base64
import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from dgcn_jax.config.schema import Config, flat
from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime.process import compile_cache_folder

log = logging.getLogger(__name__)

T = TypeVar("T")

SILENCE_SECONDS = 60
"""A host that has not been heard from for this long counts as lost, and the others exit."""
_ACCELERATOR_FILES = ("nvidia[0-9]*", "accel[0-9]*", "vfio/[0-9]*")


def connect(coordinator: str | None, hosts: int | None, index: int | None) -> None:
    """Joins JAX's distributed runtime. With no coordinator, JAX looks for Cloud TPU or Slurm."""
    # JAX's own handler would swallow SIGTERM outside training, where there is nothing to save.
    jax.config.update("jax_enable_preemption_service", False)
    how: dict[str, Any] = (
        {"cluster_detection_method": "deactivate"} if coordinator else _under_slurm()
    )
    try:
        jax.distributed.initialize(
            coordinator, hosts, index, heartbeat_timeout_seconds=SILENCE_SECONDS, **how
        )
    except ValueError as error:
        raise DgcnError(
            f"Found no other hosts ({error}) Give `coordinator`, `hosts` and `host_index`."
        ) from None
    _compile_together()
    collect([])  # The devices meet now, before a long download could time their meeting out.


def _under_slurm() -> dict[str, Any]:
    """JAX gives each of Slurm's tasks one GPU. A task that has its host to itself takes all."""
    nodes = os.environ.get("SLURM_STEP_NUM_NODES")
    if not nodes or "OMPI_COMM_WORLD_SIZE" in os.environ:  # mpirun numbers its own processes.
        return {}
    alone = os.environ.get("SLURM_NTASKS") == nodes and "JAX_LOCAL_DEVICE_IDS" not in os.environ
    return {"cluster_detection_method": "slurm", "local_device_ids": [] if alone else None}


def _compile_together() -> None:
    """GPU hosts share out the tuning of kernels, and would wait for one that skips compiling.

    Only the leader writes JAX's cache, so it alone would find a step there. A folder that the user
    named may be shared, and stays.
    """
    is_local = jax.config.values["jax_compilation_cache_dir"] == compile_cache_folder()
    if is_local and count() > 1 and jax.default_backend() == "gpu":
        jax.config.update("jax_compilation_cache_dir", None)


def warn_of_unused_accelerator(devices: Path = Path("/dev")) -> None:
    present = any(any(devices.glob(pattern)) for pattern in _ACCELERATOR_FILES)
    if present and jax.default_backend() == "cpu" and os.environ.get("JAX_PLATFORMS") != "cpu":
        log.warning(
            "This machine seems to have a GPU or TPU, but JAX has fallen back to the CPU. "
            "Install dgcn_jax[cuda] or dgcn_jax[tpu], or set JAX_PLATFORMS=cpu if you mean it."
        )


def count() -> int:
    return jax.process_count()


def is_leader() -> bool:
    return jax.process_index() == 0


def share(items: np.ndarray) -> np.ndarray:
    """This host's part of some work. `collect` puts the results back in order."""
    return np.array_split(items, count())[jax.process_index()]


def collect(items: Sequence[Any]) -> list[Any]:
    """Every host's items, which are JSON values, end to end."""
    if count() == 1:
        return list(items)
    text = json.dumps(items).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    # Few lengths mean few compilations.
    padded = np.frombuffer(text.ljust(1 << max(longest.bit_length(), 10)), np.uint8)
    rows = multihost_utils.process_allgather(padded)
    return [item for row in rows for item in json.loads(row.tobytes())]


def collect_bytes(entries: Mapping[str, bytes]) -> dict[str, bytes]:
    """Every host's entries."""
    if count() == 1:
        return dict(entries)
    own = [(key, base64.b64encode(content).decode()) for key, content in entries.items()]
    return {key: base64.b64decode(text) for key, text in collect(own)}


def highest(numbers: Sequence[int]) -> Callable[[], list[int]]:
    """Begins to find the highest of each number among the hosts. Only reading the result waits."""
    if count() == 1:
        return lambda: list(numbers)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), "all", axis_types=(AxisType.Auto,))
    own = np.tile(np.array(numbers, np.int32), (jax.local_device_count(), 1))
    every = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("all")), own)
    result = jax.jit(_highest, out_shardings=NamedSharding(mesh, PartitionSpec()))(every)
    return lambda: np.asarray(result.addressable_data(0)).tolist()


def _highest(rows: jax.Array) -> jax.Array:
    return rows.max(axis=0)


def joined(part: np.ndarray) -> np.ndarray:
    """Of every host's array of 32-bit numbers, in which others' entries are NaN: the whole."""
    return part if count() == 1 else np.fmax.reduce(multihost_utils.process_allgather(part))


def on_leader(task: Callable[[], T]) -> T:
    """Runs `task` on the leader, while the others wait. All get its JSON value, or its error."""
    if count() == 1:
        return task()
    outcome: dict[str, Any] = {}
    if is_leader():
        try:
            outcome["value"] = task()
        except (DgcnError, OSError) as error:
            outcome["error"] = str(error)
    outcome = collect([outcome])[0]
    if "error" in outcome:
        raise DgcnError(outcome["error"])
    return outcome["value"]


def refuse_disagreement(config: Config, fingerprint: str, start: str | None) -> None:
    """Hosts that ran different steps would hang or, worse, train on."""
    ours = {f"config.{name}": value for name, value in flat(config).items()}
    # Paths may differ, if what they hold does not.
    del ours["config.data.dir"], ours["config.init_from"]
    ours |= {"their data": fingerprint, "the model that they start from": start}
    for host, theirs in enumerate(every := collect([ours])):
        for name in (name for name in ours if theirs[name] != every[0][name]):
            raise DgcnError(f"Hosts 0 and {host} differ in {name}. Give all of them the same.")


def from_leader(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The leader's arrays, of 32-bit numbers. The other hosts give any of the same shapes."""
    if count() == 1:
        return arrays
    # One at a time, since each passes through every device whole. As integers, so that the sum
    # which carries them changes no bit.
    send = multihost_utils.broadcast_one_to_all
    return {name: np.asarray(send(x.view(np.int32))).view(x.dtype) for name, x in arrays.items()}
