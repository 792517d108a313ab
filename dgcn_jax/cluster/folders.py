"""Folders that only the driver may have, such as a model's. Each node keeps a copy in its cache."""

import contextlib
import dataclasses
import logging
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from dgcn_jax.cluster.nodes import Node, on_each
from dgcn_jax.storage import pretrained_files
from dgcn_jax.storage.checksums import json_digest
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import cache_folder
from dgcn_jax.values import ExtractorSpec

log = logging.getLogger(__name__)

CHUNK_BYTES = 32 << 20


@dataclasses.dataclass(frozen=True)
class SentFolder:
    source: Path
    names: tuple[str, ...]
    digest: str

    @classmethod
    def of(cls, source: Path, names: Iterable[str]) -> Self:
        """Only the files with these `names` are sent."""
        digests = {name: digest(source / name) for name in sorted(names)}
        return cls(source, tuple(digests), json_digest(digests)[:32])

    @classmethod
    def of_weights(cls, spec: ExtractorSpec) -> Self | None:
        """None for those on the model hub, which each node fetches for itself."""
        from dgcn_jax.pretrained.weights import checkpoint_of

        if spec.revision or (checkpoint := checkpoint_of(spec)).revision:
            return None
        folder = checkpoint.folder
        names = pretrained_files.settings_files(folder) + pretrained_files.weight_files(folder)
        others = pretrained_files.SHARD_INDEX, "tokenizer.json"
        return cls.of(folder, names + [name for name in others if (folder / name).is_file()])

    @property
    def copy(self) -> Path:
        """On the node that asks."""
        return cache_folder() / "sent" / self.digest

    def send(self, nodes: Sequence[Node]) -> None:
        """To those that lack it, a chunk at a time."""
        import ray

        found = on_each(nodes, _is_here, self)
        if not (
            nodes := [node for node, is_there in zip(nodes, found, strict=True) if not is_there]
        ):
            return
        log.info(f"Sending {self.source} to the cluster. That is needed only once.")
        for name in self.names:
            with (self.source / name).open("rb") as file:
                for start in range(0, (self.source / name).stat().st_size or 1, CHUNK_BYTES):
                    on_each(nodes, _write, self, name, start, ray.put(file.read(CHUNK_BYTES)))
        on_each(nodes, _finish, self)


def _is_here(folder: SentFolder) -> bool:
    return folder.copy.is_dir()


def _write(folder: SentFolder, name: str, start: int, chunk: bytes) -> None:
    """In its place, since nodes that share a disk all write the same file."""
    path = folder.copy.with_suffix(".partial") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open("r+b") as file:
        file.seek(start)
        file.write(chunk)


def _finish(folder: SentFolder) -> None:
    scratch = folder.copy.with_suffix(".partial")
    with contextlib.suppress(OSError):  # Another node was first.
        scratch.rename(folder.copy)
    shutil.rmtree(scratch, ignore_errors=True)
