"""A data set's images in batches, from the devices' memory, the host's, or the disk."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from tqdm import tqdm

from dgcn_jax.data.batches import Lookup, prefetch, stack_regions, with_objects
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.models.model import Sizes
from dgcn_jax.retrieval.bank import Rows
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.runtime.memory import Gather, Resident, available_memory, room_on_device
from dgcn_jax.runtime.mesh import Mesh
from dgcn_jax.types import Images, empty_images

DEVICE_SHARE, HOST_SHARE = 0.35, 0.5
"""Of the free memory. The rest is the model's."""
PART = 256


def _place(size: int, in_memory: str) -> str:
    # On a CPU, reading is a small part of a step.
    if in_memory == "no" or (in_memory == "auto" and jax.default_backend() == "cpu"):
        return "disk"
    if size < DEVICE_SHARE * room_on_device():
        return "device"
    return "host" if in_memory == "yes" or size < HOST_SHARE * available_memory() else "disk"


class RegionTable:
    """Of the `images` that a run uses. They are read at the first use, if one comes."""

    def __init__(
        self, features: ImageFeatures, images: Sequence[int], sizes: Sizes, in_memory: str
    ) -> None:
        self._features, self._images = features, images
        self._rows = {image: row for row, image in enumerate(images)}
        self._shape = sizes.regions, sizes.features
        self.place = _place(2 * len(images) * sizes.regions * sizes.features, in_memory)
        self._kept: Images | None = None
        self._loading = threading.Lock()

    def take(self, indices: Int[np.ndarray, " images"], slots: int) -> Images:
        """Padded to `slots`, with no neighbours. Features on the devices come as a `Gather`."""
        if self.place == "disk":
            return self._read(indices, slots)
        with self._loading:
            kept = self._kept = self._kept or self._load()
        rows = np.full(slots, len(self._images))
        rows[: len(indices)] = [self._rows[index] for index in indices]
        features: Any = kept.features
        features = Gather(rows, features) if self.place == "device" else features[rows]
        rest = kept.boxes[rows], kept.mask[rows], kept.size[rows], kept.neighbours[rows]
        return Images(features, *rest)

    def _read(self, indices: Sequence[int] | np.ndarray, slots: int) -> Images:
        return stack_regions(self._features.read(indices), slots, *self._shape)

    def _load(self) -> Images:
        """With an unused slot at the end."""
        count = len(self._images)
        shape = count + 1, *self._shape
        rest: Any = empty_images(*shape[:2], 0)

        def features() -> Iterator[np.ndarray]:
            parts = list(chunks(range(count), PART))
            for rows in tqdm(parts, "Reading features", unit="part", delay=2, leave=False):
                part = self._read([self._images[row] for row in rows], len(rows))
                rest.boxes[rows], rest.mask[rows], rest.size[rows] = part[1:4]
                yield np.asarray(part.features)

        if self.place == "device":
            return rest._replace(features=Resident(features(), shape, np.float16))
        table = np.zeros(shape, np.float16)
        for start, part in zip(range(0, count, PART), features(), strict=True):
            table[start : start + len(part)] = part
        return rest._replace(features=table)


@dataclasses.dataclass(frozen=True)
class StoredImages:
    """A data set's images with their neighbours, which were found before training."""

    features: ImageFeatures
    regions: Callable[[Int[np.ndarray, " images"], int], Images]
    """As `RegionTable.take`."""
    lookup: Lookup
    nearest: Rows
    """For every image of the data set, as rows of the bank."""

    def read(self, indices: Int[np.ndarray, " images"], slots: int, search: bool = False) -> Images:
        return self.completed(self.regions(indices, slots), indices, search)

    def completed(self, batch: Images, indices: Int[np.ndarray, " images"], search: bool) -> Images:
        dataset = self.features.dataset
        nodes = self.features.nodes(indices, self.lookup.config.image_embedding)
        embeddings = dataset.nodes(by_embedding=True)[0][indices]
        facts = [dataset.examples[index].facts for index in indices]
        if "boxes" in self.features.extractors:
            batch = with_objects(batch, map(self.features.objects, indices))
        return self.lookup.completed(batch, nodes, embeddings, self.nearest[indices], facts, search)

    def batches(
        self, indices: Int[np.ndarray, " images"], mesh: Mesh, most: int
    ) -> Iterator[Images]:
        """Each of `indices` once, in order, for a search. They are read and placed ahead."""
        slots = mesh.slots(most)
        parts = list(map(np.array, chunks(indices, slots)))
        return prefetch(lambda part: mesh.split(self.read(part, slots, search=True)), parts)
