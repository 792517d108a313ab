"""Streams photos through a Ray Data actor pool, and gives the results in order.

The driver fills a queue, which is the data set's one source. Each row is a part: a pickled list of
photos going in, and of results coming out. Only a few parts for each worker are under way.
"""

import collections
import contextlib
import importlib
import itertools
import logging
import os
import pickle
import socket
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dgcn_jax.cluster.folders import SentFolder
from dgcn_jax.cluster.nodes import WORKER_BYTES, Plan, check_package, live_nodes, plan_for
from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.runtime.process import CORES_VARIABLE, keep_compilations

log = logging.getLogger(__name__)

Key = TypeVar("Key")
Item = tuple[Any, ...]
"""A photo, and anything that goes with it."""
Work = Callable[[list[Item]], Iterable[Any]]
"""It gives a result for each item, in order."""

PARTS_PER_WORKER = 4
GPU_PART = 256
"""Photos. A device waits at the start and the end of each part."""
MOST_LOSSES = 3
"""Of a worker, with no part finished in between."""


class _Part(NamedTuple):
    keys: Sequence[Any]
    items: list[Item]


def spread(
    load: Callable[[], Work],
    items: Iterable[tuple[Key, Item]],
    batch: int,
    folders: Iterable[SentFolder | None] = (),
) -> Iterator[tuple[Key, Any]]:
    """Each worker calls `load` once, when it has the `folders`. A part is whole batches.

    If a worker is lost, a new pool takes the unfinished parts. Ray's own restart would wait for
    ever for the room of a node that is gone.
    """
    import ray

    plan, losses, sent = plan_for(live_nodes()), 0, list(filter(None, folders))
    size = GPU_PART + -GPU_PART % batch if plan.gpus else batch
    parts = map(_part, chunks(((key, _absolute(*item)) for key, item in items), size))
    waiting = collections.deque(itertools.islice(parts, PARTS_PER_WORKER * plan.workers))
    while waiting:
        try:
            with _pool(load, plan, len(waiting), sent) as (put, answers):
                for part in waiting:
                    put(part)
                while waiting:
                    results = _checked(waiting[0], next(answers))
                    yield from zip(waiting.popleft().keys, results, strict=True)
                    losses = 0
                    if following := next(parts, None):
                        waiting.append(following)
                        put(following)
        except ray.exceptions.RayError as error:
            if (losses := losses + 1) == MOST_LOSSES:
                raise DgcnError(
                    f"The Ray workers keep dying ({type(error).__name__}), perhaps for lack of "
                    "memory. See Ray's logs on the nodes, and run the same command to go on."
                ) from None
            log.warning("Lost a Ray worker. Its photos go to new workers.")
            plan = plan_for(live_nodes())


def _absolute(photo: Any, *others: Any) -> Item:
    return photo.absolute() if isinstance(photo, Path) else photo, *others


def _part(pairs: list[tuple[Any, Item]]) -> _Part:
    return _Part([key for key, _ in pairs], [item for _, item in pairs])


def _size(photo: Any) -> int | None:
    """Of its file, if this process can read one."""
    with contextlib.suppress(OSError, ValueError):
        if isinstance(photo, Path) and os.access(photo, os.R_OK):
            return photo.stat().st_size
    return None


class _Answer(NamedTuple):
    host: str
    sizes: list[int | None]
    """Of the photos, as the worker sees them."""
    results: list[Any]
    failure: str = ""


def _checked(part: _Part, answer: _Answer) -> list[Any]:
    for (photo, *_), size in zip(part.items, answer.sizes, strict=True):
        if _size(photo) not in (None, size):
            sees = "cannot read" if size is None else "has another file at"
            raise DgcnError(
                f"The Ray worker on {answer.host} {sees} {photo}. Every node needs the photos at "
                "the same path, as on a shared file system."
            )
    if answer.failure:
        raise DgcnError(f"The Ray worker on {answer.host} failed: {answer.failure}")
    return answer.results


@contextlib.contextmanager
def _pool(
    load: Callable[[], Work], plan: Plan, parts: int, folders: Sequence[SentFolder]
) -> Iterator[tuple[Callable[[_Part], None], Iterator[_Answer]]]:
    """A way to put in a part, and the answers."""
    from ray.util.queue import Queue

    check_package(plan.nodes)
    for folder in folders:
        folder.send(plan.nodes)
    workers = min(plan.workers, parts)
    each = "a GPU" if plan.gpus else f"{plan.cpus} CPU{'s' * (plan.cpus > 1)}"
    log.info(f"Starting {workers} Ray worker{'s' * (workers > 1)}, with {each} each.")
    selector = {"ray.io/node-id": f"in({','.join(node.id for node in plan.nodes)})"}
    queue = Queue(actor_options={"num_cpus": 0, "label_selector": selector})
    dataset = _dataset(queue, load, plan._replace(workers=workers), selector)
    rows = iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
    try:
        yield lambda part: queue.put(pickle.dumps(part.items)), map(_unpacked, rows)
    finally:
        queue.shutdown(force=True)
        rows.close()


def _dataset(queue: Any, load: Callable[[], Work], plan: Plan, selector: dict[str, str]) -> Any:
    import ray.data

    dataset = ray.data.from_items([0])
    context = dataset.context
    context.target_max_block_size = 1  # So that each part goes on at once,
    context._max_num_blocks_in_streaming_gen_buffer = None  # and not just twenty in a second.
    context.execution_options.preserve_order = True
    context.execution_no_progress_timeout_s = -1
    context.enable_progress_bars = False
    both: dict[str, Any] = {"batch_format": "pyarrow", "label_selector": selector}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        parts = dataset.map_batches(_queued, fn_args=[queue], num_cpus=0, max_retries=0, **both)
        return parts.map_batches(
            _Worker,
            fn_constructor_args=[ray.cloudpickle.dumps(load), plan.cpus, plan.gpus],
            compute=ray.data.ActorPoolStrategy(size=plan.workers),
            num_cpus=plan.cpus,
            num_gpus=plan.gpus,
            memory=WORKER_BYTES,
            max_restarts=0,
            **both,
        )


def _packed(pickled: bytes) -> Any:
    import pyarrow

    return pyarrow.table({"part": [pickled]})


def _unpacked(row: Any) -> Any:
    (pickled,) = row["part"].to_pylist()
    return pickle.loads(pickled)


def _queued(_: object, queue: Any) -> Iterator[Any]:
    while True:
        yield _packed(queue.get())


class _Worker:
    """It loads in its first call, so that a failure to load is an answer, and no death."""

    def __init__(self, load: bytes, cpus: int, gpus: int) -> None:
        os.environ[CORES_VARIABLE] = str(cpus)  # Before `load` imports JAX.
        keep_compilations()
        self._load, self._gpus = load, gpus
        self._work: Work | None = None

    def _loaded(self) -> Work:
        if self._gpus and importlib.import_module("jax").default_backend() != "gpu":
            raise DgcnError(
                "JAX finds no GPU there. Install dgcn_jax[cuda], or start Ray with --num-gpus=0."
            )
        self._work = self._work or pickle.loads(self._load)()
        return self._work

    def __call__(self, row: Any) -> Any:
        items = _unpacked(row)
        answer = _Answer(socket.gethostname(), [_size(photo) for photo, *_ in items], [])
        try:
            answer.results.extend(self._loaded()(items))
        except Exception as error:
            kind = "" if isinstance(error, DgcnError) else f"{type(error).__name__}: "
            answer = answer._replace(failure=f"{kind}{error!s:.1000}")
        return _packed(pickle.dumps(answer))
