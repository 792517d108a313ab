"""Where training takes its regions from: the devices' memory, the host's, or the disk."""

import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from tqdm import tqdm

from dgcn_jax.data.store import Dataset
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.runtime.memory import available_memory
from dgcn_jax.runtime.resident import Gather, Resident, room_on_device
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
    """What it keeps is read at the first use, which a finished run is spared."""

    def __init__(self, dataset: Dataset, in_memory: str) -> None:
        self._dataset, self.place = dataset, _place(dataset.bytes, in_memory)
        self._kept: Images | None = None
        self._loading = threading.Lock()

    def take(self, indices: Int[np.ndarray, " images"], slots: int) -> Images:
        """As `Dataset.read`. Features on the devices come as a `Gather`."""
        if self.place == "disk":
            return self._dataset.read(indices, slots)
        with self._loading:
            kept = self._kept = self._kept or self._load()
        rows = np.pad(indices, (0, slots - len(indices)), constant_values=len(kept.mask) - 1)
        features: Any = kept.features
        features = Gather(rows, features) if self.place == "device" else features[rows]
        rest = kept.boxes[rows], kept.mask[rows], kept.size[rows], kept.neighbours[rows]
        return Images(features, *rest)

    def _load(self) -> Images:
        """With an unused slot at the end."""
        dataset, count = self._dataset, len(self._dataset.examples)
        shape = count + 1, dataset.max_regions, dataset.feature_width
        rest: Any = empty_images(*shape[:2], 0)

        def features() -> Iterator[np.ndarray]:
            parts = list(chunks(range(count), PART))
            for indices in tqdm(parts, "Reading features", unit="part", delay=2, leave=False):
                part = dataset.read(indices, len(indices))
                rest.boxes[indices], rest.mask[indices], rest.size[indices] = part[1:4]
                yield np.asarray(part.features)

        if self.place == "device":
            return rest._replace(features=Resident(features(), shape, np.float16))
        table = np.zeros(shape, np.float16)
        for start, part in zip(range(0, count, PART), features(), strict=True):
            table[start : start + len(part)] = part
        return rest._replace(features=table)
