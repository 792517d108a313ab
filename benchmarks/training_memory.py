"""Peak memory of an epoch on 36 x 2,048 features, as the data set grows tenfold."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SYNTHETIC = str(Path(__file__).resolve().with_name("synthetic.py"))
TINY = {"width": 16, "embedding": 16, "feedforward": 16, "encoder_layers": 0, "decoder_layers": 1}


def peak_megabytes(folder: str, *arguments: str) -> float:
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    child = subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=sys.stderr
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("A command failed.")
    return usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="*", default=[600, 6_000])
    flags = [f"--config.model.{name}={value}" for name, value in TINY.items()]
    flags += ["--config.curriculum.schedule=none", "--config.self_critical.epochs=0"]
    flags += ["--config.train.epochs=1", "--config.train.shapes=1", "--config.data.dir=data"]
    for images in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as scratch:
            peak_megabytes(scratch, SYNTHETIC, "data", str(images), "200")
            peak = peak_megabytes(scratch, "-m", "dgcn_jax.main", "--config=dual_gcn:small", *flags)
        features, bank = images * 36 * 4096 / 1e6, images * 4096 / 1e6
        print(f"{images:,} images ({features:.0f} MB, bank {bank:.0f} MB): peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
