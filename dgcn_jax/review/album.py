"""The photos that a reviewed file names, as a browser can show them, and their facts."""

import io
import threading
from collections.abc import Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import find_photos, open_photo
from dgcn_jax.readers.facts import listed_facts, own_facts
from dgcn_jax.readers.matching import photo_finder
from dgcn_jax.readers.names import is_photo, photo_path
from dgcn_jax.values import Facts

SIDE = 1600


class Album:
    """A large folder takes seconds to `index`. A photo that is named exactly needs no index."""

    def __init__(
        self, folder: Path, table: Path | None = None, encoding: str = "utf-8-sig"
    ) -> None:
        """`table` has facts. A photo with no row in it has those of its own metadata."""
        if not folder.is_dir():
            raise DgcnError(f"`images` takes the folder of the photos, and {folder} is none.")
        self._folder, self._table, self._encoding = folder, table, encoding
        self._find = photo_finder(())
        self._facts: dict[str, Facts] = {}
        self._may_index, self._indexed = threading.Event(), threading.Event()

    def index(self, names: Sequence[str], patience: float = 0) -> None:
        """Raises if none of `names` is of a photo here, or if the table cannot be read.

        It would slow the first picture, so it waits up to `patience` seconds for that.
        """
        self._may_index.wait(patience)
        if not (photos := find_photos(self._folder)):
            raise DgcnError(f"There are no photos in {self._folder}.")
        self._find = photo_finder(tuple(photos))
        if not any(self._find(photo_path(name)) for name in names):
            raise DgcnError(
                f"No caption is of a photo in {self._folder}. One is of {names[0]!r:.80}, and a "
                f"photo is named {next(iter(photos))!r}. Give the right folder as `images`."
            )
        if self._table:
            self._facts = listed_facts(self._table, photos, self._encoding)
        self._indexed.set()

    def picture(self, name: str) -> bytes:
        """An upright JPEG, with nothing of the file but its pixels."""
        photo, jpeg = open_photo(self._folder / self._key(name), SIDE // 2), io.BytesIO()
        photo.thumbnail((SIDE, SIDE))
        photo.save(jpeg, "JPEG", quality=88)
        self._may_index.set()
        return jpeg.getvalue()

    def facts(self, name: str) -> Facts:
        key = self._key(name)
        if self._table:
            self._indexed.wait()
        return self._facts[key] if key in self._facts else own_facts(self._folder / key)

    def _key(self, name: str) -> str:
        """The path below the folder of the photo that `prepare` would pair with `name`."""
        key = photo_path(name)
        is_below = not any(part[:1] in ("", ".") for part in key.split("/"))
        if is_below and is_photo(key) and (self._folder / key).is_file():
            return key
        self._may_index.set()
        self._indexed.wait()
        if len(found := self._find(key)) == 1:
            return found[0]
        problem = f"could be {found[0]} or {found[1]}" if found else "is not"
        raise DgcnError(f"The photo {name} {problem} in {self._folder}.")
