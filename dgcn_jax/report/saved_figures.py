"""A figure of each caption's graphs and attention, in a folder."""

import itertools
import os
import re
from pathlib import Path

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.explanation import explain
from dgcn_jax.captioning.job import Task
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.records.ledger import Entry, Ledger, file_mark
from dgcn_jax.records.origins import Photo, Places, find_origin
from dgcn_jax.report.figure import explanation_figure
from dgcn_jax.report.neighbour_photos import NeighbourPhotos
from dgcn_jax.storage.files import replacing
from dgcn_jax.values import Regions


class SavedFigures:
    def __init__(self, captioner: RegionCaptioner, folder: Path) -> None:
        self._captioner, self._folder = captioner, folder
        self._ledger, self._places = Ledger(folder), Places(folder)
        self._neighbours = NeighbourPhotos(captioner.model.record)

    def _path(self, photo: Photo) -> Path:
        """An id may hold anything, so it is made plain, and numbered if its name is taken."""
        plain = re.sub(r"[^\w.-]+", "_", str(photo.id)).lstrip(".")[-50:]
        names = itertools.chain([plain], (f"{plain}~{n}" for n in itertools.count(2)))
        paths = (self._folder / f"{name}.attention.png" for name in names)
        return next(p for p in paths if not os.path.lexists(p) or self._is_our_figure(p, photo))

    def _is_our_figure(self, path: Path, photo: Photo) -> bool:
        entry = self._ledger.last(path.name)
        if entry.photo != str(photo.id) or entry.mark.text != file_mark(path).text:
            return False
        if not (photo.path and (origin := find_origin([entry.origin]))):
            return True
        is_there = origin.folder in dict(self._places.spots(photo.path))
        return is_there or origin.picture == photo.picture

    def wants(self, task: Task) -> bool:
        path = self._path(task.photo)
        return not path.exists() or self._ledger.last(path.name).mark.recipe != task.recipe

    def add(self, task: Task, one: Description, model_input: Regions) -> None:
        photo = task.photo
        (found,) = explain(self._captioner, [model_input], [one.caption])
        shown = open_photo(photo.path) if photo.path else None
        figure = explanation_figure(found, shown, self._neighbours.of(found.neighbours))
        origin = str(self._places.origin(photo)) if photo.path else ""
        with replacing(path := self._path(photo)) as scratch:
            figure.savefig(scratch, format="png")
            self._ledger.add(
                path.name, Entry(file_mark(scratch, task.recipe), str(photo.id), origin)
            )
