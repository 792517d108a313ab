"""Which XMP sidecars are a photo's, and what a new one is called."""

import collections
import functools
import os
from pathlib import Path

from dgcn_jax.photos.folders import OTHER_PICTURES, PHOTO_SUFFIXES, RAW_SUFFIXES

_VIDEOS = (".mov", ".mp4", ".m4v", ".avi", ".mkv", ".mts", ".m2ts", ".mpg", ".3gp", ".webm", ".wmv")
_MEDIA = PHOTO_SUFFIXES.union(OTHER_PICTURES, _VIDEOS)


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def _stem(name: str) -> str:
    """Of `a.jpg`, `a.xmp` and `a.jpg.xmp` alike."""
    stem = name.removesuffix(name[name.rfind(".") :]) if "." in name else name
    return _stem(stem) if _suffix(name) == ".xmp" and _suffix(stem) in _MEDIA else stem


class Folder:
    """It is listed once. A sidecar that we may have added since is looked for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._by_stem: dict[str, list[str]] = collections.defaultdict(list)
        for name in sorted(os.listdir(path)):  # noqa: PTH208 (several times as fast)
            self._by_stem[_stem(name)].append(name)

    def raws(self, photo: str) -> list[str]:
        """A raw file is taken for the same picture."""
        return [x for x in self._by_stem[_stem(photo)] if _suffix(x) in RAW_SUFFIXES and x != photo]

    def _has_namesake(self, photo: str) -> bool:
        """Whether another photo or a video could own `a.xmp`."""
        others = set(self._by_stem[_stem(photo)]) - {photo, *self.raws(photo)}
        return any(_suffix(name) in _MEDIA for name in others)

    def sidecars(self, photo: str) -> list[Path]:
        """Those that exist of `a.jpg.xmp`, its raw file's `a.nef.xmp`, and `a.xmp`."""
        owners = [photo, *self.raws(photo)] + [_stem(photo)] * (not self._has_namesake(photo))
        listed = self._by_stem[_stem(photo)]
        found = []
        for owner in owners:
            own = f"{owner}.xmp".lower()
            names = [name for name in listed if name.lower() == own and name[:-4] == owner]
            found += [self._path / name for name in names or [f"{owner}.xmp"]]
        return list(filter(os.path.lexists, found))

    def new_sidecar(self, photo: str) -> Path:
        """Lightroom reads only a raw file's `a.xmp`. digiKam and darktable read `a.jpg.xmp`."""
        is_raw = _suffix(photo) in RAW_SUFFIXES or self.raws(photo)
        is_short = (is_raw or self._has_short_names) and not self._has_namesake(photo)
        return self._path / f"{_stem(photo) if is_short else photo}.xmp"

    @functools.cached_property
    def _has_short_names(self) -> bool:
        """Whether most sidecars of its photos are like `a.xmp`. Those of raw files all are."""
        lead = 0
        for stem, names in self._by_stem.items():
            suffixes = _MEDIA.intersection(map(_suffix, names))
            if suffixes and suffixes <= PHOTO_SUFFIXES.difference(RAW_SUFFIXES):
                lead += sum(1 if x[:-4] == stem else -1 for x in names if _suffix(x) == ".xmp")
        return lead > 0


class Folders(dict[Path, Folder]):
    def __missing__(self, path: Path) -> Folder:
        return self.setdefault(path, Folder(path))
