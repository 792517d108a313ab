"""Whether a warmed-up captioner stalls, and how soon a second process has its first caption."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from dgcn_jax import Captioner
from dgcn_jax.readers.photos import find_photos

SIZES = 1, 2, 3, 7, 17
CHANGES: list[dict] = [
    {"prefix": "A photo of"},
    {"prefix": "Outdoors on a very sunny day"},
    {"prompt": "What is the main colour?"},
    {"prompt": "Say in a few words where this photo may have been taken."},
]
FIRST_CAPTION = "import sys, dgcn_jax; dgcn_jax.Captioner.load().caption(sys.argv[1])"


def seconds(task: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    task(*arguments)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help=f"a folder of {max(SIZES)} or more")
    photos = list(find_photos(parser.parse_args().photos).values())
    captioner = Captioner.load()
    print(f"Warm-up: {seconds(captioner.warm_up):.1f} s")
    for change, size in [*(({}, n) for n in SIZES), *((one, 1) for one in CHANGES)]:
        first, steady = (
            seconds(lambda x, n: captioner.using(**x).caption_all(photos[:n]), change, size)
            for _ in range(2)
        )
        print(f"{size} photos {change or ''}: first {first:.2f} s, again {steady:.2f} s")
    command = [sys.executable, "-c", FIRST_CAPTION, photos[0]]
    start = min(seconds(subprocess.check_call, command) for _ in range(2))
    print(f"Another process, from its start to its end after one caption: {start:.1f} s")


if __name__ == "__main__":
    main()
