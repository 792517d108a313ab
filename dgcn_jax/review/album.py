"""The photos that a reviewed file names, as a browser can show them, and their facts."""

import io
import threading
from collections.abc import Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import find_photos, open_photo
from dgcn_jax.readers.facts import FactsSource
from dgcn_jax.readers.names import is_photo, photo_path
from dgcn_jax.readers.owners import photos_of
from dgcn_jax.records.origins import Claim, Origin, Photo, Places, whereabouts
from dgcn_jax.values import Facts

SIDE = 1600


class Album:
    """A large folder takes seconds to `index`. A photo that lies where its row says needs none."""

    def __init__(
        self, folder: Path, base: Path, facts: Path | None = None, encoding: str = "utf-8-sig"
    ) -> None:
        """`base` is the reviewed file's folder. `facts` is a table, or the photos' folder."""
        if not folder.is_dir():
            raise DgcnError(f"`images` takes the folder of the photos, and {folder} is none.")
        self._folder, self._base, self._source, self._encoding = folder, base, facts, encoding
        self._owners: dict[Claim, Photo] = {}
        self._facts = FactsSource(None, {})
        self._may_index, self._indexed = threading.Event(), threading.Event()

    def index(self, claims: Sequence[Claim], patience: float = 0) -> None:
        """Raises if none of `claims` is of a photo here, or if the facts cannot be read.

        It would slow the first picture, so it waits up to `patience` seconds for that.
        """
        self._may_index.wait(patience)
        if not (photos := find_photos(self._folder)):
            raise DgcnError(f"There are no photos in {self._folder}.")
        self._facts = FactsSource(self._source, photos, self._encoding)
        self._owners = photos_of(claims, photos, self._base)
        if not self._owners:
            raise DgcnError(
                f"No caption is of a photo in {self._folder}. One is of {claims[0].name!r:.80}, "
                f"and a photo is named {next(iter(photos))!r}. Give the right folder as `images`."
            )
        self._indexed.set()

    def picture(self, claim: Claim) -> bytes:
        """An upright JPEG, with nothing of the file but its pixels."""
        photo, jpeg = open_photo(self._path(self._photo(claim)), SIDE // 2), io.BytesIO()
        photo.thumbnail((SIDE, SIDE))
        photo.save(jpeg, "JPEG", quality=88)
        self._may_index.set()
        return jpeg.getvalue()

    def facts(self, claim: Claim) -> Facts:
        key = self._photo(claim).key
        if self._source:
            self._indexed.wait()
        return self._facts.of(key)

    def new_origin(self, claim: Claim) -> Origin | None:
        """If the photo that is shown for it has changed since its row was made."""
        photo = self._owners.get(claim)
        return (
            Places(self._base).origin(photo) if photo and photo.has_changed(claim.origin) else None
        )

    @staticmethod
    def _path(photo: Photo) -> Path:
        assert photo.path
        return photo.path

    def _photo(self, claim: Claim) -> Photo:
        """The one that `prepare` would pair with it, or else its picture wherever that lies."""
        key, picture = photo_path(claim.name), claim.origin and claim.origin.picture
        if not any(part[:1] in ("", ".") for part in key.split("/")) and is_photo(key):
            named = Photo(key, self._folder / key, key)
            is_there = (self._folder / key).is_file()
            if is_there and (
                not claim.origin or (picture and picture.digest == named.picture.digest)
            ):
                return named
        self._may_index.set()
        self._indexed.wait()
        if photo := self._owners.get(claim):
            return photo
        if elsewhere := next(whereabouts(claim), None):
            return Photo(key, elsewhere)
        raise DgcnError(f"The photo {claim.name} is not in {self._folder}, or several could be it.")
