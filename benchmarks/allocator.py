"""What our setting of the allocator is worth in a training step of `dual_gcn:small`."""

import subprocess
import sys
import tempfile
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from dgcn_jax.runtime.process import keep_freed_memory


def measure(allocator: str) -> None:
    if allocator == "ours":
        keep_freed_memory()

    from benchmarks.setups import set_up
    from benchmarks.synthetic import write_dataset
    from benchmarks.timing import race, stepping
    from dgcn_jax.training.phases.supervised import supervised_phase

    with tempfile.TemporaryDirectory() as scratch:
        dataset, words = write_dataset(Path(scratch), 256, 9484), {"data.words": "all"}
        setup = set_up("dual_gcn:small", dataset, words | {"data.min_word_count": 1})
        phase = supervised_phase(setup, None)
        race({allocator: stepping(phase, [phase.batch(0)[0]] * 5)}, 7)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        for allocator in ("ours", "as it comes"):
            subprocess.run([sys.executable, __file__, allocator], check=True)
