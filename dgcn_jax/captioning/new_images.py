"""The photos or features that `dgcn caption` is given, as regions under their ids."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dgcn_jax.captioning.loading import AnyCaptioner
from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.reading import read_image_ids
from dgcn_jax.readers.features.reading import read_features
from dgcn_jax.readers.matching import FeatureIds, match_photos
from dgcn_jax.readers.photos import find_photos
from dgcn_jax.records import ExtractorSpec, ImageId, Regions

log = logging.getLogger(__name__)

WARNINGS_SHOWN = 100


class Photo(NamedTuple):
    """Small, since one is kept for every photo of a collection."""

    folder: Path
    key: str
    """Its path below the folder given, or its file name."""

    @property
    def path(self) -> Path:
        return self.folder / self.key


def _find(paths: Sequence[Path]) -> dict[str, Photo]:
    photos: dict[str, Photo] = {}
    for path in paths:
        if not path.exists():
            raise DgcnError(f"There is no photo or folder {path}.")
        folder, keys = (path, find_photos(path)) if path.is_dir() else (path.parent, [path.name])
        for key in keys:
            if key in photos and not photos[key].path.samefile(folder / key):
                raise DgcnError(
                    f"{photos[key].path} and {folder / key} would both have the id {key}. "
                    "Give a folder that holds them both."
                )
            photos.setdefault(key, Photo(folder, key))
    if not photos:
        raise DgcnError(f"There are no photos in {', '.join(map(str, paths))}.")
    return photos


class NewImages:
    """Passes on the good images and warns of the bad. `finish` says whether that was enough."""

    def __init__(self, captioner: AnyCaptioner, paths: Sequence[Path], ids: Path | None) -> None:
        """`paths` are photos and folders of them, if there are to be any."""
        self._captioner = captioner
        self._wanted = None if ids is None else read_image_ids(ids)
        self._done: set[ImageId] = set()
        self._failures, self._first_failure, self._unsized, self.kept = 0, "", 0, 0
        found = _find(paths) if paths else {}
        self.photos: Mapping[Any, Photo] = found
        if found and self._wanted is not None:
            matched = match_photos(self._wanted, {key: one.path for key, one in found.items()})[0]
            self.photos = {image.id: found[key] for key, image in matched.items()}

    def _is_left(self, image_id: ImageId, has_caption: Callable[[ImageId], bool]) -> bool:
        if not has_caption(image_id):
            return True
        self.kept += 1
        self._done.add(image_id)
        return False

    def from_photos(
        self, spec: ExtractorSpec, has_caption: Callable[[ImageId], bool]
    ) -> Iterator[tuple[ImageId, Regions]]:
        left = [image_id for image_id in self.photos if self._is_left(image_id, has_caption)]
        if not left:
            return

        from dgcn_jax.pretrained.extractor import Extractor

        stream = Extractor(spec).extract((str(one), self.photos[one].path) for one in left)
        for image_id, (_, result) in zip(left, stream, strict=True):
            if isinstance(result, DgcnError):
                self._fail(self.photos[image_id].key, result)
            else:
                self._done.add(image_id)
                yield image_id, result

    def from_features(
        self,
        paths: Sequence[Path],
        boxes: Sequence[Path],
        id_kind: str | None,
        has_caption: Callable[[ImageId], bool],
    ) -> Iterator[tuple[ImageId, Regions]]:
        wanted = FeatureIds(self._wanted or (), id_kind)
        for entry in read_features(paths, boxes):
            image = wanted.find(entry.key)
            image_id = entry.key if image is None else image.id
            if image_id in self._done or (image is None and self._wanted is not None):
                continue
            if not self._is_left(image_id, has_caption):
                continue
            try:
                regions = self._captioner.check(entry.load())
            except DgcnError as error:
                self._fail(entry.origin, error)
                continue
            self._done.add(image_id)
            size = regions.size or (image.size if image else None)
            self._unsized += size is None and regions.boxes is not None
            yield image_id, dataclasses.replace(regions, size=size)

    def _fail(self, where: str, error: DgcnError) -> None:
        self._failures, self._first_failure = self._failures + 1, self._first_failure or str(error)
        if self._failures <= WARNINGS_SHOWN:
            log.warning(f"Skipped {where}: {error}")

    def finish(self) -> None:
        if self._unsized:
            log.info(f"Took the size of {self._unsized:,} images from the extent of their boxes.")
        if self._failures > WARNINGS_SHOWN:
            log.warning(f"Skipped {self._failures - WARNINGS_SHOWN:,} more.")
        if not self._done and self._failures:
            raise DgcnError(f"Nothing could be captioned. {self._first_failure}")
        if missing := [image.id for image in self._wanted or () if image.id not in self._done]:
            raise DgcnError(
                f"{len(missing):,} of the images in --ids have no caption (first: {missing[0]}), "
                "and COCO's test server needs them all. Give their photos or features too."
            )
        if not self._done:
            raise DgcnError("There was nothing to caption.")
