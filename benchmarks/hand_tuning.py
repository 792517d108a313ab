"""What each piece of tuning for CPUs is worth: the time without it, over the time with it."""

import argparse
import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from dgcn_jax.runtime.allocator import keep_freed_memory


def _training(setup: Any) -> Callable[[], object]:
    from benchmarks.timing import stepping
    from dgcn_jax.training.supervised import supervised_phase

    phase = supervised_phase(setup, None)
    return stepping(phase, [phase.batch(0)[0]] * (1 if setup.config.model.width > 256 else 5))


def _beam(setup: Any) -> Callable[[], object]:
    generator, images = setup.generator, setup.stored().read(setup.data.images[:10], 10, True)
    inputs = [(generator.place(setup.first_params(0)), images)]
    return lambda: generator.best(inputs, 20, 5).block_until_ready()


def measure(data: Path, preset: str, pieces: bool) -> None:
    import jax

    from benchmarks.setups import set_up
    from benchmarks.timing import race
    from dgcn_jax.data.store import Dataset

    fields = {"data.min_word_count": 1, "data.words": "all", "train.batch_images": 16}
    make = functools.partial(set_up, preset, Dataset(data), fields)
    plain: dict[Any, dict[str, Any]] = {
        _training: {"custom_vjp": ("models.linear._product", lambda x, kernel: x @ kernel.T)},
        _beam: {
            "few rows": ("models.linear.FEW_ROWS", ()),
            "block top-k": ("inference.search._top", jax.lax.top_k),
        },
    }
    for work, patches in plain.items() if pieces else [(_training, {})]:
        tasks = {}
        for name, patch in {"as it is": None, **patches}.items():
            without = (
                mock.patch(f"dgcn_jax.{patch[0]}", patch[1]) if patch else contextlib.nullcontext()
            )
            with without:
                task = tasks[f"{preset}{work.__name__}, {name}"] = work(make())
                task()
        tuned, *others = race(tasks, 7).items()
        for name, timing in others:
            print(f"{name}: {timing.seconds / tuned[1].seconds:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="dual_gcn:small")
    parser.add_argument("--without-allocator", type=Path, metavar="DATA", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.without_allocator:
        measure(args.without_allocator, args.preset, pieces=False)
        return
    keep_freed_memory()

    from benchmarks.synthetic import write_dataset

    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(Path(scratch), 256, 9484)
        measure(Path(scratch), args.preset, pieces=True)
        print("With the allocator as it comes:", flush=True)
        flags = "--preset", args.preset, "--without-allocator", scratch
        subprocess.run([sys.executable, __file__, *flags], check=True)


if __name__ == "__main__":
    main()
