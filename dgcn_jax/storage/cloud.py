"""Local stand-ins for gs:// folders, so that all other code works on local paths.

A bucket replaces one file atomically, but not a folder. So while a folder that is only of use
whole (a checkpoint, a model, a data set) is written or deleted, it holds the file `.incomplete`.
"""

import contextlib
import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.bucket import BucketFolder, Listing, Unreachable
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import cache_folder, locked, read_json, user_path, write_json

log = logging.getLogger(__name__)

OWNER, INCOMPLETE = ".owner", ".incomplete"
PATIENCE_MINUTES, PAUSE_SECONDS = 60, 30.0
_NOT_COPIED = re.compile(r"^\.|/\.incomplete$|\.orbax-checkpoint-tmp|/\.[^/]*\.partial(/|$)")
_CHECKPOINT = re.compile(r"checkpoints/[^/]+/\d+/")
_WHOLE_OR_USELESS = re.compile(rf"{_CHECKPOINT.pattern}|model[^/]*/|(?=dataset\.json$)")
_HEADER = re.compile(r"(config|dataset|model[^/]*/model)\.json$")


def is_remote(location: str) -> bool:
    return location.startswith("gs://")


def peek(location: str, name: str) -> bytes | None:
    """One file of a folder, if it is there, without copying the folder or taking it over."""
    if is_remote(location):
        return BucketFolder(location).read(name)
    path = user_path(location) / name
    return path.read_bytes() if path.is_file() else None


def local_copy(location: str) -> Path:
    """A local path as it is, or an up-to-date copy of a gs:// folder in the user's cache."""
    if not is_remote(location):
        return user_path(location)
    bucket = BucketFolder(location)
    folder = _cache(bucket) / "copy"
    with filelock.FileLock(f"{folder}.lock"):
        objects = bucket.listing()
        if INCOMPLETE in objects:
            raise DgcnError(
                f"{bucket.url} is only partly uploaded. "
                "Wait for the command that writes it, or run that command again."
            )
        if all(map(_NOT_COPIED.search, objects)):
            raise DgcnError(f"{bucket.url} is not a folder, or is empty. Check its name.")
        _pull(bucket, objects, folder)
    return folder


@contextlib.contextmanager
def mirrored(location: str) -> Iterator[tuple[Path, Callable[[], Any]]]:
    """Yields a local folder to work in, and a function that publishes it to `location`.

    Any thread may publish, and leaving the block does. The first change to be published takes a
    gs:// folder over, and the run that had it fails at its next.
    """
    if not is_remote(location):
        yield user_path(location), lambda: None
        return
    bucket = BucketFolder(location)
    folder = _cache(bucket) / "work"
    with locked(folder.with_suffix(".lock"), f"Another run is using {bucket.url}. Wait for it."):
        mirror = _Mirror(bucket, folder)
        try:
            yield folder, mirror.publish
        except BaseException as cause:
            try:
                mirror.publish()
            except DgcnError as error:
                if str(error) not in str(cause):
                    log.warning(f"The last upload failed. {error}")
            raise
        while not mirror.publish():
            time.sleep(PAUSE_SECONDS)


class _Mirror:
    """It deletes only checkpoints, results, and objects whose local copies the run has deleted."""

    def __init__(self, bucket: BucketFolder, folder: Path) -> None:
        """Copies the bucket, unless its last owner left work here that an outage kept back."""
        self._bucket, self._folder, self._unsent = bucket, folder, folder.with_suffix(".unsent")
        self._busy, self._outage_began = threading.Lock(), 0.0
        self._owner, self._token = self._read_owner(), uuid.uuid4().hex
        objects = bucket.listing()
        is_empty = all(map(_NOT_COPIED.search, objects))
        if not (is_empty or "config.json" in objects or "dataset.json" in objects):
            raise DgcnError(f"{bucket.url} holds other files. Give a new or empty folder.")
        if self._unsent.exists() and self._owner in (left := read_json(self._unsent))["owners"]:
            self._sent: dict[str, str] = left["sent"]
            self._note_unsent()
        else:
            self._unsent.unlink(missing_ok=True)
            _pull(bucket, objects, folder)
            self._sent = _stamps(folder)

    def publish(self) -> bool:
        """Whether it succeeded. An outage is borne for a while, and the next call makes it good."""
        with self._busy:
            try:
                if (local := _stamps(self._folder)) != self._sent:
                    self._take_over()
                    self._send(local)
            except Unreachable as error:
                self._note_unsent()
                kept = "The work is kept on this machine, where the same command goes on from it."
                if not self._outage_began:
                    self._outage_began = time.time()
                    log.warning(f"{error} Trying again for {PATIENCE_MINUTES} minutes. {kept}")
                if time.time() - self._outage_began >= 60 * PATIENCE_MINUTES:
                    raise DgcnError(error, kept) from None
                return False
            self._unsent.unlink(missing_ok=True)
            self._outage_began = 0.0
            return True

    def _note_unsent(self) -> None:
        """The local work stays good for as long as no other run takes the folder over."""
        write_json(self._unsent, {"owners": [self._owner, self._token], "sent": self._sent})

    def _read_owner(self) -> str:
        return (self._bucket.read(OWNER) or b"").decode(errors="replace")

    def _check_owner(self) -> None:
        if self._read_owner() not in (self._owner, self._token):
            raise DgcnError(
                f"A newer run has taken over {self._bucket.url}, so this one stops. "
                "Give each run its own folder."
            )

    def _take_over(self) -> None:
        """Checkpoints and results that this run's copy lacks are the last owner's, and must go."""
        self._check_owner()
        if self._owner != self._token:
            self._bucket.write(OWNER, self._token.encode())
            self._sent = {
                name: self._sent.get(name, "")
                for name in self._bucket.listing()
                if name in self._sent or _CHECKPOINT.match(name) or name == "results.json"
            }
            self._owner = self._token

    def _send(self, local: dict[str, str]) -> None:
        """In an order that leaves a folder to resume from, wherever a kill stops it."""
        bucket, folder = self._bucket, self._folder
        changed = {name for name in local if local[name] != self._sent.get(name)}
        gone = self._sent.keys() - local.keys()
        self._sent |= dict.fromkeys(changed, "")  # If this fails, the next sends or deletes them.
        headers = set(filter(_HEADER.match, changed))
        growing = {name for name in changed if name.startswith(("metrics.jsonl", "tensorboard/"))}
        indexes = {name for name in changed if name.startswith("features/index-")}
        results = changed & {"results.json"}
        bucket.delete(gone & {"results.json"})  # It vouches for the rest: first to go, last to come
        with self._marked(changed) as marked:
            bucket.upload(folder, headers)  # Or a restart would take the folder for another's.
            bucket.upload(folder, changed - headers - growing - indexes - results)
            bucket.upload(folder, indexes)
            for name in growing:
                bucket.write(name, (folder / name).read_bytes())
            self._check_owner()
            replaced = {name for name in gone if name.startswith(marked)}
            bucket.delete([name for name in replaced if not name.endswith(INCOMPLETE)])
        bucket.upload(folder, results)
        self._sent |= local
        with self._marked(gone - replaced):
            bucket.delete([name for name in gone - replaced if not name.endswith(INCOMPLETE)])
        self._sent = local

    @contextlib.contextmanager
    def _marked(self, names: set[str]) -> Iterator[tuple[str, ...]]:
        """Yields the folders that are incomplete while these files change, or if that fails."""
        folders = {match[0] for match in map(_WHOLE_OR_USELESS.match, names) if match}
        for folder in folders:
            self._bucket.write(folder + INCOMPLETE)
        yield tuple(folders)
        self._bucket.delete([folder + INCOMPLETE for folder in folders])


def _cache(bucket: BucketFolder) -> Path:
    label = re.sub(r"[^A-Za-z0-9]+", "-", bucket.url)[:80]
    folder = cache_folder() / f"{label}-{digest(bucket.url.encode())[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _pull(bucket: BucketFolder, objects: Listing, folder: Path) -> None:
    """Makes `folder` equal to the bucket's, less the incomplete checkpoints."""
    wanted = {
        name: info
        for name, info in objects.items()
        if not _NOT_COPIED.search(name)
        if not ((step := _CHECKPOINT.match(name)) and step[0] + INCOMPLETE in objects)
    }
    folder.mkdir(exist_ok=True)
    for path in sorted(folder.rglob("*"), reverse=True):  # A folder comes after its contents.
        name = path.relative_to(folder).as_posix()
        if name in wanted and path.is_file() or name.startswith("."):
            continue
        if not path.is_dir():
            path.unlink()
        elif not any(path.iterdir()):  # Orbax takes even an empty folder for a checkpoint.
            path.rmdir()
    bucket.download(folder, wanted)


def _stamps(folder: Path) -> dict[str, str]:
    """By name, a text that changes with the file."""
    stamps = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        with contextlib.suppress(FileNotFoundError):
            if not _NOT_COPIED.search(name) and path.is_file():
                status = path.stat()
                stamps[name] = f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
    return stamps
