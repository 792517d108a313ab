"""How long `dgcn caption` takes over a finished archive, and to write XMP sidecars.

A stand-in takes the model's place, so the times leave out loading and running one.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import ExifTags, Image

from dgcn_jax import Caption, Description
from dgcn_jax.captioning.job import CaptionJob, Request
from dgcn_jax.captioning.loop import PhotoReader

FOLDER_PHOTOS = 500
_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"/>'
    b"</rdf:RDF></x:xmpmeta>"
)


class StandIn:
    identity, options, reads_facts = "stand-in", "", False

    def __init__(self) -> None:
        self.captioned = 0

    def extractor(self, weights: Path | None) -> Any:
        return None

    def check(self, regions: Any) -> Any:
        return regions

    def describe(self, images: Iterable[Any], count: int = 1) -> Iterator[tuple[Any, Description]]:
        for key, _ in images:
            self.captioned += 1
            caption = Caption(f"A dog runs along the beach with {self.captioned} children.", 0.5)
            yield key, Description.of((caption,), count, None, False)


def make_photos(folder: Path, count: int) -> None:
    """Small JPEGs, each with its own picture and a camera's EXIF. Their names repeat by folder."""
    random, exif = np.random.default_rng(0), Image.Exif()
    exif.update({ExifTags.Base.Make: "Zed", ExifTags.Base.Artist: "Ann Lee"})
    exif[ExifTags.Base.Copyright] = "(c) Ann Lee"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "1987:06:02 10:00:00"
    block = exif.tobytes()
    for n in range(count):
        photo = folder / f"{n // FOLDER_PHOTOS}/IMG_{n % FOLDER_PHOTOS}.jpg"
        photo.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(48, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(photo, exif=block, xmp=_XMP)


def measure(photos: int, sidecars: int) -> Iterator[tuple[str, float, int, int]]:
    """In the current folder. For each run: its name, seconds, captions and photos opened."""
    opened: set[str] = set()

    def note(event: str, arguments: tuple[object, ...]) -> None:
        """ExifTool gets a link to each photo that it reads."""
        if event in ("open", "os.symlink") and str(arguments[0]).endswith(".jpg"):
            opened.add(str(arguments[0]).rpartition("photos/")[2])

    make_photos(Path("all-photos"), photos)
    make_photos(Path("xmp-photos"), sidecars)
    sys.addaudithook(note)
    requests = {
        f"{photos:,} photos, --output": Request([Path("all-photos")], output=Path("all.csv")),
        f"{photos:,} photos, --sidecars": Request([Path("all-photos")], sidecars=True),
        f"{sidecars:,} photos, --xmp": Request([Path("xmp-photos")], xmp=True),
    }
    with mock.patch.object(PhotoReader, "inputs", lambda _, images: images):
        for name, request in requests.items():
            for run in ("first run", "rerun"):
                opened.clear()
                model, began = StandIn(), time.perf_counter()
                CaptionJob(model, request).run()
                yield f"{name}, {run}", time.perf_counter() - began, model.captioned, len(opened)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=50_000)
    parser.add_argument("--xmp", type=int, default=5_000, help="photos that get XMP sidecars")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_STATE_HOME"] = folder
        for name, seconds, captioned, opened in measure(args.photos, args.xmp):
            print(f"{name}: {seconds:.1f} s, {captioned:,} captioned, {opened:,} photos opened")


if __name__ == "__main__":
    main()
