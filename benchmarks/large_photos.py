"""`dgcn prepare` on JPEGs of 12 megapixels, beside the same photos at 640 pixels."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import Task, race
from dgcn_jax.photos.decoding import find_photos, open_photo

SMALL, LARGE = (640, 480), (4000, 3000)
ROUNDS = 3
GRAIN = 8
"""Levels of noise, since an enlarged photo is smoother than a camera's, and decodes faster."""


def preparing(photos: Sequence[Path], size: tuple[int, int], folder: Path) -> Task:
    grain = np.random.default_rng(0).integers(0, GRAIN, (size[1], size[0], 1), np.uint8)
    folder.mkdir()
    for number, photo in enumerate(photos):
        pixels = np.maximum(np.asarray(open_photo(photo).resize(size)), grain) - grain
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=95)
        (folder / f"{number}.txt").write_text(f"Photo number {number}.")
    megabytes = np.mean([x.stat().st_size for x in folder.glob("*.jpg")]) / 1e6
    print(f"{len(photos)} photos of {size}, {megabytes:.1f} MB each")

    def prepare() -> None:
        with tempfile.TemporaryDirectory() as out:
            command = ["-m", "dgcn_jax", "prepare", f"--captions={folder}", f"--out={out}/data"]
            subprocess.run([sys.executable, *command], check=True, capture_output=True)

    return prepare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of any photos, which are resized")
    photos = list(find_photos(parser.parse_args().photos).values())
    sets = {"start": (photos[:2], SMALL), "small": (photos, SMALL), "large": (photos, LARGE)}
    with tempfile.TemporaryDirectory() as scratch:
        tasks = {name: preparing(*one, Path(scratch, name)) for name, one in sets.items()}
        start, small, large = (timing.seconds for timing in race(tasks, ROUNDS).values())
    after = (small - start) / (large - start)
    print(f"Large photos go {small / large:.0%} as fast, and {after:.0%} after the start.")


if __name__ == "__main__":
    main()
