"""Pretrained checkpoints in the `transformers` layout, read into Flax layers."""

import contextlib
import dataclasses
import json
import os
import re
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError, safe_open

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.hub import fetch
from dgcn_jax.storage import pretrained_files as layout
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import cache_folder, replacing
from dgcn_jax.storage.pretrained_files import folder_digest
from dgcn_jax.values import PRETRAINED, ExtractorSpec

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")
_NO_KEYS: Any = types.SimpleNamespace(params=lambda: None)
"""Given weights need none, and each key costs a call to the device."""


def _option(kind: str) -> str:
    return "`base`" if kind == PRETRAINED else "`weights`"


def _given(value: np.ndarray) -> nnx.Initializer:
    return lambda *_: jax.device_put(value)


class Checkpoint:
    """The weights and settings under a model hub name or in a local folder."""

    def __init__(self, source: str, revision: str | None = None, kind: str = "") -> None:
        """With no `revision`, the hub gives its newest. `kind` is the name in its spec."""
        self._source, self.revision = source, revision
        self._usual_files = [layout.CONFIG, layout.IMAGE_PROCESSOR, layout.WEIGHTS]
        if kind == PRETRAINED:
            self._usual_files.append("tokenizer.json")
        names = ", ".join(self._usual_files)
        self._remedy = f"Give {_option(kind)} a model hub name, or a folder with {names}."
        self.folder = folder = Path(source) if Path(source).is_dir() else self._download_all()
        settings, shards = layout.settings_files(folder), layout.weight_files(folder)
        if missing := [name for name in settings + shards if not (folder / name).is_file()]:
            raise self.refusal(f"has no {' or '.join(missing)}")
        self.config, processor = (self._settings(folder / name) for name in settings)
        self.preprocessing = processor.get("image_processor", processor)
        self._shard_of: dict[str, Path] = {}
        for name in shards:
            try:
                with safe_open(folder / name, "np") as shard:
                    self._shard_of |= dict.fromkeys(shard.keys(), folder / name)
            except (OSError, SafetensorError) as error:
                raise self.refusal(f"has a {name} that cannot be read ({error})") from error

    @property
    def digest(self) -> str:
        return str(folder_digest(self.folder))

    @property
    def names(self) -> list[str]:
        return list(self._shard_of)

    @contextlib.contextmanager
    def reading_settings(self) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise self.refusal(f"lacks the setting {error}") from error

    def refusal(self, cause: str) -> DgcnError:
        return DgcnError(f"The checkpoint {self._source} {cause}.", self._remedy)

    def file(self, name: str) -> Path:
        """One that only some uses need."""
        path = (self.folder if Path(self._source).is_dir() else self._download([name])) / name
        if not path.is_file():
            raise DgcnError(f"The checkpoint {self._source} has no {name}. Copy it there.")
        return path

    def _download_all(self) -> Path:
        folder = self._download([layout.CONFIG])
        self._download_either(layout.IMAGE_PROCESSOR, layout.PROCESSOR)
        self._download_either(layout.WEIGHTS, layout.SHARD_INDEX)
        return self._download(layout.weight_files(folder))

    def _download_either(self, usual: str, other: str) -> None:
        """Only if the hub has no `usual` file, since the other may lie beside it and not do."""
        try:
            self._download([usual])
        except DgcnError as error:
            if not isinstance(error.__cause__, EntryNotFoundError):
                raise
            try:
                self._download([other])
            except DgcnError:
                raise error from None

    def _download(self, names: Sequence[str]) -> Path:
        source, revision = self._source, self.revision
        if not _HUB_NAME.fullmatch(source) or Path(source).exists():
            raise self.refusal("is not a folder")
        if revision and not _COMMIT.fullmatch(revision):
            raise self.refusal(f"has no revision {revision!r}")
        wanted = self._usual_files if set(names) <= set(self._usual_files) else names
        command = f"hf download {source} {' '.join(wanted)} --revision {revision or 'main'}"
        remedy = f"To work offline, first run `{command}`. {self._remedy}"
        folder = fetch(source, names, revision, remedy)
        self.revision = folder.name  # So that later files are of the same commit.
        return folder

    def _settings(self, path: Path) -> dict[str, Any]:
        try:
            return {**json.loads(path.read_bytes())}
        except (OSError, ValueError, TypeError) as error:
            raise self.refusal(f"has a {path.name} that cannot be read ({error})") from error

    def __contains__(self, name: str) -> bool:
        return name in self._shard_of

    def __getitem__(self, name: str) -> np.ndarray:
        return self.as_stored(name).astype(np.float32, copy=False)

    def as_stored(self, name: str) -> np.ndarray:
        if name not in self:
            raise self.refusal(f"has no tensor {name}")
        with safe_open(self._shard_of[name], "np") as shard:  # Kept open, it would stay in memory.
            return shard.get_tensor(name)

    def prefix_of(self, ending: str) -> str:
        """What precedes `ending` in a tensor's name, which depends on the head saved with it."""
        names = [name for name in self.names if name.endswith(ending)]
        if not names:
            raise self.refusal(f"has no tensor {ending}")
        return min(names).removesuffix(ending)

    def linear(self, name: str) -> nnx.Linear:
        """A linear layer, or a 1 x 1 convolution as one."""
        weight = self[f"{name}.weight"]
        kernel = weight.reshape(len(weight), -1).T
        return nnx.Linear(
            *kernel.shape,
            kernel_init=_given(kernel),
            bias_init=_given(self[f"{name}.bias"]),
            rngs=_NO_KEYS,
        )

    def layer_norm(self, name: str, epsilon: float) -> nnx.LayerNorm:
        scale = self[f"{name}.weight"]
        return nnx.LayerNorm(
            len(scale),
            epsilon=epsilon,
            scale_init=_given(scale),
            bias_init=_given(self[f"{name}.bias"]),
            rngs=_NO_KEYS,
        )


def pinned(spec: ExtractorSpec) -> ExtractorSpec:
    """With the digest of its weights as they are now, and the hub's newest revision of them."""
    if spec.revision:
        return spec
    folder = Checkpoint(spec.weights, kind=spec.name).folder
    if spec.is_local:
        _remember(folder)
    revision = None if spec.is_local else folder.name
    return dataclasses.replace(spec, revision=revision, digest=folder_digest(folder))


def checkpoint_of(spec: ExtractorSpec) -> Checkpoint:
    """The very weights that `spec` records. A folder may be any that this machine has used."""
    if spec.revision or (spec.weights and not spec.digest):
        return Checkpoint(spec.weights, spec.revision, spec.name)
    remedy = f"Give {_option(spec.name)} the folder with those weights (digest {spec.digest!s:.7})."
    if not spec.weights or (spec.is_local and not Path(spec.weights).exists()):
        for note in sorted(cache_folder().glob("weights/*")):
            place = os.fsdecode(note.read_bytes()) if note.stem == spec.digest else None
            if place and folder_digest(Path(place)) == spec.digest:
                return Checkpoint(place, kind=spec.name)
        place = spec.weights or "the model's folder"
        raise DgcnError(f"The features come from local weights, which are not in {place}.", remedy)
    checkpoint = Checkpoint(spec.weights, kind=spec.name)
    if folder_digest(checkpoint.folder) != spec.digest:
        raise DgcnError(f"{spec.weights} has other weights than the features come from.", remedy)
    _remember(checkpoint.folder)
    return checkpoint


def _remember(folder: Path) -> None:
    """Notes its place in the user's cache, since no exported model does."""
    place = os.fsencode(folder.resolve())
    note = cache_folder() / "weights" / f"{folder_digest(folder)}.{digest(place)[:16]}"
    with contextlib.suppress(OSError), replacing(note) as scratch:
        scratch.write_bytes(place)
