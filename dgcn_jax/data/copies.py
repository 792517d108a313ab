"""What a data set keeps of its photos: small upright copies, and thumbnails to find duplicates.

Thumbnails come from the photos, so what counts as a duplicate does not depend on the extractor.
"""

import contextlib
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image
from tqdm import tqdm

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.checksums import read_checked, sealed, unsealed, write_checked
from dgcn_jax.storage.digests import digest

SHORTER_SIDE = 256
TILE_SIDE = 512
"""The pretrained decoder learns from the copies, so they have all that it sees."""
MOST_STRETCH = 4
"""A longer photo is made smaller still, so that no copy is huge."""
QUALITY = 92
COPIES = f"photos/{'[0-9a-f]' * 2}/{'[0-9a-f]' * 18}.jpg"
"""A pattern that fits our copies, and no photo of the user's own that lies beside them."""
THUMBNAIL_SIDE = 12
MIN_COSINE = 0.9
"""Between two thumbnails' gradients. Copies of everyday photos pass 0.97, and others miss 0.85."""
MAX_GREY_CHANGE, MAX_MEAN_CHANGE = 24, 12
"""Of 255: in any one pixel, as where an animal enters a fixed view, and over all colours."""
BLANK = np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)
"""For an image without a photo. Having no gradient, it is like no other."""
_FILE = "thumbnails.safetensors"
_BLOCK = 256

Pixels = UInt8[np.ndarray, "side side 3"]


def photo_name(key: str, stamp: str) -> str:
    """Where below the data set a photo's copy lies. A changed photo gets a new name."""
    name = digest(f"{key}\n{stamp}".encode(errors="backslashreplace"), algorithm="sha1")
    return f"photos/{name[:2]}/{name[2:20]}.jpg"


def small_copy(photo: Image.Image, side: int = SHORTER_SIDE) -> bytes:
    scale = min(1, side / min(photo.size), MOST_STRETCH * side / max(photo.size))
    size = max(round(photo.width * scale), 1), max(round(photo.height * scale), 1)
    jpeg = io.BytesIO()
    photo.resize(size, Image.Resampling.BICUBIC).save(jpeg, "JPEG", quality=QUALITY)
    return sealed(jpeg.getvalue())


def is_intact(path: Path) -> bool:
    """A copy ends in its checksum, which viewers pass over."""
    content = path.read_bytes() if path.exists() else b""
    return bool(unsealed(content)) or upgrade.is_whole_copy(content)


class Thumbnail(NamedTuple):
    stamp: str
    """That of the stored features which it goes with."""
    pixels: Pixels


def thumbnail_pixels(photo: Image.Image) -> Pixels:
    return np.asarray(photo.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR))


def read_thumbnails(folder: Path) -> dict[str, Thumbnail]:
    """By key, also of images that have left the data set. Lost ones can be made again."""
    with contextlib.suppress(DgcnError, KeyError):
        arrays, metadata = read_checked(folder / _FILE)
        pairs = zip(json.loads(metadata["stamps"]).items(), arrays["pixels"], strict=True)
        return {key: Thumbnail(stamp, pixels) for (key, stamp), pixels in pairs}
    return {}


def write_thumbnails(folder: Path, thumbnails: Mapping[str, Thumbnail]) -> None:
    stamps = {key: thumbnails[key].stamp for key in sorted(thumbnails)}
    pixels = np.array([thumbnails[key].pixels for key in stamps], np.uint8)
    write_checked(folder / _FILE, {"pixels": pixels}, {"stamps": json.dumps(stamps)})


def features_digest(pooled: Float[np.ndarray, " width"]) -> str:
    return digest(pooled.tobytes())[:16]


def copy_labels(images: Sequence[tuple[str, Pixels]], start: int = 0) -> Int[np.ndarray, " images"]:
    """One label for all copies, of images given by their `features_digest` and thumbnail.

    The thumbnails before `start` are not compared among themselves.
    """
    firsts: dict[str, int] = {}
    labels = np.array([firsts.setdefault(features, n) for n, (features, _) in enumerate(images)])
    if not any(pixels.any() for _, pixels in images):
        return labels
    thumbnails = np.stack([pixels for _, pixels in images])
    gradients = _unit_gradients(thumbnails)
    for top in tqdm(range(start, len(images), _BLOCK), "Finding copies", delay=5, leave=False):
        cosines = gradients[top : top + _BLOCK] @ gradients[: top + _BLOCK].T
        for n, is_near in enumerate(cosines >= MIN_COSINE, top):
            near = np.flatnonzero(is_near[:n])
            near = near[labels[near] != labels[n]]
            if len(near) and len(same := near[_changes_little(thumbnails[near], thumbnails[n])]):
                labels[np.isin(labels, labels[same])] = labels[n]
    return labels


def _unit_gradients(thumbnails: Pixels) -> Float[np.ndarray, "images steps"]:
    grey = thumbnails.mean(axis=3, dtype=np.float32)
    steps = np.hstack([np.diff(grey, axis=axis).reshape(len(grey), -1) for axis in (1, 2)])
    return steps / np.linalg.norm(steps, axis=1, keepdims=True).clip(1e-6)


def _changes_little(thumbnails: Pixels, other: Pixels) -> np.ndarray:
    change = thumbnails.astype(np.int16) - other
    in_grey, in_all = abs(change.mean(axis=3)).max(axis=(1, 2)), abs(change).mean(axis=(1, 2, 3))
    return (in_grey <= MAX_GREY_CHANGE) & (in_all <= MAX_MEAN_CHANGE)
