"""`dgcn caption --sidecars`: each photo's caption in a text file of the photo's name."""

import collections
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.new_images import Photo
from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.names import PHOTO_SUFFIXES
from dgcn_jax.records import ImageId
from dgcn_jax.storage.files import write_text


class Sidecars:
    """A file that is there counts as done, whoever wrote it, so no caption of a user's is lost."""

    def __init__(
        self, folder: Path | None, photos: Mapping[ImageId, Photo], overwrite: bool
    ) -> None:
        """With no `folder`, they lie beside the `photos`."""
        self._folder, self._photos, self._overwrite = folder, photos, overwrite
        self._shared: dict[Path, set[str]] = {}

    def _shared_stems(self, folder: Path) -> set[str]:
        if folder not in self._shared:
            photos = (file for file in folder.iterdir() if file.suffix.lower() in PHOTO_SUFFIXES)
            stems = collections.Counter(file.stem.casefold() for file in photos)
            self._shared[folder] = {stem for stem, count in stems.items() if count > 1}
        return self._shared[folder]

    def _path(self, image_id: ImageId) -> Path:
        """Photos that differ by suffix alone keep theirs, as in a.jpg.txt."""
        if image_id not in self._photos:
            assert self._folder is not None
            relative = PurePosixPath(f"{image_id}.txt")
            if relative.is_absolute() or ".." in relative.parts or "\0" in str(relative):
                raise DgcnError(f"The id {image_id!r} cannot name a sidecar. Use --output.")
            return self._folder / relative
        photo = self._photos[image_id]
        place = photo.path if self._folder is None else self._folder / photo.key
        is_shared = photo.path.stem.casefold() in self._shared_stems(photo.path.parent)
        return place.with_name(f"{place.name if is_shared else place.stem}.txt")

    def has(self, image_id: ImageId) -> bool:
        return not self._overwrite and os.path.lexists(self._path(image_id))

    def add(self, image_id: ImageId, one: Description) -> None:
        write_text(self._path(image_id), one.caption + "\n")
