"""Reads feature files and folders an image at a time, telling each one's format."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.features import array_files, bottom_up
from dgcn_jax.values import FeatureEntry

_MANY_IMAGES = re.compile(r".*\.(tsv(\.\d+)?|h5|hdf5)", re.IGNORECASE)
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FORMATS = "bottom-up TSV, M2's HDF5, or a folder of <id>.npz files"


def read_features(
    paths: Sequence[Path], box_folders: Sequence[Path] = ()
) -> Iterator[FeatureEntry]:
    """Checks every path now. A damaged entry raises only from its `load`, so the rest are read."""
    for folder in box_folders:
        if not folder.is_dir():
            raise DgcnError(f"`boxes={folder}` is not a folder. It should hold <id>.npy files.")
    sources, takes_boxes = [], False
    for path in paths:
        try:
            folder, names = (path, _listing(path)) if path.is_dir() else (path.parent, [path.name])
            arrays = [name for name in names if name.endswith(array_files.SUFFIXES)]
            others = [name for name in names if not name.endswith(array_files.SUFFIXES)]
            if not path.exists():
                raise DgcnError(f"`features={path}` does not exist.")
            sources += [_read_file(folder / name) for name in others]
        except OSError as error:
            raise DgcnError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
        if arrays:
            takes_boxes = True
            sources.append(array_files.read_array_files(folder, arrays, box_folders))
    if box_folders and not takes_boxes:
        raise DgcnError("`boxes` goes with folders of <id>.npz files. TSV and HDF5 hold their own.")
    return itertools.chain.from_iterable(sources)


def _listing(folder: Path) -> list[str]:
    visible = (path.name for path in folder.iterdir() if not path.name.startswith("."))
    names = [n for n in visible if n.endswith(array_files.SUFFIXES) or _MANY_IMAGES.fullmatch(n)]
    if not names:
        raise DgcnError(f"{folder} has no feature files directly in it. Give {_FORMATS}.")
    return sorted(names)


def _read_file(path: Path) -> Iterator[FeatureEntry]:
    with path.open("rb") as file:
        start = file.read(len(_HDF5_SIGNATURE))
    if not start:
        raise DgcnError(f"{path} is empty.")
    if start == _HDF5_SIGNATURE:
        from dgcn_jax.readers.features.m2_hdf5 import read_hdf5  # h5py is slow to import

        return read_hdf5(path)
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise DgcnError(f"{path} is an archive. Unpack it, and give {_FORMATS}.")
    if bottom_up.is_tsv(path):
        return bottom_up.read_tsv(path)
    raise DgcnError(
        f"{path} is in no feature format that dgcn reads. Give {_FORMATS}. A TSV row is "
        f"{', '.join(bottom_up.FIELDS)}."
    )
