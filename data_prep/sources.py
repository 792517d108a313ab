"""Finds a part of a data set on disk, unpacking or downloading it if need be."""

import dataclasses
import glob
from pathlib import Path

from data_prep.download import download
from data_prep.unpack import unpack
from dgcn_jax.errors import DgcnError

COCO = "http://images.cocodataset.org"


@dataclasses.dataclass(frozen=True)
class Source:
    patterns: tuple[str, ...]
    """Globs for a file of the unpacked part, the preferred layout first."""
    archives: tuple[str, ...]
    """Names that its archive may have. A download takes the first."""
    url: str | None = None
    by_hand: str = ""
    """How to get it, where there is no public address."""

    def find(self, raw: Path) -> Path | None:
        """The first match in `raw` or in a folder directly below it."""
        for pattern in self.patterns:
            for place in (pattern, f"*/{pattern}"):
                # Unlike Path.glob, this passes over hidden folders, such as a half-unpacked one.
                if found := next(glob.iglob(place, root_dir=raw), None):  # noqa: PTH207
                    return raw / found
        return None

    def is_in(self, raw: Path) -> bool:
        """Whether `get` would need no download."""
        return bool(self.find(raw)) or any((raw / name).exists() for name in self.archives)

    def get(self, raw: Path) -> Path:
        if found := self.find(raw):
            return found
        archive = next((raw / name for name in self.archives if (raw / name).exists()), None)
        if archive is None:
            if self.url is None:
                raise DgcnError(f"{raw} has no {self.patterns[0]}. {self.by_hand}")
            archive = raw / self.archives[0]
            download(self.url, archive)
        unpack(archive)
        if found := self.find(raw):
            return found
        raise DgcnError(f"{archive} does not hold {self.patterns[0]}. Delete it and get it again.")


def karpathy_split(data_set: str) -> Source:
    """The captions and splits of Karpathy and Fei-Fei (2015)."""
    return Source(
        (f"dataset_{data_set}.json",),
        ("caption_datasets.zip",),
        "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    )


def coco_photos(part: str) -> Source:
    return Source((f"{part}/*.jpg",), (f"{part}.zip",), f"{COCO}/zips/{part}.zip")
