"""Photos to regions: decoded in the background, batched by shape, spread over the devices."""

import dataclasses
import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import FULL_SIZE, as_shown, open_photo
from dgcn_jax.pretrained.networks import Found, load_network
from dgcn_jax.pretrained.views import View
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.values import ExtractorSpec, Regions

_CPU_BATCH, _ACCELERATOR_BATCH = (8, 500_000), (64, 2**23)
"""The most photos and pixels that one device takes at a time. A larger photo goes alone."""
_CORES = min(32, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)

Photos = Iterable[tuple[str, Path | Image.Image]]
OnDecoded = Callable[[str, Image.Image], None]


@dataclasses.dataclass
class _Job:
    key: str
    state: View | Callable[[], Regions] | DgcnError
    """Waiting for its batch, then under way."""


class Extractor:
    """A pretrained network, loaded once and used for any number of photos."""

    def __init__(self, spec: ExtractorSpec) -> None:
        self.spec = spec
        network, self._view, self._class_names, compiles = load_network(spec)
        mesh = Mesh(np.array(jax.local_devices()), ("photos",))
        self._devices = mesh.size
        self._batch = _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        self._window = 2 * self._batch[0] * self._devices
        """Photos that may be decoded ahead, and that may wait or be under way."""
        self._compiles = compiles
        if not compiles:  # Outside JAX, each photo goes alone, on a core of its own.
            self._batch, self._window = (1, 0), max(self._window, 2 * _CORES)
        self._by_photo = NamedSharding(mesh, PartitionSpec("photos"))
        graph, weights = nnx.split(network)
        self._weights = jax.device_put(weights, NamedSharding(mesh, PartitionSpec()))

        def forward(weights: nnx.State, pixels: jax.Array, extents: jax.Array) -> Found:
            # Accelerators round products by default, and a photo must give the same features where
            # a model is used as where it was trained.
            with jax.default_matmul_precision("highest"):
                return nnx.merge(graph, weights)(pixels, extents)

        self._forward = jax.jit(forward, out_shardings=self._by_photo) if compiles else forward

    def extract(
        self, photos: Photos, on_decoded: OnDecoded = lambda *_: None
    ) -> Iterator[tuple[str, Regions | DgcnError]]:
        """Each key with its regions, or with the reason why there are none, in the order given.

        A batch is handed over once the next is under way, so the device works meanwhile.
        `on_decoded` is shown each key and photo, on the thread that decoded it.
        """
        workers = ThreadPoolExecutor(_CORES, "extract")
        try:
            yield from self._extracted(self._decoded(photos, on_decoded), workers)
        finally:
            workers.shutdown(cancel_futures=True)

    def _extracted(
        self, jobs: Iterable[_Job], workers: ThreadPoolExecutor
    ) -> Iterator[tuple[str, Regions | DgcnError]]:
        queue: deque[_Job] = deque()
        waiting: dict[tuple[int, ...], list[_Job]] = {}

        def finished(keep: int) -> Iterator[tuple[str, Regions | DgcnError]]:
            while len(queue) > keep:
                state = queue[0].state
                if isinstance(state, View):
                    self._run(waiting.pop(state.pixels.shape), workers)
                else:
                    yield queue.popleft().key, state if isinstance(state, DgcnError) else state()

        for job in jobs:
            queue.append(job)
            if isinstance(job.state, View):
                shape = job.state.pixels.shape
                waiting.setdefault(shape, []).append(job)
                if len(waiting[shape]) == self._full_batch(shape):
                    self._run(waiting.pop(shape), workers)
            yield from finished(keep=self._window - 1)
        yield from finished(keep=0)

    def warm_up(self) -> None:
        """Compiles a full batch and a single photo, which are all that a square view needs."""
        photo = Image.new("RGB", (640, 480))
        count = self._full_batch(self._view(photo).pixels.shape) + 1
        list(self.extract([("", photo)] * count))

    def _decoded(self, photos: Photos, on_decoded: OnDecoded) -> Iterator[_Job]:
        ahead: deque[Future[_Job]] = deque()
        pool = ThreadPoolExecutor(_CORES, "decode")
        try:
            for key, photo in photos:
                ahead.append(pool.submit(self._decode, key, photo, on_decoded))
                if isinstance(photo, Image.Image):
                    ahead[-1].result()  # Its owner may close or change it once we ask for the next.
                if len(ahead) > self._window:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _decode(self, key: str, photo: Path | Image.Image, on_decoded: OnDecoded) -> _Job:
        try:
            if isinstance(photo, Image.Image):
                shown = as_shown(photo, key)
            else:
                shown = open_photo(photo, self.spec.input_size)
        except DgcnError as error:
            return _Job(key, type(error)(*error.args))  # Its traceback would keep the pixels alive.
        on_decoded(key, shown)
        return _Job(key, self._view(shown).scaled_to(shown.info[FULL_SIZE]))

    def _full_batch(self, shape: tuple[int, ...]) -> int:
        photos, pixels = self._batch
        return self._devices * max(1, min(photos, pixels // (shape[0] * shape[1])))

    def _run(self, jobs: list[_Job], workers: ThreadPoolExecutor) -> None:
        """Starts on views of one shape: as a full batch, or else one to a device."""
        views = [job.state for job in jobs if isinstance(job.state, View)]
        size = (
            len(views) if len(views) == self._full_batch(views[0].pixels.shape) else self._devices
        )
        for part, batch in zip(chunks(jobs, size), chunks(views, size), strict=True):
            batch += batch[-1:] * (size - len(batch))
            inputs = np.stack([v.pixels for v in batch]), np.array([v.extent for v in batch])
            fetch = self._start(workers, self._weights, *jax.device_put(inputs, self._by_photo))
            for row, job in enumerate(part):
                job.state = functools.partial(self._regions, fetch, row, batch[row])

    def _start(self, workers: ThreadPoolExecutor, *inputs: Any) -> Callable[[], Found]:
        """Returns at once, with a way to wait for the result."""
        if not self._compiles:
            return workers.submit(lambda: jax.device_get(self._forward(*inputs))).result
        return functools.cache(functools.partial(jax.device_get, self._forward(*inputs)))

    def _regions(self, fetch: Callable[[], Found], row: int, view: View) -> Regions:
        found = fetch()
        corner, far_corner = np.reshape(view.area, (2, 2))
        boxes = corner + found.boxes[row].reshape(-1, 2, 2) * (far_corner - corner)
        classes = () if found.classes is None else found.classes[row]
        return Regions(
            features=np.array(found.features[row]),
            boxes=np.asarray(boxes, np.float32).reshape(-1, 4),
            size=view.size,
            labels=tuple(self._class_names[index] for index in classes),
            embedding=None if found.embeddings is None else np.array(found.embeddings[row]),
        )
