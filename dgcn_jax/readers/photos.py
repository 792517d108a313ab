"""Finding photos, and reading them as a viewer shows them."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.folders import find_files
from dgcn_jax.readers.names import PHOTO_FORMATS, PHOTO_SUFFIXES

MAX_PIXELS = 256_000_000
MAX_SIDE = 65_535

# Pillow refuses, from the header, at twice this setting and warns above it. Its default would turn
# away the photos of 200-megapixel phones.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def find_photos(folder: Path) -> dict[str, Path]:
    """Every photo below `folder`, sorted by its path below it. Links are followed."""
    return find_files(folder, PHOTO_SUFFIXES)


def open_photo(path: Path) -> Image.Image:
    """The photo in the file, upright and in RGB. The format is read from the content."""
    with _reading(str(path)):
        if Path(path).stat().st_size == 0:
            raise ValueError("the file is empty")
        with Image.open(path, formats=list(PHOTO_FORMATS)) as image:
            return _shown(image)


def read_photo(file: IO[bytes], name: str) -> Image.Image:
    """The same from an open file, which stays open. `name` is for messages."""
    with _reading(name), Image.open(file, formats=list(PHOTO_FORMATS)) as image:
        return _shown(image)


def from_pixels(pixels: np.ndarray, name: str) -> Image.Image:
    """The photo of an RGB array, [height, width, 3] of `uint8`."""
    with _reading(name):
        if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
            raise Image.DecompressionBombError
        return Image.fromarray(pixels)


def as_shown(image: Image.Image, name: str) -> Image.Image:
    """An upright RGB copy of a photo that is already open. `name` is for messages."""
    with _reading(name):
        return _shown(image)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        if isinstance(error, Image.DecompressionBombError):
            cause = f"it has more than {MAX_PIXELS:,} pixels; scale it down"
        elif isinstance(error, UnidentifiedImageError):
            cause = f"it is damaged, or is none of {', '.join(PHOTO_FORMATS)}"
        elif isinstance(error, AssertionError):  # How Pillow meets an image whose file is closed.
            cause = "its file was closed before it was loaded, or is damaged"
        else:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise DgcnError(f"Cannot read the photo {name}: {cause}.") from error


def _shown(image: Image.Image) -> Image.Image:
    if not 0 < min(image.size) <= max(image.size) <= MAX_SIDE:
        raise ValueError(
            f"it is {image.width} x {image.height}, and a side must have 1 to {MAX_SIDE:,} pixels"
        )
    image.load()
    turn = _turn(image)
    shown = _rgb(image) if turn is None else _rgb(image).transpose(turn)
    shown.info = {}  # Or a second pass would turn it again.
    return shown


def _turn(image: Image.Image) -> Image.Transpose | None:
    """What makes the photo upright. Like a viewer, this passes over damaged EXIF data."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):
        return None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep greys at 255, which leaves them white.
        white = 1 if image.mode == "F" else 65_535
        grey = np.nan_to_num(np.asarray(image, np.float32)).clip(0, white) * (255 / white)
        image = Image.fromarray(grey.round().astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    page.paste(layer, mask=layer)
    return page
