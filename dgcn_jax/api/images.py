"""What a caller may give as an image, to a photo or to checked features."""

import dataclasses
import io
import os
from pathlib import Path
from typing import IO, Any, TypeGuard

import numpy as np
from PIL import Image

from dgcn_jax.captioning.loop import UNNAMED
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import as_shown, from_pixels, open_photo, read_photo
from dgcn_jax.readers.features.region_checks import checked_regions
from dgcn_jax.storage.files import user_path
from dgcn_jax.values import Regions

Photo = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray
)
"""A path, a file's bytes, an open file, a PIL image, or [height, width, 3] of `uint8`."""
Input = Photo | Regions
"""A photo, or features: any other array of [regions, width], or `Regions`."""

_PIXELS = "a height x width x 3 array of uint8"


def _is_pixels(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.shape[2:] == (3,)


def is_features(given: Any) -> TypeGuard[Regions | np.ndarray]:
    return isinstance(given, Regions | np.ndarray) and not _is_pixels(given)


def is_one_image(given: Any) -> bool:
    """Most of these can be iterated, and would pass for a list of images."""
    kinds = str | os.PathLike | bytes | bytearray | memoryview | Image.Image | Regions
    return isinstance(given, kinds) or _is_pixels(given) or hasattr(given, "read")


def as_photo(given: Any) -> Path | Image.Image:
    """A path is left for the extractor's threads to read. An open file is read at once."""
    if isinstance(given, Image.Image):
        return given
    if isinstance(given, str | os.PathLike):
        return user_path(os.fsdecode(given))
    if isinstance(given, bytes | bytearray | memoryview):
        return read_photo(io.BytesIO(bytes(given)), UNNAMED)
    if _is_pixels(given):
        return from_pixels(given, UNNAMED)
    if isinstance(given, io.TextIOBase):
        raise DgcnError('The file is open as text. Open a photo with "rb".')
    if hasattr(given, "read"):
        name = getattr(given, "name", None)
        return read_photo(given, name if isinstance(name, str) else UNNAMED)
    raise DgcnError(
        f"A value of type {type(given).__name__} is no photo. Give a path, bytes, an open file, a "
        f"PIL image or {_PIXELS}; or features, as a NumPy array or `Regions`."
    )


def as_picture(given: Any) -> Image.Image:
    photo = as_photo(given)
    return open_photo(photo) if isinstance(photo, Path) else as_shown(photo, UNNAMED)


def as_features(given: Regions | np.ndarray, width: int | None) -> Regions:
    """`width` is that of the model's features, if it is known."""
    if isinstance(given, np.ndarray) and given.shape[-1:] != (width,) and _is_like_photo(given):
        raise DgcnError(
            f"An array of {given.dtype} with shape {given.shape} is neither a photo, which is "
            f"{_PIXELS}, nor this model's features."
        )
    regions = given if isinstance(given, Regions) else Regions(given)
    try:
        features = np.asarray(regions.features)
        boxes = None if regions.boxes is None else np.asarray(regions.boxes)
        embedding = None if regions.embedding is None else np.asarray(regions.embedding, np.float32)
        size = None if regions.size is None else np.asarray(regions.size, float).reshape(2)
    except (TypeError, ValueError) as error:
        raise DgcnError(
            f"The regions must hold arrays of numbers, and a size of two: {error}"
        ) from None
    checked = checked_regions(features, boxes, None, "The input")
    if size is not None and not np.isfinite(size).all():
        raise DgcnError("The regions' size holds NaN or infinity.")
    if embedding is not None:
        length = np.linalg.norm(embedding)
        if embedding.shape != checked.features.shape[1:] or not 0.99 < length < 1.01:
            raise DgcnError("The embedding must be one vector of length 1, as wide as a region.")
    return dataclasses.replace(
        regions, features=checked.features, boxes=checked.boxes, embedding=embedding
    )


def _is_like_photo(array: np.ndarray) -> bool:
    """Grey, with alpha, of floats, or with the colours first."""
    has_channels = array.ndim == 3 and (array.shape[2] <= 4 or array.shape[0] == 3)
    return has_channels or array.dtype == np.uint8
