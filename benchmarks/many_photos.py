"""The driver's memory and time for `dgcn caption --ray --output`, as the photos grow in number.

It starts a cluster of two workers on this machine. A stand-in takes the model's place on them, and
the photos are tiny. The driver imports all that the command does.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.local_cluster import local_cluster
from benchmarks.reruns import FOLDER_PHOTOS, StandIn, make_photos
from dgcn_jax import Caption, Description
from dgcn_jax.captioning.job import CaptionJob, Request
from dgcn_jax.captioning.workers import Workers
from dgcn_jax.cluster.connection import connect
from dgcn_jax.cluster.pool import GPU_PART, spread

RUNS = {"first run": "one", "rerun": "one", "another model": "two"}


class StandInWorkers(Workers):
    def __init__(self, address: str) -> None:
        connect(address)

    def describe_all(
        self, options: Any, images: Iterable[Any], count: int, facts_of: Callable[..., Any]
    ) -> Iterator[Any]:
        def texts(items: list[Any]) -> list[str]:
            return [f"A dog runs along the beach, in {x.parent.name}/{x.stem}." for x, _ in items]

        items = ((key, (photo, facts_of(key))) for key, photo in images)
        for key, text in spread(lambda: texts, items, GPU_PART):
            yield key, None, Description.of([Caption(text, 0.5)], count, None, False)


def link_photos(folder: Path, count: int) -> None:
    """Every folder has links to the same few files, which are quick to make."""
    make_photos(folder, min(count, FOLDER_PHOTOS))
    for n in range(1, count // FOLDER_PHOTOS):
        shutil.copytree(folder / "0", folder / str(n), copy_function=os.link)


def drive(address: str, folder: Path, identity: str) -> tuple[float, float, float]:
    """In a process of its own: its seconds, its CPU seconds, and its peak memory in MB."""
    os.environ["XDG_STATE_HOME"] = str(folder)
    model, workers = StandIn(), StandInWorkers(address)
    model.identity, began, used = identity, time.perf_counter(), time.process_time()
    CaptionJob(model, Request([folder / "photos"], output=folder / "all.csv"), workers).run()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return time.perf_counter() - began, time.process_time() - used, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[50_000, 500_000])
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    args = parser.parse_args()
    with local_cluster(2) as cluster:
        os.environ.update(cluster.environment)
        for count in args.photos:
            with contextlib.ExitStack() as stack:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                link_photos(folder / "photos", count)
                spawn = multiprocessing.get_context("spawn")
                drivers = stack.enter_context(ProcessPoolExecutor(1, spawn, max_tasks_per_child=1))
                for run in args.runs:
                    found = drivers.submit(drive, cluster.address, folder, RUNS[run]).result()
                    figures = "{:.1f} s, {:.1f} s of the driver's CPU, {:.0f} MB".format(*found)
                    print(f"{count:,} photos, {run}: {figures}", flush=True)


if __name__ == "__main__":
    main()
