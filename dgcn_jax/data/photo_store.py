"""Small upright copies of a data set's photos, for networks that read pixels, and the report."""

import io
from pathlib import Path

from PIL import Image

from dgcn_jax.storage import upgrade
from dgcn_jax.storage.checksums import sealed, unsealed
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import replacing

SHORTER_SIDE = 256
TILE_SIDE, MOST_TILES = 512, 20_000
"""The pretrained decoder learns from the copies, so up to this many have all that it sees."""
MOST_STRETCH = 4
"""A longer photo is made smaller still, so that no copy is huge."""
QUALITY = 92
COPIES = f"photos/{'[0-9a-f]' * 2}/{'[0-9a-f]' * 18}.jpg"
"""A pattern that fits our copies, and no photo of the user's own that lies beside them."""


def photo_name(key: str, stamp: str) -> str:
    """Where below the data set a photo's copy lies. A changed photo gets a new name."""
    name = digest(f"{key}\n{stamp}".encode(errors="backslashreplace"), algorithm="sha1")
    return f"photos/{name[:2]}/{name[2:20]}.jpg"


def keep_photo(photo: Image.Image, path: Path, side: int = SHORTER_SIDE) -> None:
    scale = min(1, side / min(photo.size), MOST_STRETCH * side / max(photo.size))
    size = max(round(photo.width * scale), 1), max(round(photo.height * scale), 1)
    jpeg = io.BytesIO()
    photo.resize(size, Image.Resampling.BICUBIC).save(jpeg, "JPEG", quality=QUALITY)
    with replacing(path) as scratch:
        scratch.write_bytes(sealed(jpeg.getvalue()))


def is_intact(path: Path) -> bool:
    """A copy ends in its checksum, which viewers pass over."""
    content = path.read_bytes() if path.exists() else b""
    return bool(unsealed(content)) or upgrade.is_whole_copy(content)
