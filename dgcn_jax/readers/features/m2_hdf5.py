"""The HDF5 file of the Meshed-Memory Transformer (Cornia et al., 2020)."""

import functools
import zlib
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.features.region_checks import check_bytes, checked_regions
from dgcn_jax.values import FeatureEntry, Regions


def read_hdf5(path: Path) -> Iterator[FeatureEntry]:
    """Checks the file now, and reads it as the result is consumed."""
    try:
        with h5py.File(path, "r") as file:
            keys = [name.removesuffix("_features") for name in file if name.endswith("_features")]
    except (OSError, RuntimeError) as error:
        raise DgcnError(f"{path} is damaged or cut short: {error}.") from None
    if not keys:
        raise DgcnError(f"{path} has no arrays named <id>_features, as M2's HDF5 files do.")
    return _entries(path, keys)


def _entries(path: Path, keys: list[str]) -> Iterator[FeatureEntry]:
    with h5py.File(path, "r") as file:
        for key in keys:
            origin = f"{path} {key}_features"
            try:
                features = _array(file, f"{key}_features", path)
                boxes, cls_prob = (
                    _array(file, name, path) if name in file else None
                    for name in (f"{key}_boxes", f"{key}_cls_prob")
                )
            except DgcnError as error:
                yield FeatureEntry(key, origin, "damaged", functools.partial(_refuse, error))
                continue
            checksum = 0
            for array in (features, boxes, cls_prob):
                if array is not None:
                    checksum = zlib.crc32(array.data, zlib.crc32(b"%d" % len(array), checksum))
            load = functools.partial(_ranked, features, boxes, cls_prob, origin)
            yield FeatureEntry(key, origin, f"{checksum:08x}", load)


def _refuse(error: DgcnError) -> Regions:
    raise error


def _array(file: h5py.File, name: str, path: Path) -> np.ndarray:
    try:
        stored = file[name]
        if not isinstance(stored, h5py.Dataset) or stored.dtype.kind not in "fiu":
            raise DgcnError(f"{path} {name} is not an array of numbers.")
        check_bytes(stored.nbytes, f"{path} {name}")
        return np.ascontiguousarray(stored[()])
    except (OSError, KeyError, RuntimeError, TypeError) as error:
        raise DgcnError(f"{path} {name} is damaged: {error}.") from None


def _ranked(
    features: np.ndarray, boxes: np.ndarray | None, cls_prob: np.ndarray | None, origin: str
) -> Regions:
    """The regions, the most confident first."""
    regions = checked_regions(features, boxes, None, origin)
    if cls_prob is None:
        return regions
    count = len(regions.features)
    if len(cls_prob) != count or not cls_prob.size:
        raise DgcnError(f"{origin} has {count} regions, but cls_prob of shape {cls_prob.shape}.")
    order = np.argsort(-cls_prob.reshape(count, -1).max(axis=1).astype(float), kind="stable")
    return Regions(regions.features[order], None if regions.boxes is None else regions.boxes[order])
