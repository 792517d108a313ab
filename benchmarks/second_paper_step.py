"""Peak memory of one step of `context_attention:paper`: batch 64, 100 nodes, the CNN frozen."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import jax

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.setups import set_up
from benchmarks.synthetic import write_dataset
from dgcn_jax.training.phases.supervised import supervised_phase


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        dataset = write_dataset(Path(scratch), 512, 10_478, regions=100)
        # One shape is the widest, which holds the longest captions.
        fields = {
            "data.min_word_count": 1,
            "train.shapes": 1,
            "fine_tune.epochs": 0,
        }
        phase = supervised_phase(set_up("context_attention:paper", dataset, fields), None)
        (batch, images), start = phase.batch(0), time.perf_counter()
        _, metrics = phase.step(phase.mesh.place(phase.first_state()), batch, 0)
    print(f"{images} images, loss {float(metrics['loss']):.2f}", end=", ")
    print(f"{time.perf_counter() - start:.0f} s with compilation, on {phase.mesh}")
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")
    if on_device := jax.devices()[0].memory_stats():
        print(f"Peak on the device: {on_device['peak_bytes_in_use'] / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
