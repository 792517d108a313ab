"""Finding photos, and reading them as a viewer shows them."""

import contextlib
import functools
import io
import re
import shutil
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import exiftool
from dgcn_jax.photos.folders import (
    OTHER_PICTURES,
    PHOTO_FORMATS,
    PHOTO_SUFFIXES,
    RAW_SUFFIXES,
    find_files,
)

MAX_PIXELS = 256_000_000
MAX_SIDE = 65_535
FULL_SIZE = "dgcn_full_size"
"""The key in a photo's `info` of its upright size before any reduced decoding."""
_LEAST_DRAFT = 512
_WHITES = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1)
_GROUNDS, _CONTRAST, _HARMLESS = (255, 0, 128), 48, 0.1
"""The greys that may lie behind transparency, the least difference from one that shows, and the
share of an outline that may have less."""
_BLANK = 6
"""Of 255 levels. A picture whose channels vary by no more shows nothing."""
_PREVIEWS = ("JpgFromRaw", "JpgFromRaw2", "PreviewImage", "OtherImage", "ThumbnailImage")


class UnsupportedPhoto(DgcnError):
    """A file that may be whole, in a format or a variant of one that we cannot decode."""


@functools.cache
def _configure_pillow() -> None:
    """On first use, since it holds for the whole process."""
    # Pillow refuses, from the header, at twice this setting and warns above it. Its default would
    # turn away the photos of 200-megapixel phones.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Also the limit on profiles.
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def find_photos(folder: Path) -> dict[str, Path]:
    """Every picture below `folder`, sorted by its path below it. Links are followed.

    Like a raw file, a drawing or a document is left out where a photo of its name lies beside it.
    """
    found = find_files(folder, PHOTO_SUFFIXES.union(OTHER_PICTURES))
    others = {key for key in found if key.lower().endswith(OTHER_PICTURES)}
    stems = {key.rpartition(".")[0] for key in found.keys() - others}
    return {k: x for k, x in found.items() if k not in others or k.rpartition(".")[0] not in stems}


def open_photo(path: Path, side: int | None = None) -> Image.Image:
    """The photo in the file, upright and in sRGB. The format is read from the content.

    If it will be scaled to `side` pixels, a JPEG many times larger is decoded at a reduced size.
    """
    with _opened(Path(path)) as image:
        return _shown(image, side)


def open_reduced(path: Path) -> tuple[bytes, Image.Image]:
    """As cheaply as its format allows: its pixels as they are stored, and as they are shown."""
    with _opened(path) as image:
        image.draft(None, (64, 64))
        shown = _shown(image)
        stored = image.convert("RGBA") if image.mode in ("P", "PA") else image
        return repr(stored.size).encode() + stored.tobytes(), shown


def photo_size(path: Path) -> tuple[int, int]:
    """From its header, as it is stored."""
    with _opened(path) as image:
        return image.size


def read_photo(file: IO[bytes], name: str) -> Image.Image:
    """As `open_photo`, from an open file, which stays open. `name` is for messages."""
    with _reading(name), _identified(file) as image:
        return _shown(image)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if it is turned.
    with _reading(str(path)), path.open("rb") as file:
        if not file.peek(1):
            raise ValueError("the file is empty")
        with _preview(path) if path.suffix.lower() in RAW_SUFFIXES else _identified(file) as image:
            yield image


def _identified(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=list(PHOTO_FORMATS))
    except RuntimeError as error:  # How the AVIF decoder turns down what it cannot parse.
        raise UnidentifiedImageError from error


def _preview(raw: Path) -> Image.Image:
    """The largest JPEG inside a raw file, which is turned as the raw file says."""
    if not shutil.which("exiftool"):
        raise UnsupportedPhoto(f"The raw file {raw} needs ExifTool.", exiftool.INSTALL)
    options = [f"-{name}" for name in (*_PREVIEWS, "IFD0:Orientation")]
    tags = exiftool.read(raw, options, raw.suffix.lower())
    previews = [exiftool.as_bytes(tags[tag]) for tag in tags if tag.endswith(_PREVIEWS)]
    image = _identified(io.BytesIO(max(previews, key=len, default=b"")))
    if turn := tags.get("IFD0:Orientation"):
        image.getexif()[ExifTags.Base.Orientation] = int(turn)
    return image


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
    _configure_pillow()
    try:
        yield
    except UnsupportedPhoto:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        if isinstance(error, UnidentifiedImageError):
            raise UnsupportedPhoto(
                f"Cannot read the photo {name}: its format, or this variant of it, is unsupported.",
                "Save it as JPEG or PNG.",
            ) from error
        if isinstance(error, Image.DecompressionBombError):
            cause = f"it has more than {MAX_PIXELS:,} pixels; scale it down"
        elif isinstance(error, AssertionError):  # How Pillow meets an image whose file is closed.
            cause = "its file was closed before it was loaded, or is damaged"
        else:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise DgcnError(f"Cannot read the photo {name}: {cause}.") from error


def _check_sides(image: Image.Image) -> None:
    if not 0 < min(image.size) <= max(image.size) <= MAX_SIDE:
        raise ValueError(
            f"it is {image.width} x {image.height}, and a side must have 1 to {MAX_SIDE:,} pixels"
        )


def _shown(image: Image.Image, side: int | None = None) -> Image.Image:
    _check_sides(image)
    width, height = image.size
    is_deep = image.mode[0] in "IF" or re.search(";16[BLN]", str(getattr(image, "tile", "")))
    is_reduced = side and image.draft(None, (max(2 * side, _LEAST_DRAFT),) * 2)
    image.load()
    orientation, shown = _orientation(image), _srgb(_8_bit(image) if is_deep else image)
    # Without its profile, which a second pass would apply again, and EXIF data that may be damaged.
    shown.info = {}
    shown.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(shown, in_place=True)
    full = (height, width) if orientation in (5, 6, 7, 8) else (width, height)
    shown.info[FULL_SIZE] = full if is_reduced else shown.size
    return shown


def _orientation(image: Image.Image) -> int:
    """Like a viewer, this passes over damaged EXIF data."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1


def _8_bit(image: Image.Image) -> Image.Image:
    """Of deeper data, on the usual scale that it fits, or else from its darkest to its lightest."""
    if image.mode[0] in "IF":
        values = np.asarray(image, np.float32)
    else:  # Of 16-bit colour, Pillow gives the upper bytes.
        values = np.asarray(image.convert("RGB"), np.float32) * 257
        if values.max() > _WHITES[-1] / 4:
            return image
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [0.1, 99.9]) if finite.size else (0, 0)
    usual = [(0, white) for white in _WHITES if low >= 0 and white / 4 < high <= white]
    black, white = usual[0] if usual else (low, high) if low < high else (0, _WHITES[-1])
    scaled = (np.nan_to_num(values, nan=black).clip(black, white) - black) / (white - black)
    return Image.fromarray((scaled * 255).round().astype(np.uint8))


def reduced(image: Image.Image) -> Image.Image:
    """About as large as a model sees it, which also evens out a sensor's noise."""
    return image.reduce((image.width // _LEAST_DRAFT or 1, image.height // _LEAST_DRAFT or 1))


def is_blank(shown: Image.Image) -> bool:
    return bool(np.ptp(np.asarray(reduced(shown)), axis=(0, 1)).max() <= _BLANK)


def _ground(layer: Image.Image) -> int:
    """White, unless a part of the content's outline would vanish in it."""
    grey, alpha = np.moveaxis(np.asarray(reduced(layer).convert("LA"), int), -1, 0)
    is_content = alpha > alpha.max() // 8
    is_edge = np.diff(is_content, axis=0, prepend=True) | np.diff(is_content, axis=1, prepend=True)
    outline = grey[is_content & is_edge]
    lost = [(abs(outline - ground) < _CONTRAST).sum() / max(len(outline), 1) for ground in _GROUNDS]
    return _GROUNDS[np.maximum(lost, _HARMLESS).argmin()]


def _srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, (_ground(layer),) * 3)
        image.paste(layer, mask=layer)
    mode = image.mode if image.mode in ("L", "CMYK") else "RGB"
    transform = _to_srgb(profile, mode) if isinstance(profile, bytes) else None
    return transform.apply(image.convert(mode)) if transform else image.convert("RGB")


@functools.lru_cache(8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to do. Like a viewer, this passes over a profile that is unfit."""
    with contextlib.suppress(OSError, ImageCms.PyCMSError):
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not ImageCms.getProfileDescription(own).startswith("sRGB"):
            return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None
