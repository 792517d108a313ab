"""One phase's Orbax checkpoints. This is the only file that imports Orbax.

A checkpoint holds whole arrays, which the leader writes in the background and sends to the other
hosts on a restart. So it fits any number of devices, and hosts need no shared file system.

Orbax's manager finds the steps, writes each whole or not at all, and deletes the old ones. It does
not notice changed bytes or fall back to the step before, so the checksum is ours. So is the
thread, since a bucket may be sent a step only once the manager has finished with the folder.
"""

import dataclasses
import functools
import logging
import shutil
import sys
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime import hosts
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.files import Workdir, read_json
from dgcn_jax.storage.os_errors import explained, known_cause
from dgcn_jax.values import PhaseId

log = logging.getLogger(__name__)

T = TypeVar("T")
KEPT = 2
_ALONE = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})


@dataclasses.dataclass
class Progress:
    step: int = 0
    best_step: int = 0
    best_score: float | None = None
    stale: int = 0
    """Validations in a row, in the last stage, that did not beat the best score."""


def _named(tree: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): x for path, x in leaves}


def _checksum(arrays: dict[str, np.ndarray], progress: Progress) -> int:
    total = zlib.crc32(repr(dataclasses.astuple(progress)).encode())
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).data, total)
    return total


@functools.cache
def _quieten_orbax() -> None:
    """An error that we report in a line would also print tracebacks.

    Orbax logs one, and TensorStore adds another for each array that was still under way.
    """
    report = sys.unraisablehook

    def unless_abandoned(failure: Any) -> None:
        if str(failure.exc_value) != "Event loop is closed":
            report(failure)

    logging.getLogger("absl").addFilter(lambda r: not (r.exc_info and "orbax" in r.pathname))
    sys.unraisablehook = unless_abandoned


class Checkpoints:
    def __init__(self, workdir: Workdir, phase: PhaseId) -> None:
        self._folder = workdir.path.resolve() / "checkpoints" / str(phase)
        self._publish = workdir.publish
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None

    @functools.cached_property
    def _manager(self) -> ocp.CheckpointManager:
        """The leader's alone."""
        _quieten_orbax()
        self._folder.mkdir(parents=True, exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT,
            create=False,
            cleanup_tmp_directories=True,
            lightweight_initialize=True,
            enable_async_checkpointing=False,
            save_root_metadata=False,
            multiprocessing_options=_ALONE,
        )
        handlers = {
            "arrays": ocp.PyTreeCheckpointHandler(multiprocessing_options=_ALONE),
            "progress": ocp.JsonCheckpointHandler("progress.json", multiprocessing_options=_ALONE),
        }
        return ocp.CheckpointManager(self._folder, options=options, item_handlers=handlers)

    def save(self, tree: Any, progress: Progress) -> None:
        """Begins to write arrays that are on the host, once the save before has ended."""
        self.wait()
        if hosts.is_leader():
            self._writing = self._writer.submit(self._write, tree, dataclasses.replace(progress))

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def check(self) -> None:
        """Raises if a save has failed, without waiting for one that is under way."""
        if self._writing and self._writing.done():
            self.wait()

    def _write(self, tree: Any, progress: Progress) -> None:
        arrays = _named(tree)
        header = {"progress": dataclasses.asdict(progress), "crc32": _checksum(arrays, progress)}
        items = {"arrays": ocp.args.PyTreeSave(arrays), "progress": ocp.args.JsonSave(header)}
        try:
            self._manager.save(progress.step, args=ocp.args.Composite(**items), force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise DgcnError(
                f"Could not save step {progress.step:,} in {self._folder}: {explained(error)}",
                "Earlier checkpoints are whole.",
            ) from None
        self._publish()

    def restore(self, like: T) -> tuple[T, Progress] | None:
        """The newest checkpoint that is whole, on every host."""
        arrays = _named(like)
        progress = hosts.on_leader(lambda: self._read_newest(arrays))
        if progress is None:
            return None
        tree = jax.tree.unflatten(jax.tree.structure(like), hosts.from_leader(arrays).values())
        return tree, Progress(**progress)

    def _read_newest(self, arrays: dict[str, np.ndarray]) -> dict[str, Any] | None:
        damaged = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            folder, wanted = self._folder / str(step), {"arrays": ocp.args.PyTreeRestore()}
            try:
                header = read_json(upgrade.progress_file(folder))
                stored = self._manager.restore(step, args=ocp.args.Composite(**wanted))["arrays"]
                whole = header["crc32"] == _checksum(stored, Progress(**header["progress"]))
            except Exception as error:  # Orbax and TensorStore raise many types on damaged files.
                if known_cause(error):
                    raise DgcnError(f"{folder} cannot be read: {explained(error)}") from None
                whole = False
            if not whole:
                log.warning(f"The checkpoint {folder} is damaged. Trying the one before it.")
                damaged.append(folder)
                continue
            for folder in damaged:
                shutil.rmtree(folder.with_name("damaged"), ignore_errors=True)
                folder.rename(folder.with_name("damaged"))
                self._manager.reload()
            arrays.update({name: np.asarray(stored[name]) for name in arrays})
            return header["progress"]
        if damaged:
            raise DgcnError(
                f"Every checkpoint in {self._folder} is damaged. Copy the folder again, or delete "
                "it to take that phase from its start."
            )
        return None
