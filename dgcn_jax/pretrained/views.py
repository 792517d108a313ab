"""Photos resized as the `transformers` processor of each checkpoint does it."""

import dataclasses

import numpy as np
from jaxtyping import UInt8
from PIL import Image

_WHOLE_RESIZE_PIXELS = 4_000_000


@dataclasses.dataclass(frozen=True)
class View:
    """What a network sees of a photo."""

    pixels: UInt8[np.ndarray, "rows columns 3"]
    """One of a few static shapes, padded below and to the right."""
    extent: tuple[int, int]
    """The rows and columns that are not padding."""
    area: tuple[float, float, float, float]
    """The part of the photo that they show, as x1, y1, x2, y2."""
    size: tuple[int, int]
    """The photo's width and height."""

    def scaled_to(self, size: tuple[int, int]) -> "View":
        """The same view of a photo that has another size."""
        x1, y1, x2, y2 = self.area * np.tile(np.divide(size, self.size), 2)
        return dataclasses.replace(self, area=(x1, y1, x2, y2), size=size)


def squeezed(photo: Image.Image, side: int, resample: int) -> View:
    """The whole photo as a square."""
    pixels = np.asarray(photo.resize((side, side), resample))
    return View(pixels, (side, side), (0, 0, *photo.size), photo.size)


def centre_cropped(photo: Image.Image, side: int, resample: int, share: float) -> View:
    """The central square that covers `share` of the photo's shorter side."""
    width, height = (int(int(side / share) * length / min(photo.size)) for length in photo.size)
    left, top = (width - side) // 2, (height - side) // 2
    x, y = photo.width / width, photo.height / height
    area = (left * x, top * y, (left + side) * x, (top + side) * y)
    if width * height <= _WHOLE_RESIZE_PIXELS:
        crop = photo.resize((width, height), resample).crop((left, top, left + side, top + side))
    else:  # A thin strip would grow to gigabytes. This gives the same up to rounding.
        crop = photo.resize((side, side), resample, box=area)
    return View(np.asarray(crop), (side, side), area, photo.size)


def fitted(photo: Image.Image, shortest: int, resample: int) -> View:
    """The whole photo in its own proportions, on the smallest of five canvases that holds it.

    The shorter side becomes `shortest`, unless the longer would then pass 1333 / 800 of that.
    """
    longest = shortest * 1333 // 800
    short, long = sorted(photo.size)
    target = longest * short / long if long / short * shortest > longest else shortest
    if round(target) != short:
        short, long = max(1, round(target)), int(target * long / short)
    limit = _whole_cells(longest + 1)
    # A photo whose shorter side already fits keeps its size, so a strip can be too long.
    long = min(long, limit)
    lengths = (_whole_cells(shortest), _whole_cells(shortest * 4 // 3), limit)
    canvas = (lengths[0], next(length for length in lengths if length >= long))
    extent = (short, long)
    if photo.height > photo.width:
        canvas, extent = canvas[::-1], extent[::-1]
    pixels = np.zeros((*canvas, 3), np.uint8)
    pixels[: extent[0], : extent[1]] = np.asarray(photo.resize(extent[::-1], resample))
    return View(pixels, extent, (0, 0, *photo.size), photo.size)


def _whole_cells(length: int) -> int:
    """Rounds up to the stride of a ResNet."""
    return -(-length // 32) * 32
