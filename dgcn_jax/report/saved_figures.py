"""`dgcn caption --explain`: a figure for each caption, in a folder."""

import re
from pathlib import Path

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.explanation import explain
from dgcn_jax.readers.photos import open_photo
from dgcn_jax.records import ImageId, Regions
from dgcn_jax.report.figure import attention_figure
from dgcn_jax.storage.files import replacing


class SavedFigures:
    def __init__(self, captioner: RegionCaptioner, folder: Path) -> None:
        self._captioner, self._folder = captioner, folder
        self._taken: set[str] = set()

    def add(self, image_id: ImageId, regions: Regions, caption: str, photo: Path | None) -> None:
        """An id may hold anything, so its figure's name is made plain, and then unique."""
        name = plain = re.sub(r"[^\w.-]+", "_", str(image_id)).lstrip(".")[-50:]
        if name.casefold() in self._taken:
            name = f"{plain}~{len(self._taken)}"
        self._taken.add(name.casefold())
        (found,) = explain(self._captioner, [regions], [caption])
        with replacing(self._folder / f"{name}.attention.png") as scratch:
            attention_figure(found, open_photo(photo) if photo else None).savefig(
                scratch, format="png"
            )
