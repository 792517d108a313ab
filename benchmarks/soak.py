"""Kills training at random moments, and checks that it always ends with an unbroken run's bytes."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = [
    *(sys.executable, "-m", "dgcn_jax", "train", "--config=dual_gcn"),
    *("--config.data.scenes=200", "--config.model.dropout=0.1", "--config.model.encoder_layers=0"),
    *("--config.model.decoder_layers=1", "--config.curriculum.folds=3"),
    *(
        "--config.train.epochs=4",
        "--config.self_critical.epochs=2",
        "--config.log.checkpoint_steps=7",
        "--config.log.report=False",
    ),
]


def start(workdir: Path) -> subprocess.Popen[str]:
    """Returns once the imports are done and the run has begun."""
    command = [*TRAIN, f"--workdir={workdir}"]
    run = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert run.stderr
    if not any("The model has" in line for line in run.stderr):
        sys.exit(f"The run in {workdir} did not start.")
    return run


def finish(run: subprocess.Popen[str], seconds: float | None = None) -> bool:
    """Whether it ended by itself within `seconds`. If not, it is killed."""
    try:
        _, errors = run.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        run.kill()
        run.communicate()
        return False
    if run.returncode:
        sys.exit(errors)
    return True


def weights(workdir: Path) -> dict[str, bytes]:
    return {
        file.parent.name: file.read_bytes() for file in workdir.glob("model*/weights.safetensors")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    dice, kills = random.Random(args.seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("compiling", "unbroken"):
            run, began = start(Path(scratch, name)), time.monotonic()
            finish(run)
        length, expected = time.monotonic() - began, weights(Path(scratch, "unbroken"))
        while kills < args.kills:
            workdir = Path(scratch, f"from-kill-{kills}")
            while not finish(
                start(workdir), dice.uniform(0, length) if kills < args.kills else None
            ):
                kills += 1
                saved = sorted(
                    workdir.glob("checkpoints/*/*"), key=lambda path: path.stat().st_mtime
                )
                newest = saved[-1].relative_to(workdir) if saved else "no checkpoint"
                print(f"Kill {kills}, after {newest}")
            if weights(workdir) != expected:
                sys.exit("The weights differ from the unbroken run's.")
            print(f"Finished with the same {len(expected)} weight files, byte for byte.")


if __name__ == "__main__":
    main()
