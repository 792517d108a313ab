"""The photos of an image's neighbours, which only the data set of a model's run has."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.saved.finished_run import FinishedRun
from dgcn_jax.saved.training_record import TrainingRecord, id_hash
from dgcn_jax.storage.cloud import is_remote


class NeighbourPhotos:
    def __init__(self, record: TrainingRecord | None) -> None:
        self._run = record.run if record else ""

    @functools.cached_property
    def _files(self) -> dict[int, Path]:
        """A data set in a bucket is not fetched for this."""
        with contextlib.suppress(DgcnError, OSError):
            if self._run and not is_remote((run := FinishedRun(self._run)).config.data.dir):
                kept = (one for one in run.dataset.examples if one.photo)
                return {id_hash(one.id): run.dataset.folder / one.photo for one in kept}
        return {}

    def of(self, neighbours: Sequence[int]) -> list[Image.Image]:
        """Those that are at hand, from their `id_hash`."""
        photos = []
        for one in neighbours:
            with contextlib.suppress(KeyError, DgcnError, OSError):
                photos.append(open_photo(self._files[one]))
        return photos
