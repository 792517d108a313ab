"""Captions the photos or features whose captions are missing or stale, and hands them on."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from tqdm import tqdm

from dgcn_jax.captioning.description import Description, check_count
from dgcn_jax.captioning.loop import Describer, Given, PhotoReader, UsableFacts, describe_all
from dgcn_jax.captioning.new_images import NewImage, new_photos
from dgcn_jax.captioning.result_files import result_file
from dgcn_jax.captioning.sidecars import Sidecars
from dgcn_jax.captioning.variety import Variety, format_shares
from dgcn_jax.captioning.xmp_sidecars import XmpSidecars
from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.authorship import NO_MARK, fingerprint
from dgcn_jax.readers.captions.reading import read_image_ids
from dgcn_jax.readers.facts import facts_finder, read_facts
from dgcn_jax.readers.features.reading import read_features
from dgcn_jax.readers.matching import FeatureIds
from dgcn_jax.values import Facts, ImageId

log = logging.getLogger(__name__)

WARNINGS_SHOWN = 100


class Sink(Protocol):
    """Somewhere that captions go."""

    def has(self, image: NewImage) -> bool: ...

    def add(self, image: NewImage, one: Description, model_input: Any) -> None: ...


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `dgcn caption`. It has either photos or features."""

    photos: Sequence[Path] = ()
    features: Sequence[Path] = ()
    boxes: Sequence[Path] = ()
    feature_ids: str | None = None
    ids: Path | None = None
    weights: Path | None = None
    n_best: int = 1
    output: Path | None = None
    sidecars: Path | bool = False
    """A folder, or True for beside the photos."""
    overwrite: bool = False
    xmp: bool = False
    facts: Path | bool = True
    """A table, True for only the photos' own metadata, or False for none."""
    encoding: str = "utf-8-sig"
    """Of that table."""

    def __post_init__(self) -> None:
        check_count(self.n_best)
        if self.features and self.sidecars is True:
            raise DgcnError("Features have no photos to lie beside. Give `sidecars` a folder.")
        if self.features and self.xmp:
            raise DgcnError("Features have no photos for `xmp` to lie beside. Give `output`.")
        # People may add columns of facts to a result file, which only `overwrite` would lose.
        for given in (self.ids, self.overwrite and self.facts):
            if self.output and isinstance(given, Path) and self.output.resolve() == given.resolve():
                raise DgcnError(f"`output` would overwrite the input {given}.")

    @property
    def writes_files(self) -> bool:
        return bool(self.output or self.sidecars or self.xmp)


Wanting = tuple[NewImage, list[Sink]]


def _facts_of(wanting: Wanting) -> Facts:
    return wanting[0].facts


class CaptionJob:
    """Warns of each bad image and goes on. It fails at the end if too little was done."""

    def __init__(self, model: Describer, request: Request) -> None:
        self._model, self._request = model, request
        self._made_by = fingerprint(f"{model.identity} {model.options!r} {request.n_best}")
        self._wanted = read_image_ids(request.ids) if request.ids else None
        self._usable = UsableFacts(model)
        self._table = request.facts if isinstance(request.facts, Path) else None
        if self._table:
            self._usable.check()
        self._done: set[ImageId] = set()
        self._kept, self._failures, self._first_failure, self._unsized = 0, 0, "", 0

    def run(self, others: Sequence[Sink] = ()) -> None:
        """Writes to the files of the request, and to the `others`."""
        request, variety, sinks = self._request, Variety(), list(others)
        reader, photos = PhotoReader(self._model, request.weights), []
        if request.photos:
            reader.check()
            photos = new_photos(request.photos, self._wanted, self._made_by)
        xmp = XmpSidecars()
        with contextlib.ExitStack() as stack:
            if request.output:
                file = result_file(request.output, request.n_best, photos, request.overwrite)
                sinks.append(stack.enter_context(file))
            if request.sidecars:
                folder = None if request.sidecars is True else request.sidecars
                sinks.append(Sidecars(folder, photos, request.overwrite))
            if request.xmp and not request.output:
                sinks.append(xmp)
            images = self._features(sinks) if request.features else self._photos(photos, sinks)
            results = describe_all(self._model, reader, images, request.n_best, _facts_of)
            for (image, wanting), model_input, one in tqdm(
                results, "Captioning", unit="image", leave=False, disable=not request.writes_files
            ):
                if isinstance(one, DgcnError):
                    self._fail(image.key, one)
                    continue
                for sink in wanting:
                    sink.add(image, one, model_input)
                self._done.add(image.id)
                variety.add(one)
        if request.xmp and request.output and self._done:
            self._copy_table(request.output, photos, xmp)
        self._report(variety)
        if request.xmp:
            xmp.report()
        self._check_done()

    def _copy_table(self, output: Path, photos: Sequence[NewImage], xmp: XmpSidecars) -> None:
        """The sidecars get what the result file holds now, with people's corrections."""
        with result_file(output, self._request.n_best, photos, overwrite=False) as file:
            for image in tqdm(photos, "Writing XMP", unit="photo", leave=False, delay=2):
                checked = file.checked(image)
                caption = file.unchecked(image) if checked is None else (checked, NO_MARK)
                try:
                    if caption and image.photo:
                        xmp.write(image.photo, *caption)
                except DgcnError as error:
                    self._fail(image.key, error)

    def _wanting(self, image: NewImage, sinks: Sequence[Sink]) -> list[Sink]:
        if not (wanting := [sink for sink in sinks if not sink.has(image)]):
            self._kept += 1
            self._done.add(image.id)
        return wanting

    def _photos(
        self, photos: Sequence[NewImage], sinks: Sequence[Sink]
    ) -> Iterator[tuple[Wanting, Given]]:
        files = {image.key: photo for image in photos if (photo := image.photo)}
        find = facts_finder(files, self._table, self._request.encoding)
        for image in photos:
            if self._request.facts:
                image = image.with_facts(self._usable.of(functools.partial(find, image.key)))
            try:
                wanting = self._wanting(image, sinks)
            except DgcnError as error:
                self._fail(image.key, error)
                continue
            if wanting:
                yield (image, wanting), files[image.key]

    def _features(self, sinks: Sequence[Sink]) -> Iterator[tuple[Wanting, Given]]:
        """Of several copies of an image, the first good one."""
        ids = FeatureIds(self._wanted or (), self._request.feature_ids)
        table = read_facts(self._table, {}, self._request.encoding) if self._table else ()
        rows = FeatureIds(table, self._request.feature_ids)
        for entry in read_features(self._request.features, self._request.boxes):
            listed = ids.find(entry.key)
            image = NewImage(listed.id if listed else entry.key, self._made_by, key=entry.stamp)
            if image.id in self._done or (listed is None and self._wanted is not None):
                continue
            if row := rows.find(entry.key):
                image = image.with_facts(row.facts)
            if not (wanting := self._wanting(image, sinks)):
                continue
            try:
                regions = self._model.check(entry.load())
            except DgcnError as error:
                self._fail(entry.origin, error)
                continue
            self._done.add(image.id)
            size = regions.size or (listed.size if listed else None)
            self._unsized += size is None and regions.boxes is not None
            yield (image, wanting), dataclasses.replace(regions, size=size)

    def _fail(self, where: str, error: DgcnError) -> None:
        self._failures, self._first_failure = self._failures + 1, self._first_failure or str(error)
        if self._failures <= WARNINGS_SHOWN:
            log.warning(f"Skipped {where}: {error}")

    def _report(self, variety: Variety) -> None:
        if self._kept:
            log.info(
                f"Kept the captions that {self._kept:,} images had: yours, and those that this "
                "model has already written."
            )
        if variety.total > 1 or (variety.total and variety.shares().get("unfamiliar")):
            log.info(f"Captioned {variety.total:,}. {format_shares(variety.shares())}.")
        for warning in variety.warnings():
            log.warning(warning)
        if self._unsized:
            log.info(f"Took the size of {self._unsized:,} images from the extent of their boxes.")
        if self._failures > WARNINGS_SHOWN:
            log.warning(f"Skipped {self._failures - WARNINGS_SHOWN:,} more.")

    def _check_done(self) -> None:
        if not self._done and self._failures:
            raise DgcnError(f"Nothing could be captioned. {self._first_failure}")
        if missing := [image.id for image in self._wanted or () if image.id not in self._done]:
            raise DgcnError(
                f"{len(missing):,} of the images in `ids` have no caption (first: {missing[0]}). "
                "Give their photos or features too."
            )
        if not self._done:
            raise DgcnError("There was nothing to caption.")
