"""The files below a user's folder, and the photos that caption files can name."""

import dataclasses
import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.digests import digest

RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc"),
    *(".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2"),
    *(".srf", ".srw", ".x3f"),
)
UNSUPPORTED_SUFFIXES = (".jxl", ".jxr", ".exr", *RAW_SUFFIXES)
"""Of photos that Pillow cannot decode. They are found all the same, so that they can be named."""
OTHER_PICTURES = (".svg", ".pdf", ".eps", ".ai", ".psd", ".xcf", ".ico", ".tga", ".hdr")
"""No caption file is taken to name one, but a folder's are named as unsupported."""
PHOTO_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG2000": (".jp2", ".j2k", ".jpf", ".jpx"),
}
"""By Pillow's names."""
PHOTO_SUFFIXES = frozenset(UNSUPPORTED_SUFFIXES).union(*PHOTO_FORMATS.values())
_SYSTEM_FOLDERS = {
    *("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found"),
    *("@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot", "~snapshot"),  # A NAS's.
}


def find_files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Those with one of `suffixes`, sorted by their path below `folder`. Links are followed.

    A camera's raw file is left out where the same photo lies beside it in another format.
    """
    try:
        paths = [path for path in _walk(folder, frozenset()) if path.suffix.lower() in suffixes]
    except OSError as error:
        raise DgcnError(f"Cannot list the files in {error.filename}: {error.strerror}.") from error
    raw = {path for path in paths if path.suffix.lower() in RAW_SUFFIXES}
    readable = set().union(*PHOTO_FORMATS.values()) if raw else ()
    developed = {path.with_suffix("") for path in paths if path.suffix.lower() in readable}
    paths = [path for path in paths if path not in raw or path.with_suffix("") not in developed]
    return dict(sorted((path.relative_to(folder).as_posix(), path) for path in paths))


def _walk(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in above:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name in _SYSTEM_FOLDERS:
            continue
        if path.is_dir():
            yield from _walk(path, above | {real})
        else:
            yield path


@dataclasses.dataclass
class Photos:
    """The photos on hand, by name. Those found inside a caption file are added."""

    files: dict[str, Path] = dataclasses.field(default_factory=dict)
    scratch: Path | None = None
    """Where to put those found inside a file. Without it they are only given names."""
    _contents: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(self, name: str, content: bytes) -> str:
        """Returns the photo's name. Its checksum stands in for none, and tells namesakes apart."""
        checksum = digest(content, algorithm="sha1")[:16]
        name = name or checksum
        if self._contents.setdefault(name, checksum) != checksum:
            suffix = PurePosixPath(name).suffix
            name = f"{name.removesuffix(suffix)}-{checksum}{suffix}"
        if self.scratch:
            file = self.files[name] = self.scratch / checksum
            try:
                if not file.exists():
                    file.write_bytes(content)
            except OSError as error:
                raise DgcnError(
                    f"Cannot unpack the photos into {self.scratch}: {error.strerror}. "
                    "Set TMPDIR to a folder with room for them."
                ) from None
        return name
