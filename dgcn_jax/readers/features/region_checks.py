"""What the arrays of one image must satisfy, whichever feature format held them."""

import numpy as np

from dgcn_jax.errors import DgcnError
from dgcn_jax.values import Regions

MAX_REGIONS = 2048
MAX_IMAGE_BYTES = 64 * 2**20
"""The most that one image's row or array may take in a feature file."""
_LARGEST = float(np.finfo(np.float16).max)


def check_bytes(size: int, origin: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise DgcnError(f"{origin} is over the limit of {MAX_IMAGE_BYTES >> 20} MiB for one image.")


def checked_regions(
    features: np.ndarray, boxes: np.ndarray | None, size: tuple[int, int] | None, origin: str
) -> Regions:
    """Flattens a [rows, columns, width] grid. Raises DgcnError for what cannot be stored."""
    if features.dtype.kind not in "fiu" or (boxes is not None and boxes.dtype.kind not in "fiu"):
        raise DgcnError(f"{origin}: the features or boxes are not numbers.")
    if not features.size:
        raise DgcnError(f"{origin} has no regions.")
    if features.ndim not in (2, 3):
        hint = " A `_fc` folder has pooled vectors: give `_att`." if features.ndim == 1 else ""
        raise DgcnError(
            f"{origin}: the features have shape {features.shape}, not (regions, width) or "
            f"(rows, columns, width).{hint}"
        )
    features = features.reshape(-1, features.shape[-1])
    if len(features) > MAX_REGIONS:
        raise DgcnError(
            f"{origin} has {len(features):,} regions of width {features.shape[1]}, and the limit "
            f"is {MAX_REGIONS:,}. The width must be the last axis."
        )
    extremes = np.array([features.min(), features.max()], np.float64)
    if not np.isfinite(extremes).all():
        raise DgcnError(f"{origin}: the features hold NaN or infinity.")
    if (largest := np.abs(extremes).max()) > _LARGEST:
        raise DgcnError(
            f"{origin}: a feature reaches {largest:.6g}, and float16 stores up to {_LARGEST:.0f}. "
            "Scale the features down."
        )
    if boxes is not None:
        boxes = _checked_boxes(boxes, len(features), origin)
    return Regions(features.astype(np.float32, copy=False), boxes, size)


def _checked_boxes(boxes: np.ndarray, regions: int, origin: str) -> np.ndarray:
    if boxes.shape != (regions, 4):
        raise DgcnError(f"{origin} has {regions} regions, but boxes of shape {boxes.shape}.")
    with np.errstate(over="ignore"):
        boxes = boxes.astype(np.float32, copy=False)
    if not np.isfinite(boxes).all():
        raise DgcnError(f"{origin}: the boxes hold NaN or infinity.")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise DgcnError(
            f"{origin}: a box ends before it starts. Boxes are x1, y1, x2, y2, not x, y, width, "
            "height."
        )
    return boxes
