"""Today's code beside the first release, from this clone's history. Above 1, today's is faster."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT, RELEASE = Path(__file__).resolve().parents[1], "b77126b"
PARTS = (
    "compiling",
    "compiling_loop",
    "second_paper",
    "second_paper_small",
    "input_from_disk",
    "input_kept",
    "rating",
)


def _run(code: Path, *arguments: object, cache: Path | None = None) -> str:
    caching = {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }
    settings = caching if cache else {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command, environment = [sys.executable, *map(str, arguments)], {"PYTHONPATH": str(code)}
    return subprocess.check_output(
        command, cwd=code, env=os.environ | environment | settings, text=True
    )


def _one_photo(code: Path, model: Path, photo: Path, cache: Path) -> float:
    """The whole process, once it has compiled."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        _run(code, "-m", "dgcn_jax", "caption", "--model", model, photo, cache=cache)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--one-photo",
        nargs=2,
        type=lambda path: Path(path).resolve(),
        metavar=("MODEL", "PHOTO"),
        help="also caption a photo, with a model that the release can open",
    )
    args = parser.parse_args()

    def report(name: str, then: float, now: float) -> None:
        print(f"{name:<18}{then:8.3f} s, now {now:7.3f} s: {then / now:.2f}", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        release, data = Path(scratch, "release"), Path(scratch, "data")
        subprocess.run(["git", "clone", "-q", "--shared", ROOT, release], check=True)
        subprocess.run(["git", "-C", release, "checkout", "-q", RELEASE], check=True)
        (release / "dgcn_jax/configs").symlink_to("../configs")
        if args.parts:
            _run(ROOT, "-m", "benchmarks.synthetic", data, 640, 9484)
        for part in args.parts:
            probe = ROOT / "benchmarks/probes.py", part, data
            report(part, *(float(_run(code, "-P", *probe)) for code in (release, ROOT)))
        if args.one_photo:
            (model, photo), cache = args.one_photo, Path(scratch, "compiled")
            report(
                "one_photo", *(_one_photo(code, model, photo, cache) for code in (release, ROOT))
            )


if __name__ == "__main__":
    main()
