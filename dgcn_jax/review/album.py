"""The photos that are reviewed, as a browser can show them, and their facts."""

import functools
import io
import math
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import FULL_SIZE, find_photos, open_photo, photo_size
from dgcn_jax.readers.names import is_photo, photo_path
from dgcn_jax.readers.owners import photos_of
from dgcn_jax.records.origins import Claim, Photo, Places, stored_name, whereabouts
from dgcn_jax.values import NO_FACTS, Facts

PIXELS = {"thumbnail": 130_000, "screen": 2_200_000, "full": math.inf}
"""The most that each size has. A limit on a side would leave too little of a panorama."""
_MOST_JPEG_SIDE = 65_500


class Jpeg(NamedTuple):
    """Upright, with nothing of the file but its pixels."""

    content: bytes
    full_size: tuple[int, int]


class Album:
    """A large folder takes seconds to `scan`. A photo that lies where its row says needs none."""

    def __init__(
        self, folder: Path, base: Path, facts: Path | None = None, encoding: str = "utf-8-sig"
    ) -> None:
        """`base` is the reviewed file's folder. `facts` is a table, or the photos' folder."""
        if not folder.is_dir():
            raise DgcnError(f"`images` takes the folder of the photos, and {folder} is none.")
        if facts and not facts.exists():
            raise DgcnError(f"{facts} does not exist.")
        self.folder, self._base, self._source, self._encoding = folder, base, facts, encoding
        self.files: dict[str, Path] = {}
        self._owners: dict[Claim, Photo | None] = {}
        self._facts: Callable[[str], Facts] = lambda key: NO_FACTS
        self._scanned, self._matching = threading.Event(), threading.Lock()

    def scan(self) -> None:
        """Raises if there are no photos, or if the facts cannot be read."""
        from dgcn_jax.readers.facts import FactsSource  # Slow to import, for the first screen.

        if not (files := find_photos(self.folder)):
            raise DgcnError(f"There are no photos in {self.folder}. Give their folder as `images`.")
        if files != self.files:
            self._facts = FactsSource(self._source, files, self._encoding).of
            with self._matching:
                self.files, self._owners = files, {}
        self._scanned.set()

    def unclaimed(self, claims: Collection[Claim]) -> dict[str, Path]:
        """The photos that none of the `claims` is of. One that lies in its place is not opened."""
        places, rest = Places(self._base), []
        at = {spot: key for key, path in self.files.items() for spot in places.spots(path)}
        taken = set()
        for claim in claims:
            name = photo_path(claim.name) if claim.name not in self.files else claim.name
            spot = claim.origin and (claim.origin.folder, stored_name(name.rpartition("/")[2]))
            if (key := at.get(spot) if spot else name) in self.files:
                taken.add(key)
            else:
                rest.append(claim)
        files = {key: path for key, path in self.files.items() if key not in taken}
        owners = photos_of(rest, files, self._base) if rest and files else {}
        for photo in owners.values():
            files.pop(photo.key, None)
        return files

    def named(self, claim: Claim) -> Photo | None:
        """If its photo lies where its name says."""
        key, picture = photo_path(claim.name), claim.origin and claim.origin.picture
        if any(part[:1] in ("", ".") for part in key.split("/")) or not is_photo(key):
            return None
        photo = Photo(key, self.folder / key, key)
        if not (self.folder / key).is_file():
            return None
        return photo if not claim.origin or picture and photo.is_same_as(claim.origin) else None

    def photo(self, claim: Claim, claims: Sequence[Claim]) -> Photo:
        """The one that `prepare` would pair with it, or else its picture wherever that lies.

        `claims` are all that the file has.
        """
        if photo := self.named(claim):
            return photo
        self._scanned.wait()
        with self._matching:
            if claim not in self._owners:
                new = dict.fromkeys(x for x in (*claims, claim) if x not in self._owners)
                owned = {x.key for claim in claims if (x := self._owners.get(claim))}
                files = {key: path for key, path in self.files.items() if key not in owned}
                self._owners |= new | photos_of(new, files, self._base)
            if photo := self._owners[claim]:
                return photo
        if elsewhere := next(whereabouts(claim), None):
            return Photo(claim.name, elsewhere)
        raise DgcnError(f"The photo {claim.name} is not in {self.folder}, or several could be it.")

    def facts(self, photo: Photo) -> Facts:
        if self._source:
            self._scanned.wait()
        return self._facts(photo.key)


def jpeg_of(photo: Photo, size: str) -> Jpeg:
    assert photo.path
    if size != "thumbnail":
        return _jpeg(photo.path, size)
    status = photo.path.stat()
    return _thumbnail(photo.path, (status.st_size, status.st_ctime_ns))


@functools.lru_cache(2000)
def _thumbnail(path: Path, stamp: object) -> Jpeg:
    return _jpeg(path, "thumbnail")


def _jpeg(path: Path, size: str) -> Jpeg:
    """A large JPEG is decoded at a half, a quarter or an eighth of its size, if that is enough."""
    width, height = photo_size(path)
    scale = min(1, math.sqrt(PIXELS[size] / (width * height)), _MOST_JPEG_SIDE / max(width, height))
    image = open_photo(path, math.ceil(scale * min(width, height) / 2) if scale < 1 else None)
    full_size, jpeg = image.info[FULL_SIZE], io.BytesIO()
    image.thumbnail((math.ceil(scale * max(width, height)),) * 2)
    image.save(jpeg, "JPEG", quality=80 if size == "thumbnail" else 90)
    return Jpeg(jpeg.getvalue(), full_size)
