"""ImageCaptioning.pytorch's folders: `<id>.npz` features, and `<id>.npy` boxes in another."""

import functools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.features.region_checks import MAX_IMAGE_BYTES, check_bytes, checked_regions
from dgcn_jax.values import FeatureEntry, Regions

SUFFIXES = (".npz", ".npy")
_KEYS = ("feat", "z", "features")


def read_array_files(
    folder: Path, names: Sequence[str], box_folders: Sequence[Path]
) -> Iterator[FeatureEntry]:
    """Without `box_folders`, the boxes of `x_att` are those in `x_box`, if that exists."""
    full = folder if folder.name.endswith(("_att", "_box")) else folder.resolve()
    stem, _, kind = full.name.rpartition("_")
    if kind == "box" and full.with_name(f"{stem}_att").is_dir():
        raise DgcnError(f"{folder} holds boxes. Give {stem}_att to `features`.")
    if kind == "att" and not box_folders and full.with_name(f"{stem}_box").is_dir():
        box_folders = [full.with_name(f"{stem}_box")]
    return (_entry(folder / name, box_folders) for name in names)


def _entry(path: Path, box_folders: Sequence[Path]) -> FeatureEntry:
    candidates = [folder / f"{path.stem}.npy" for folder in box_folders]
    boxes = next(filter(Path.exists, candidates), next(iter(candidates), None))
    stamp = "-".join(_checksum(file) for file in (path, boxes) if file)
    return FeatureEntry(path.stem, str(path), stamp, functools.partial(_load, path, boxes))


def _checksum(path: Path) -> str:
    try:
        with path.open("rb") as file:
            if path.suffix == ".npz":
                # The archive's directory has them, so the arrays stay unread.
                return "".join(f"{member.CRC:08x}" for member in zipfile.ZipFile(file).infolist())
            return f"{zlib.crc32(file.read(min(path.stat().st_size, MAX_IMAGE_BYTES))):08x}"
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return "damaged"


def _load(path: Path, boxes: Path | None) -> Regions:
    if boxes and not boxes.exists():
        raise DgcnError(f"{path} has no boxes: {boxes} does not exist.")
    return checked_regions(_array(path), _array(boxes) if boxes else None, None, str(path))


def _array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            if path.suffix != ".npz":
                check_bytes(path.stat().st_size, str(path))
                return np.lib.format.read_array(file, allow_pickle=False)
            archive = zipfile.ZipFile(file)
            members = {member.filename.removesuffix(".npy"): member for member in archive.filelist}
            member = next((members[key] for key in _KEYS if key in members), None)
            if member is None:
                raise DgcnError(
                    f"{path} has no array named {', '.join(_KEYS)}. It has {list(members)!r:.200}."
                )
            check_bytes(member.file_size, str(path))
            with archive.open(member) as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)
    except DgcnError:
        raise
    # zipfile, zlib and NumPy's header parser raise a dozen kinds of error on damaged bytes.
    except Exception as error:
        raise DgcnError(f"{path} is damaged or not an array of numbers: {error}.") from None
