"""`dgcn prepare` on JPEGs of 12 megapixels, beside the same photos at 640 pixels."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dgcn_jax.readers.photos import find_photos, open_photo

SMALL, LARGE = (640, 480), (4000, 3000)
GRAIN = 8
"""Levels of noise, since an enlarged photo is smoother than a camera's, and decodes faster."""


def prepare_seconds(photos: Sequence[Path], size: tuple[int, int]) -> float:
    grain = np.random.default_rng(0).integers(0, GRAIN, (size[1], size[0], 1), np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "photos")).mkdir()
        for number, photo in enumerate(photos):
            pixels = np.maximum(np.asarray(open_photo(photo).resize(size)), grain) - grain
            Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=95)
            (folder / f"{number}.txt").write_text(f"Photo number {number}.")
        megabytes = np.mean([x.stat().st_size for x in folder.glob("*.jpg")]) / 1e6
        command = ["prepare", f"--captions={folder}", f"--out={scratch}/data"]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "dgcn_jax", *command], check=True, capture_output=True
        )
        seconds = time.perf_counter() - start
    print(f"{len(photos)} photos of {size}, {megabytes:.1f} MB each: {seconds:.1f} s")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of any photos, which are resized")
    photos = list(find_photos(parser.parse_args().photos).values())
    start = min(prepare_seconds(photos[:2], SMALL) for _ in range(2))
    small, large = (prepare_seconds(photos, size) for size in (SMALL, LARGE))
    after = (small - start) / (large - start)
    print(f"Large photos go {small / large:.0%} as fast, and {after:.0%} after the start.")


if __name__ == "__main__":
    main()
