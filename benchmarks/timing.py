"""Contestants timed in turn, so that a machine's drift falls on all alike."""

import dataclasses
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from dgcn_jax.training.loop import Phase

Task = Callable[[], object]
"""Returns once its work is done on the device."""


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float
    """The median."""
    compile_seconds: float
    """How much longer the first call took."""


def timed(task: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    """Its result, and the seconds."""
    start = time.perf_counter()
    return task(*arguments), time.perf_counter() - start


def race(tasks: Mapping[str, Task], rounds: int) -> dict[str, Timing]:
    first = {name: timed(task)[1] for name, task in tasks.items()}
    later = [{name: timed(task)[1] for name, task in tasks.items()} for _ in range(rounds)]
    medians = {name: statistics.median(times[name] for times in later) for name in tasks}
    for name, median in medians.items():
        print(f"  {name}: {1000 * median:,.1f} ms, first call {first[name]:.1f} s", file=sys.stderr)
    return {name: Timing(median, max(first[name] - median, 0)) for name, median in medians.items()}


def stepping(phase: Phase, batches: Sequence[Any]) -> Task:
    """Steps count on from round to round, so each round draws other samples."""
    state, steps = phase.mesh.place(phase.first_state()), itertools.count()

    def run() -> None:
        nonlocal state
        for batch in batches:
            state, _ = phase.step(state, batch, next(steps))
        jax.block_until_ready(state)

    return run
