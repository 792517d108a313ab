"""How many workers a cluster's nodes can hold, and a call on each of those nodes."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from dgcn_jax.errors import DgcnError

T = TypeVar("T")

WORKER_BYTES = 4 * 10**9


class Node(NamedTuple):
    id: str
    host: str
    cpus: int
    gpus: int
    memory: float


class Plan(NamedTuple):
    nodes: Sequence[Node]
    """Those that have room for a worker."""
    workers: int
    cpus: int
    gpus: int
    """These two are for each worker."""


def live_nodes() -> list[Node]:
    import ray

    def node(one: dict[str, Any]) -> Node:
        cpus, gpus, memory = (one["Resources"].get(name, 0) for name in ("CPU", "GPU", "memory"))
        return Node(one["NodeID"], one["NodeManagerHostname"], int(cpus), int(gpus), memory)

    return [node(one) for one in ray.nodes() if one["Alive"]]


def plan_for(nodes: Sequence[Node]) -> Plan:
    """A worker for each GPU. With none, the most workers of those that use the most cores."""
    gpus = int(any(node.gpus for node in nodes))

    def plan(cpus: int) -> Plan:
        room = {x: min(x.cpus // cpus, int(x.memory // WORKER_BYTES)) for x in nodes}
        room = {x: min(count, x.gpus) if gpus else count for x, count in room.items()}
        return Plan([node for node in nodes if room[node]], sum(room.values()), cpus, gpus)

    plans = map(plan, range(1, max([1, *(node.cpus for node in nodes)]) + 1))
    best = max(plans, key=lambda x: (x.workers, x.cpus) if gpus else (x.workers * x.cpus, -x.cpus))
    if not best.workers:
        raise DgcnError(
            f"No {'GPU ' * gpus}node of the Ray cluster has a CPU and {WORKER_BYTES / 1e9:g} GB of "
            "memory for a worker. See `ray status`, and add a node."
        )
    return best


def on_each(nodes: Sequence[Node], function: Callable[..., T], *arguments: Any) -> list[T]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    remote = ray.remote(num_cpus=0, max_retries=0)(function)
    places = (NodeAffinitySchedulingStrategy(node.id, soft=False) for node in nodes)
    calls = [remote.options(scheduling_strategy=place).remote(*arguments) for place in places]

    def result(node: Node, call: Any) -> T:
        try:
            return ray.get(call)
        except ray.exceptions.RayTaskError as error:
            cause = str(error).strip().splitlines()[-1]
            fix = " Install dgcn_jax[ray] where it runs Ray." * ("No module named" in cause)
            raise DgcnError(f"The Ray node {node.host} failed: {cause.rstrip('.')}.{fix}") from None

    return list(map(result, nodes, calls))


def _version() -> str:
    return str(importlib.import_module("dgcn_jax").__version__)


def check_package(nodes: Sequence[Node]) -> None:
    for node, version in zip(nodes, on_each(nodes, _version), strict=True):
        if version != _version():
            raise DgcnError(
                f"The Ray node {node.host} has dgcn_jax {version}, and this machine has "
                f"{_version()}. Install the same on both."
            )
