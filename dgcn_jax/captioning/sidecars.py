"""Each photo's caption in a text file of the photo's name."""

import collections
import functools
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.new_images import Namesakes, NewImage
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import PHOTO_SUFFIXES
from dgcn_jax.readers.authorship import Ledgers
from dgcn_jax.storage.files import write_text

log = logging.getLogger(__name__)


def _stem(name: str) -> str:
    return name.rpartition(".")[0].casefold()


def _by_stem(names: Iterable[str]) -> dict[str, set[str]]:
    """The file names of the photos among `names`."""
    found = collections.defaultdict(set)
    for name in names:
        if (path := PurePosixPath(name)).suffix.lower() in PHOTO_SUFFIXES:
            found[_stem(name)].add(path.name)
    return found


class Sidecars:
    """`a.txt` stays with the photo that it was written for. Others called `a` get `a.png.txt`."""

    def __init__(self, folder: Path | None, photos: Sequence[NewImage], overwrite: bool) -> None:
        """With no `folder`, they lie beside the `photos`."""
        self._folder, self._overwrite, self._ledgers = folder, overwrite, Ledgers()
        self._given = _by_stem(photo.key for photo in (photos if folder else ()))
        self._listed = functools.cache(lambda folder: _by_stem(x.name for x in folder.iterdir()))
        self._namesakes = Namesakes(
            photos, lambda one: self._ledgers.entry(self._places(one)[0].with_suffix(".txt")).mark
        )

    def _places(self, image: NewImage) -> list[Path]:
        """Where the photo would lie, if it were beside its sidecar."""
        if self._folder and image.id == image.key:
            return [self._folder / str(name) for name in image.ids()]
        return [(self._folder or image.folder or Path()) / image.key]

    def _is_of_another(self, file: Path, image: NewImage) -> bool:
        mark = self._ledgers.entry(file).mark
        return bool(self._folder) and self._namesakes.is_of_another(mark, image)

    def _path(self, image: NewImage) -> Path | None:
        """None if a person's sidecar could be of this photo or of another."""
        if (photo := image.photo) is None:
            relative = PurePosixPath(f"{image.id}.txt")
            if relative.is_absolute() or ".." in relative.parts or "\0" in str(relative):
                raise DgcnError(f"The id {image.id!r} cannot name a sidecar. Use `output`.")
            return self._folder and self._folder / relative
        rivals = self._listed(photo.parent)[_stem(photo.name)] | self._given[_stem(image.key)]
        rivals.discard(photo.name)
        for place in self._places(image):
            short, long = place.with_suffix(".txt"), place.with_name(f"{place.name}.txt")
            if os.path.lexists(long):
                if not self._is_of_another(long, image):
                    return long
            elif not os.path.lexists(short):
                return long if rivals else short
            elif (owner := self._ledgers.entry(short).photo) == photo.name:
                if not self._is_of_another(short, image):
                    return short
            elif owner in rivals or self._is_of_another(short, image):
                return long
            elif all(place.with_name(f"{rival}.txt").exists() for rival in rivals):
                return short
            else:
                return long if self._overwrite else None
        return long

    def has(self, image: NewImage) -> bool:
        if (path := self._path(image)) is None:
            name = PurePosixPath(image.key)
            log.warning(
                f"Left {name} alone, since {name.stem}.txt could be of it or of another photo. "
                f"If it is of this one, rename it {name.name}.txt."
            )
        return path is None or self._is_done(path, image)

    def _is_done(self, path: Path, image: NewImage) -> bool:
        if not os.path.lexists(path):
            return False
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        ours = self._ledgers.sidecar_mark(path, text, image.photo)
        mark = ours if ours.text else self._ledgers.entry(path).mark
        return image.is_done_by(mark, bool(ours.text), self._overwrite)

    def add(self, image: NewImage, one: Description, model_input: object = None) -> None:
        """It looks again, since a person may have written the sidecar meanwhile."""
        if (path := self._path(image)) and not self._is_done(path, image):
            path.unlink(missing_ok=True)  # So a run that stops here leaves no text without a mark.
            name = image.photo.name if image.photo else ""
            self._ledgers.record(path, image.mark.of(one.caption), name)
            write_text(path, one.caption + "\n")
