"""A data set's photos as visual tokens. Each is extracted once, and kept in the user's cache."""

import contextlib
import uuid
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from dgcn_jax.data.checksums import read_checked, write_checked
from dgcn_jax.data.grid import grid_boxes
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.smolvlm.vision import takes_shortcuts
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import cache_folder
from dgcn_jax.types import Images
from dgcn_jax.values import ExtractorSpec, Regions


class KeptTokens:
    """Takes the place of the data set's `ShardReader`, for the images of `indices`."""

    def __init__(self, dataset: Dataset, spec: ExtractorSpec, indices: Sequence[int]) -> None:
        self._dataset, self._spec = dataset, spec
        version = spec.version + "-8bit" * takes_shortcuts(spec)
        folder = cache_folder() / "visual-tokens" / version
        self._examples = {dataset.examples[i].row: dataset.examples[i] for i in indices}
        self._photos = {dataset.examples[i].row: dataset.photo(i) for i in indices}
        self._files = {
            row: folder / f"{digest(photo)[:32]}.safetensors" for row, photo in self._photos.items()
        }

    def _tokens(self, row: int) -> np.ndarray | None:
        with contextlib.suppress(DgcnError):
            return read_checked(self._files[row])[0]["tokens"]
        return None

    def complete(self) -> Dataset:
        """Extracts what is missing, and returns the data set with tokens for its regions."""
        from dgcn_jax.pretrained.extractor import Extractor

        photos = [(str(row), x) for row, x in self._photos.items() if self._tokens(row) is None]
        stream = Extractor(self._spec).extract(photos) if photos else ()
        for row, found in tqdm(stream, "Visual tokens", len(photos), unit="photo", delay=2):
            if isinstance(found, DgcnError):
                raise found
            file = self._files[int(row)]
            own = file.with_suffix(f".{uuid.uuid4().hex}")  # Other runs may write the same.
            write_checked(own, {"tokens": found.features.astype(np.float16)})
            own.replace(file)
        shapes = (self[row].features.shape for row in self._files)
        return self._dataset.with_regions(self, *next(shapes, (0, 0)))

    def __getitem__(self, row: int) -> Regions:
        if (tokens := self._tokens(row)) is None:
            raise DgcnError(f"{self._files[row]} was removed or damaged. Run the command again.")
        width, height = self._examples[row].size
        return Regions(tokens, grid_boxes((0, 0, width, height), self._spec.grid or 1))

    def read_into(self, rows: Sequence[int], batch: Images) -> None:
        for slot, regions in enumerate(map(self.__getitem__, rows)):
            batch.features[slot], batch.boxes[slot] = regions.features, regions.boxes
            batch.mask[slot] = True
