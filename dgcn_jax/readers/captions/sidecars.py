"""A folder with a text file for each photo, beside it or in a tree like that of the photos."""

import collections
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.columns import Columns
from dgcn_jax.readers.captions.mentions import Row, Table
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.folders import find_files
from dgcn_jax.readers.names import PHOTO_SUFFIXES
from dgcn_jax.readers.user_text import read_user_text

_SUFFIXES = (".txt", ".caption")


def sidecar_table(folder: Path, options: CaptionOptions, photos: Collection[str]) -> Table:
    """Each line is a caption. `photos` give their names to sidecars that have none beside them."""
    wanted = {f".{kind.lower().lstrip('.')}" for kind in options.records} & set(_SUFFIXES)
    sidecars: dict[str, Path] = {}
    for name, path in find_files(folder, wanted or _SUFFIXES).items():
        if (other := sidecars.setdefault(posixpath.splitext(name)[0], path)) != path:
            flag = options.flag("records")
            raise DgcnError(
                f"{other} and {path.name} are of the same photo. "
                f"Say which kind to read with {flag} txt or {flag} caption."
            )
    if not sidecars:
        raise DgcnError(
            f"{folder} is a folder with no .txt or .caption files. Name the caption file in it."
        )
    photos = find_files(folder, PHOTO_SUFFIXES) or photos
    return Table(Columns(0, (1,)), _rows(sidecars, photos, options))


def _rows(
    sidecars: dict[str, Path], photos: Collection[str], options: CaptionOptions
) -> Iterator[Row]:
    by_stem = collections.defaultdict(list)
    for photo in photos:
        if photo not in sidecars:  # Else it has one of its own, such as `a.jpg.txt`.
            by_stem[posixpath.splitext(photo)[0]].append(photo)
    for stem, path in sidecars.items():
        name = by_stem[stem][0] if stem not in photos and len(by_stem[stem]) == 1 else stem
        text = read_user_text(path, options.encoding, options.flag("encoding"))
        yield str(path), {0: name, 1: [line for line in text.split("\n") if line.strip()] or ""}
