"""Whether a warmed-up captioner stalls, and how soon a second process has its first caption."""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import timed
from dgcn_jax import Captioner
from dgcn_jax.photos.decoding import find_photos

SIZES = 1, 2, 3, 7, 17
CHANGES: list[dict] = [
    {"prefix": "A photo of"},
    {"prefix": "Outdoors on a very sunny day"},
    {"prompt": "What is the main colour?"},
    {"prompt": "Say in a few words where this photo may have been taken."},
]
OURS = "import dgcn_jax; print(dgcn_jax.Captioner.load(base=base).caption(photo))"
PLAIN_SCRIPT = (
    "from benchmarks.plain_script import BASE, caption_all, load; "
    "print(caption_all(*load(base or BASE), [photo]))"
)


def first_caption_seconds(photo: Path, code: str = OURS, base: str | None = None) -> float:
    given = f"photo, base = {str(photo.resolve())!r}, {base!r}"
    root = f"import sys; sys.path.insert(0, {str(Path(__file__).resolve().parents[1])!r})"
    command = [sys.executable, "-u", "-c", f"{root}; {given}; {code}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        caption, seconds = timed(process.stdout.readline)
    assert caption
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help=f"a folder of {max(SIZES)} or more")
    photos = list(find_photos(parser.parse_args().photos).values())
    captioner = Captioner.load()
    print(f"Warm-up: {timed(captioner.warm_up)[1]:.1f} s")
    for change, size in [*(({}, n) for n in SIZES), *((one, 1) for one in CHANGES)]:
        first, steady = (
            timed(lambda x, n: captioner.using(**x).caption_all(photos[:n]), change, size)[1]
            for _ in range(2)
        )
        print(f"{size} photos {change or ''}: first {first:.2f} s, again {steady:.2f} s")
    rounds = [(first_caption_seconds(x), timed(captioner.caption, x)[1]) for x in photos[:5]]
    start, steady = map(statistics.median, zip(*rounds, strict=True))
    print(f"Another process, from its start to its first caption: {start:.1f} s, not {steady:.1f}")


if __name__ == "__main__":
    main()
