"""What a photo shows, whatever its name and its metadata are."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import index
from dgcn_jax.photos.decoding import open_reduced
from dgcn_jax.storage.digests import digest

_NO_LOOK = "0" * 19


class Picture(NamedTuple):
    digest: str
    """Of its pixels as they are stored."""
    look: str
    """A difference hash of it upright, and its mean colour. Both outlast a resize or a retouch."""

    def __str__(self) -> str:
        return f"{self.digest}-{self.look}"

    def is_like(self, other: "Picture") -> bool:
        if self.digest == other.digest or _NO_LOOK in (self.look, other.look):
            return self.digest == other.digest
        ours, theirs = int(self.look[:16], 16), int(other.look[:16], 16)
        colours = zip(self.look[16:], other.look[16:], strict=True)
        has_same_colour = all(abs(int(a, 16) - int(b, 16)) <= 2 for a, b in colours)
        return has_same_colour and 5 * (ours ^ theirs).bit_count() <= (ours | theirs).bit_count()


def picture_of(photo: Path) -> Picture:
    """It is decoded only if it has changed since it was last asked for."""
    try:
        text = index.remembered("picture", photo, lambda: str(read_picture(photo)))
    except (DgcnError, OSError):  # Captioning it gives the cause.
        return Picture(digest(bytes(photo))[:12], _NO_LOOK)
    return Picture(*text.split("-"))


def read_picture(photo: Path) -> Picture:
    pixels, upright = open_reduced(photo)
    small = upright.resize((9, 8), Image.Resampling.BOX)
    grey = np.asarray(small.convert("L"), int)
    edges = np.packbits(grey[:, 1:] > grey[:, :-1] + 1).tobytes().hex()
    colour = "".join(f"{int(mean) // 16:x}" for mean in np.asarray(small).mean(axis=(0, 1)))
    return Picture(digest(pixels)[:12], edges + colour)
