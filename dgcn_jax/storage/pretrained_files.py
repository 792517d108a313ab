"""The files of a pretrained checkpoint in the `transformers` layout, and their digest."""

import contextlib
import functools
import json
from pathlib import Path, PurePath

from dgcn_jax.storage.digests import digest

CONFIG = "config.json"
IMAGE_PROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
"""Version 5 of `transformers` saves only the second, with the first one's settings inside."""
WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"


def settings_files(folder: Path) -> list[str]:
    """The model's, and the image processor's."""
    is_nested = not (folder / IMAGE_PROCESSOR).is_file() and (folder / PROCESSOR).is_file()
    return [CONFIG, PROCESSOR if is_nested else IMAGE_PROCESSOR]


def weight_files(folder: Path) -> list[str]:
    """The shards that an index lists, or else the one file."""
    if not (folder / WEIGHTS).is_file():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            shards = json.loads((folder / SHARD_INDEX).read_bytes())["weight_map"].values()
            return sorted({PurePath(shard).name for shard in shards})
    return [WEIGHTS]


def folder_digest(folder: Path) -> str | None:
    """Of the checkpoint in `folder`, if there is one. Unchanged files are read only once."""
    files = [folder / name for name in (*settings_files(folder), *weight_files(folder))]
    if not all(file.is_file() for file in files):
        return None
    return _files_digest(*((file.resolve(), file.stat().st_ctime_ns) for file in files))


@functools.cache
def _files_digest(*files: tuple[Path, int]) -> str:
    return digest(*(file for file, _ in files))
