"""Photos to features: decoded in the background, batched by shape, spread over the devices."""

import contextlib
import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import FULL_SIZE, as_shown, open_photo, reduced
from dgcn_jax.pretrained.families import family_of
from dgcn_jax.pretrained.networks import Loaded, RegionBatch, load_network
from dgcn_jax.pretrained.views import View
from dgcn_jax.pretrained.weights import checkpoint_of
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.runtime.mesh import compiler_options
from dgcn_jax.runtime.process import cores
from dgcn_jax.types import Tensor
from dgcn_jax.values import PRETRAINED, WHOLE_PHOTO, ExtractorSpec, Objects, Regions

_CPU_BATCH, _ACCELERATOR_BATCH = (8, 500_000), (64, 2**23)
"""The most photos and pixels that one device takes at a time. A larger photo goes alone."""
_CORES = min(32, cores())
LEAST_CONFIDENCE = 0.7
"""Of an object. Below it are guesses and duplicates. Stored models rely on this value."""

Photos = Iterable[tuple[str, Path | Image.Image]]
OnDecoded = Callable[[str, Image.Image], None]


@dataclasses.dataclass
class _Job:
    state: View | Callable[[], Regions] | DgcnError
    """Waiting for its batch, then under way."""


class BatchedNetwork:
    """One network on this host's devices. It gives views of one shape to it together."""

    def __init__(self, loaded: Loaded) -> None:
        network, self.view, self._class_names, self._compiles = loaded
        mesh = Mesh(np.array(jax.local_devices()), ("photos",))
        self._devices = mesh.size
        self._batch = _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        self.window = 2 * self._batch[0] * self._devices
        """Photos that may wait or be under way."""
        if not self._compiles:  # Outside JAX, each photo goes alone, on a core of its own.
            self._batch, self.window = (1, 0), max(self.window, 2 * _CORES)
        self._by_photo = NamedSharding(mesh, PartitionSpec("photos"))
        graph, weights = nnx.split(network)
        self._weights = jax.device_put(weights, NamedSharding(mesh, PartitionSpec()))

        def forward(weights: nnx.State, pixels: jax.Array, extents: jax.Array) -> RegionBatch:
            # Accelerators round products by default, and a photo must give the same features where
            # a model is used as where it was trained.
            with jax.default_matmul_precision("highest"):
                return nnx.merge(graph, weights)(pixels, extents)

        self._forward: Callable[..., RegionBatch] = forward
        if self._compiles:
            self._forward = jax.jit(
                forward, out_shardings=self._by_photo, compiler_options=compiler_options()
            )

    def __call__(
        self, views: Iterable[View | DgcnError], workers: ThreadPoolExecutor
    ) -> Iterator[Regions | DgcnError]:
        """In order. A batch is handed over once the next is under way, so the device works on."""
        queue: deque[_Job] = deque()
        waiting: dict[tuple[int, ...], list[_Job]] = {}

        def finished(keep: int) -> Iterator[Regions | DgcnError]:
            while len(queue) > keep:
                state = queue[0].state
                if isinstance(state, View):
                    self._run(waiting.pop(state.pixels.shape), workers)
                else:
                    queue.popleft()
                    yield state if isinstance(state, DgcnError) else state()

        for view in views:
            queue.append(job := _Job(view))
            if isinstance(view, View):
                shape = view.pixels.shape
                waiting.setdefault(shape, []).append(job)
                if len(waiting[shape]) == self.full_batch(shape):
                    self._run(waiting.pop(shape), workers)
            yield from finished(keep=self.window - 1)
        yield from finished(keep=0)

    def full_batch(self, shape: tuple[int, ...]) -> int:
        photos, pixels = self._batch
        return self._devices * max(1, min(photos, pixels // (shape[0] * shape[1])))

    def _run(self, jobs: list[_Job], workers: ThreadPoolExecutor) -> None:
        """Starts on views of one shape: as a full batch, or else one to a device."""
        views = [job.state for job in jobs if isinstance(job.state, View)]
        size = len(views) if len(views) == self.full_batch(views[0].pixels.shape) else self._devices
        for part, batch in zip(chunks(jobs, size), chunks(views, size), strict=True):
            batch += batch[-1:] * (size - len(batch))
            inputs = np.stack([v.pixels for v in batch]), np.array([v.extent for v in batch])
            fetch = self._start(workers, self._weights, *jax.device_put(inputs, self._by_photo))
            for row, job in enumerate(part):
                job.state = functools.partial(self._regions, fetch, row, batch[row])

    def _start(self, workers: ThreadPoolExecutor, *inputs: Any) -> Callable[[], RegionBatch]:
        """Returns at once, with a way to wait for the result."""
        if not self._compiles:
            return workers.submit(lambda: jax.device_get(self._forward(*inputs))).result
        return functools.cache(functools.partial(jax.device_get, self._forward(*inputs)))

    def _regions(self, fetch: Callable[[], RegionBatch], row: int, view: View) -> Regions:
        found = fetch()
        corner, far_corner = np.reshape(view.area, (2, 2))
        boxes = corner + found.boxes[row].reshape(-1, 2, 2) * (far_corner - corner)
        classes = () if found.classes is None else found.classes[row]
        regions = Regions(
            features=np.array(found.features[row]),
            boxes=np.asarray(boxes, np.float32).reshape(-1, 4),
            size=view.size,
            labels=tuple(self._class_names[index] for index in classes),
            embedding=None if found.embeddings is None else np.array(found.embeddings[row]),
        )
        if found.confidences is None:
            return regions
        return dataclasses.replace(regions, objects=_objects(regions, found.confidences[row]))


def _objects(regions: Regions, confidences: Tensor) -> Objects:
    """The whole photo stands for the scene, of which the detector knows no class."""
    assert regions.boxes is not None and regions.size is not None
    count = int((confidences > LEAST_CONFIDENCE).sum())
    boxes = np.array([(0, 0, *regions.size), *regions.boxes[:count]], np.float32)
    return Objects(boxes, (WHOLE_PHOTO, *regions.labels[:count]))


def _load(spec: ExtractorSpec) -> Loaded:
    if spec.name != PRETRAINED:
        return load_network(spec)
    checkpoint = checkpoint_of(spec)
    with checkpoint.reading_settings():
        return family_of(checkpoint).vision_tower(spec.form == "int8")


class _Decoded(NamedTuple):
    key: str
    views: Mapping[ExtractorSpec, View | DgcnError]
    photo: Image.Image | None = None


def _views(photos: Iterable[_Decoded], spec: ExtractorSpec) -> Iterator[View | DgcnError]:
    return (photo.views[spec] for photo in photos)


class Extractor:
    """The one way from photos to features. Each photo is decoded once, for all the networks."""

    def __init__(self, features: ExtractorSpec | Mapping[str, ExtractorSpec]) -> None:
        """`features` has the extractor of each name. One alone gives all that it has."""
        if isinstance(features, ExtractorSpec):
            features = dict.fromkeys(features.gives, features)
        self.features = features
        specs = dict.fromkeys(features.values())
        self._networks = {spec: BatchedNetwork(_load(spec)) for spec in specs}

    def extract(
        self, photos: Photos, on_decoded: OnDecoded = lambda *_: None
    ) -> Iterator[tuple[str, Regions | DgcnError]]:
        """Each key with its features, or with the reason why there are none, in the order given.

        `on_decoded` is shown each key and photo, on the thread that decoded it. It may refuse it.
        """
        with contextlib.ExitStack() as stack:
            decoders, workers = (ThreadPoolExecutor(_CORES, x) for x in ("decode", "extract"))
            for pool in (decoders, workers):
                stack.callback(pool.shutdown, cancel_futures=True)
            decoded = self._decoded(photos, on_decoded, decoders)
            decoded, *copies = itertools.tee(decoded, 1 + len(self._networks))
            streams = {
                spec: network(_views(copy, spec), workers)
                for (spec, network), copy in zip(self._networks.items(), copies, strict=True)
            }
            for key, _, photo in decoded:
                yield key, self._joined({spec: next(one) for spec, one in streams.items()}, photo)

    def warm_up(self) -> None:
        """Compiles a full batch and a single photo, which are all that a square view needs."""
        photo = Image.new("RGB", (640, 480))
        batches = (one.full_batch(one.view(photo).pixels.shape) for one in self._networks.values())
        for count in (max(batches), 1):
            list(self.extract([("", photo)] * count))

    def _joined(
        self, results: Mapping[ExtractorSpec, Any], photo: Image.Image | None
    ) -> Regions | DgcnError:
        regions = next(iter(results.values()))
        if not isinstance(regions, DgcnError):
            regions = dataclasses.replace(regions, photo=photo, objects=None)
            for name, spec in self.features.items():
                regions = regions.with_feature(name, results[spec])
        return regions

    def _decoded(
        self, photos: Photos, on_decoded: OnDecoded, pool: ThreadPoolExecutor
    ) -> Iterator[_Decoded]:
        ahead: deque[Future[_Decoded]] = deque()
        window = max(network.window for network in self._networks.values())
        for key, photo in photos:
            ahead.append(pool.submit(self._decode, key, photo, on_decoded))
            if isinstance(photo, Image.Image):
                ahead[-1].result()  # Its owner may close or change it once we ask for the next.
            if len(ahead) > window:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _decode(self, key: str, photo: Path | Image.Image, on_decoded: OnDecoded) -> _Decoded:
        try:
            if isinstance(photo, Image.Image):
                shown = as_shown(photo, key)
            else:
                shown = open_photo(photo, max(spec.input_size for spec in self._networks))
            on_decoded(key, shown)
        except DgcnError as error:
            bare = type(error)(*error.args)  # Its traceback would keep the pixels alive.
            return _Decoded(key, dict.fromkeys(self._networks, bare))
        size = shown.info[FULL_SIZE]
        views = {spec: one.view(shown).scaled_to(size) for spec, one in self._networks.items()}
        return _Decoded(key, views, reduced(shown) if "visual_tokens" in self.features else None)
