"""Single timings that run on today's code and on the first release's. Each prints its seconds."""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dgcn_jax

IS_RELEASE = not (Path(dgcn_jax.__file__).parent / "runtime").is_dir()
module: Callable[[str], Any] = importlib.import_module


def _setup(name: str, data: str, **fields: Any) -> Any:
    dataset = module("dgcn_jax.data.store").Dataset(Path(data))
    fields |= {"data.min_word_count": 1, "fine_tune.epochs": 0}
    if not IS_RELEASE:
        return module("benchmarks.setups").set_up(name, dataset, fields)
    files = module("dgcn_jax.config_files")
    config = files.with_variant(
        files.ConfigFile.named(name).values(fields | {"data.dir": data}), None
    )
    return module("dgcn_jax.training.setup").Setup(config, dataset)


def _phase(setup: Any) -> Any:
    return module("dgcn_jax.training.phases.supervised").supervised_phase(setup, None)


def _seconds(task: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    module("jax").block_until_ready(task())
    return clock() - start


def compiling(data: str) -> float:
    """One shape of `dual_gcn:paper`'s step, tracing included."""
    phase = _phase(_setup("dual_gcn:paper", data, **{"train.batch_images": 10}))
    arguments = phase.arguments(phase.mesh.place(phase.first_state()), phase.batch(0)[0], 0)
    return _seconds(lambda: phase.update.lower(*arguments).compile())


def compiling_loop(data: str) -> float:
    """The same with the layers left in their loop, as on an accelerator."""
    if not IS_RELEASE:
        module("dgcn_jax.models.stack").unrolls = lambda: False
    return compiling(data)


def second_paper_small(data: str) -> float:
    sizes = {"model.width": 256, "model.embedding": 256, "model.attention_width": 128}
    return second_paper(data, **sizes, **{"train.batch_images": 16})


def second_paper(data: str, **fields: Any) -> float:
    """A step of `context_attention:paper`: the mean of an epoch's, in all their shapes."""
    phase, times = _phase(_setup("context_attention:paper", data, **fields)), {}
    batches = [phase.batch(step)[0] for step in range(phase.spans[0].end)]
    state, shapes = phase.mesh.place(phase.first_state()), [b.text.inputs.shape for b in batches]

    def step(batch: Any) -> Any:
        nonlocal state
        state, _ = phase.step(state, batch, 0)
        return state

    for shape, batch in dict(zip(shapes, batches, strict=True)).items():
        step(batch)
        module("jax").block_until_ready(state)
        times[shape] = statistics.median(_seconds(partial(step, batch)) for _ in range(3))
    return statistics.mean(map(times.__getitem__, shapes))


def _input(data: str, in_memory: str) -> float:
    phase = _phase(_setup("dual_gcn:paper", data, **{"input.in_memory": in_memory}))

    def epoch() -> None:
        for step in range(phase.spans[0].end):
            module("jax").block_until_ready(phase.batch(step)[0])

    return statistics.median(_seconds(epoch, time.process_time) for _ in range(7))


def input_from_disk(data: str) -> float:
    """The CPU time of an epoch's batches of 50, placed on the device."""
    return _input(data, "no")


def input_kept(data: str) -> float:
    return _input(data, "yes")


def rating(data: str) -> float:
    """Eight untrained reviewers of the default preset, whose captions all run to the limit."""
    setup, reviews = _setup("dual_gcn", data), module("dgcn_jax.training.phases.cross_review")
    folds = reviews.assign_folds(setup)
    phase = reviews.reviewers_phase(setup, folds, range(8))
    times = [
        _seconds(lambda: reviews.review(setup, folds, range(8), phase.params)) for _ in range(4)
    ]
    return statistics.median(times[1:])


if __name__ == "__main__":
    module(f"dgcn_jax.{'' if IS_RELEASE else 'runtime.'}allocator").keep_freed_memory()
    print(globals()[sys.argv[1]](sys.argv[2]))
