"""The photos that a command names."""

from collections.abc import Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import find_photos
from dgcn_jax.readers.matching import match_photos
from dgcn_jax.records.origins import Photo
from dgcn_jax.values import CaptionedImage


def list_photos(
    paths: Sequence[Path], wanted: Sequence[CaptionedImage] | None = None
) -> list[Photo]:
    """Those in `paths`, which are photos and folders. Any `wanted` choose them, and give ids."""
    files: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise DgcnError(f"There is no photo or folder {path}.")
        for key, file in (find_photos(path) if path.is_dir() else {path.name: path}).items():
            first = files.setdefault(key, file)
            if first != file and not first.samefile(file):
                raise DgcnError(
                    f"{first} and {file} would both have the id {key}. "
                    "Give a folder that holds them both."
                )
    if not files:
        raise DgcnError(f"There are no photos in {', '.join(map(str, paths))}.")
    if wanted is None and len(paths) == 1:
        return [Photo(key, file, key) for key, file in files.items()]
    if wanted is None:
        once = {str(file.absolute()): key for key, file in sorted(files.items(), key=_depth)}
        return [
            Photo(key, file, key)
            for key, file in files.items()
            if once[str(file.absolute())] == key
        ]
    matched = match_photos(wanted, files)[0]
    return [Photo(image.id, files[key], key) for key, image in matched.items()]


def _depth(item: tuple[str, Path]) -> int:
    """A photo that is named twice, as by its folder and a parent of that, keeps the longer id."""
    return len(item[0])
