"""A figure of each caption's attention, in a folder."""

import itertools
import os
import re
from pathlib import Path

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.explanation import explain
from dgcn_jax.captioning.new_images import NewImage
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.readers.authorship import Ledgers
from dgcn_jax.report.figure import attention_figure
from dgcn_jax.storage.files import replacing
from dgcn_jax.values import Regions


class SavedFigures:
    def __init__(self, captioner: RegionCaptioner, folder: Path) -> None:
        self._captioner, self._folder, self._ledgers = captioner, folder, Ledgers()

    def _path(self, image: NewImage) -> Path:
        """An id may hold anything, so it is made plain, and numbered if its name is taken."""
        plain = re.sub(r"[^\w.-]+", "_", str(image.id)).lstrip(".")[-50:]
        names = itertools.chain([plain], (f"{plain}~{n}" for n in itertools.count(2)))
        paths = (self._folder / f"{name}.attention.png" for name in names)
        return next(p for p in paths if not os.path.lexists(p) or self._is_our_figure(p, image))

    def _is_our_figure(self, path: Path, image: NewImage) -> bool:
        (mark, owner), own = self._ledgers.entry(path), image.mark
        is_same = owner == str(image.id) and (mark.image == own.image or mark.folder == own.folder)
        return is_same and mark.fits(path)

    def has(self, image: NewImage) -> bool:
        path = self._path(image)
        return path.exists() and image.is_done_by(self._ledgers.entry(path).mark, True, False)

    def add(self, image: NewImage, one: Description, model_input: Regions) -> None:
        (found,) = explain(self._captioner, [model_input], [one.caption])
        figure = attention_figure(found, open_photo(image.photo) if image.photo else None)
        with replacing(path := self._path(image)) as scratch:
            figure.savefig(scratch, format="png")
            self._ledgers.record(path, image.mark.of(scratch), str(image.id))
