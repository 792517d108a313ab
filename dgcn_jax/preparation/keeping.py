"""What a data set keeps of each photo beside its features: a thumbnail, and a small copy."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from dgcn_jax.data.copies import Thumbnail, read_thumbnails, thumbnail_pixels
from dgcn_jax.data.photo_store import (
    MOST_TILES,
    SHORTER_SIDE,
    TILE_SIDE,
    is_intact,
    keep_photo,
    photo_name,
)
from dgcn_jax.data.shards import Stored
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.pretrained.specs import RESNET_CROP
from dgcn_jax.values import ExtractorSpec


class PhotoKeeper:
    def __init__(
        self, folder: Path, spec: ExtractorSpec | None, keeps_copies: bool, photos: int = 0
    ) -> None:
        self.thumbnails = read_thumbnails(folder)
        self._folder, self._keeps_copies, self._side = folder, keeps_copies, SHORTER_SIDE
        if spec and spec.embeds and photos <= MOST_TILES:
            self._side = TILE_SIDE
        if spec and spec.name.startswith("resnet"):  # Large enough for it to be tuned on.
            self._side = max(SHORTER_SIDE, round(spec.input_size / RESNET_CROP))

    def keep(self, key: str, stamp: str, photo: Image.Image) -> None:
        self.thumbnails[key] = Thumbnail(stamp, thumbnail_pixels(photo))
        if self._keeps_copies:
            keep_photo(photo, self._folder / photo_name(key, stamp), self._side)

    def complete(self, files: Mapping[Stored, Path]) -> dict[str, str]:
        """Makes what is missing or damaged, and returns the name of each key's copy."""
        names = {one.key: photo_name(one.key, one.stamp) for one in files if self._keeps_copies}

        def is_kept(stored: Stored) -> bool:
            thumbnail, name = self.thumbnails.get(stored.key), names.get(stored.key)
            has_copy = not name or is_intact(self._folder / name)
            return has_copy and thumbnail is not None and thumbnail.stamp == stored.stamp

        def make(stored: Stored) -> None:
            try:
                self.keep(stored.key, stored.stamp, open_photo(files[stored], self._side))
            except DgcnError:  # Imported features do without their photo.
                names.pop(stored.key, None)
                self.thumbnails.pop(stored.key, None)

        missing, pool = [one for one in files if not is_kept(one)], ThreadPoolExecutor(4)
        try:
            list(tqdm(pool.map(make, missing), "Keeping photos", len(missing), delay=2))
        finally:
            pool.shutdown(cancel_futures=True)
        return names
