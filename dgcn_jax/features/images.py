"""A data set's images with the features that a model lists: its own, or else from the cache."""

import dataclasses
import itertools
import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np
import safetensors.numpy
from jaxtyping import Float
from tqdm import tqdm

from dgcn_jax.data.shards import pooled
from dgcn_jax.data.source import Source, extractor_digest
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.features import cache
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.runtime import hosts
from dgcn_jax.storage.checksums import damaged
from dgcn_jax.storage.digests import digest
from dgcn_jax.values import FEATURES, Objects, Regions

ROUND = 16
"""The photos that a host extracts before they are cached, and sent to any other hosts."""


def _serialized(name: str, regions: Regions) -> bytes:
    """Boxes are stored as shares of the photo, since its copy is smaller than it."""
    placed = regions.objects if name == "boxes" else regions
    fields = ("boxes", "labels") if name == "boxes" else FEATURES[name]
    assert placed and placed.boxes is not None and regions.size is not None
    arrays = {
        "features": regions.features.astype(np.float16),
        "boxes": placed.boxes / np.tile(regions.size, 2),
        "labels": np.frombuffer("\n".join(placed.labels).encode(), np.uint8),
    }
    if regions.embedding is not None:
        arrays["embedding"] = regions.embedding.astype(np.float16)
    return safetensors.numpy.save({field: arrays[field] for field in fields})


def _with_serialized(regions: Regions, name: str, content: bytes) -> Regions:
    assert regions.size is not None
    fields: dict = safetensors.numpy.load(content)
    if "boxes" in fields:
        fields["boxes"] = (fields["boxes"] * np.tile(regions.size, 2)).astype(np.float32)
        fields["labels"] = tuple(fields["labels"].tobytes().decode().splitlines())
    if name == "boxes":
        fields = {"objects": Objects(**fields)}
    return dataclasses.replace(regions, **fields)


class ImageFeatures:
    """What the data set does not hold is extracted from its copies of the photos."""

    def __init__(self, dataset: Dataset, features: Mapping[str, Source]) -> None:
        self.dataset = dataset
        self.extractors = {
            name: source.extractor
            for name, source in features.items()
            if source.extractor and (name == "boxes" or not source.matches(dataset.source))
        }
        """Of the features that the data set lacks."""
        self._digests = {name: extractor_digest(spec) for name, spec in self.extractors.items()}
        self._keys: dict[int, dict[str, str]] = {}
        """For each image that is in use, its features' keys in the cache."""
        self._objects: dict[int, Objects] = {}
        self._extracting = threading.Lock()

    def __getitem__(self, index: int) -> Regions:
        return self.read([index])[0]

    def read(self, indices: Sequence[int] | np.ndarray) -> list[Regions]:
        return list(map(self._completed, indices, self.dataset.read(indices)))

    def _completed(self, index: int, regions: Regions) -> Regions:
        contents = self._cached(index)
        if len(contents) < len(self.extractors):  # Its first use, or the cache has been emptied.
            with self._extracting:
                self.extract(list(self._keys))
            contents = self._cached(index)
        if len(contents) < len(self.extractors):
            raise DgcnError(f"Other runs keep emptying the cache. Raise {cache.LIMIT_VARIABLE}.")
        if "visual_tokens" in contents:
            regions = dataclasses.replace(regions, photo=self.dataset.photo(index))
        for name, content in contents.items():
            regions = _with_serialized(regions, name, content)
        return regions

    def objects(self, index: int) -> Objects:
        """They are small, so each image's are read once."""
        if index not in self._objects:
            self._objects[index] = cast(Objects, self[index].objects)
        return self._objects[index]

    def stream(self, indices: Iterable[int]) -> Iterator[tuple[int, Regions]]:
        indices = list(indices)
        self.extract(indices)
        return ((index, self[index]) for index in indices)

    def nodes(self, indices: np.ndarray, by_embedding: bool) -> Float[np.ndarray, "images width"]:
        """As `Dataset.nodes`, but a mean is that of these features."""
        is_embedding = by_embedding and self.dataset.source.embeds
        if is_embedding or self.extractors.keys() <= {"boxes"} or not len(indices):
            return self.dataset.nodes(by_embedding)[0][indices]
        return np.stack([pooled(self[index].features) for index in indices])

    def extract(self, indices: Sequence[int], together: bool = False) -> None:
        """Fills the cache. If all hosts call it `together`, each extracts only its share."""
        if not self.extractors:
            return
        lacking = {int(index): self.extractors.keys() - self._cached(index) for index in indices}
        missing = own = [index for index, names in lacking.items() if names]
        names = sorted(set().union(*lacking.values()))
        if together:
            missing, names = (sorted(set(hosts.collect(x))) for x in (missing, names))
            own = hosts.share(np.array(missing, int)).tolist()
        stream = self._extracted(own, names)
        per_round = ROUND * (hosts.count() if together else 1)
        for _ in range(math.ceil(len(missing) / per_round)):
            entries = dict(itertools.chain(*itertools.islice(stream, ROUND)))
            for key, content in (hosts.collect_bytes(entries) if together else entries).items():
                cache.put(key, content)
        cache.trim(key for keys in list(self._keys.values()) for key in keys.values())

    def _keys_of(self, index: int) -> dict[str, str]:
        if self.extractors and index not in self._keys:
            photo = self.dataset.photo(index)
            if not photo.exists():
                raise damaged(photo, "there is no such file")
            content = digest(photo)
            self._keys[index] = {
                name: cache.key(name, extractor, content)
                for name, extractor in self._digests.items()
            }
        return self._keys.get(index, {})

    def _cached(self, index: int) -> dict[str, bytes]:
        found = ((name, cache.get(key)) for name, key in self._keys_of(index).items())
        return {name: content for name, content in found if content is not None}

    def _extracted(
        self, indices: Sequence[int], names: Sequence[str]
    ) -> Iterator[list[tuple[str, bytes]]]:
        """Each image's entries for the cache."""
        if not indices:
            return
        photos = ((str(index), self.dataset.photo(index)) for index in indices)
        stream = Extractor({name: self.extractors[name] for name in names}).extract(photos)
        for index, regions in tqdm(stream, "Extracting", len(indices), unit="photo", delay=2):
            if isinstance(regions, DgcnError):
                raise regions
            keys = self._keys_of(int(index))
            yield [(keys[name], _serialized(name, regions)) for name in names]
