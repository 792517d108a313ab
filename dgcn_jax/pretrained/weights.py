"""Pretrained checkpoints in the `transformers` layout, read into Flax layers."""

import dataclasses
import json
import re
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
from flax import nnx
from safetensors import SafetensorError, safe_open

from dgcn_jax.errors import DgcnError
from dgcn_jax.records import ExtractorSpec

FILES = ("config.json", "preprocessor_config.json", "model.safetensors")

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")
_NO_KEYS: Any = types.SimpleNamespace(params=lambda: None)
"""Given weights need none, and each key costs a call to the device."""


def _given(value: np.ndarray) -> nnx.Initializer:
    return lambda *_: jax.device_put(value)


def _refusal(source: str, cause: str) -> DgcnError:
    return DgcnError(
        f"The checkpoint {source} {cause}.",
        "Give --weights a model hub name, or a folder with the extractor's "
        f"{', '.join(FILES[:-1])} and {FILES[-1]}.",
    )


def _from_hub(source: str, name: str, revision: str | None) -> Path:
    """The folder in the hub's cache that now holds the file. It is named after the commit."""
    if not _HUB_NAME.fullmatch(source) or Path(source).exists():
        raise _refusal(source, "is not a folder")
    if revision and not _COMMIT.fullmatch(revision):
        raise _refusal(source, f"has no revision {revision!r}")
    kept = revision and huggingface_hub.try_to_load_from_cache(source, name, revision=revision)
    if revision and isinstance(kept, str):  # Spares the start of an HTTP client.
        return Path(kept).parent
    try:
        # By name, since a mirror of the hub may serve files and no listing of them.
        return Path(huggingface_hub.hf_hub_download(source, name, revision=revision)).parent
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        what = f"it at revision {revision}" if revision else "it"
        cause = f"is not a folder, and the model hub did not deliver {what}"
        raise _refusal(source, f"{cause} ({type(error).__name__})") from error


def pinned(spec: ExtractorSpec) -> ExtractorSpec:
    """With the hub's newest revision, unless it has one or its weights are a folder."""
    if spec.revision or Path(spec.weights).is_dir():
        return spec
    return dataclasses.replace(spec, revision=_from_hub(spec.weights, FILES[0], None).name)


class Checkpoint:
    """The weights and settings under a model hub name or in a local folder."""

    def __init__(self, source: str, revision: str | None = None) -> None:
        """With no `revision`, the hub gives its newest."""
        self._source, self._revision = source, revision
        self.folder = folder = Path(source) if Path(source).is_dir() else self._download(FILES)
        if missing := [name for name in FILES if not (folder / name).is_file()]:
            raise self.refusal(f"has no {' or '.join(missing)}")
        self.config = self._settings(folder / FILES[0])
        self.preprocessing = self._settings(folder / FILES[1])
        try:
            self._file = safe_open(folder / FILES[2], "np")
        except (OSError, SafetensorError) as error:
            raise self.refusal(f"has a {FILES[2]} that cannot be read ({error})") from error
        self._names = frozenset(self._file.keys())

    def refusal(self, cause: str) -> DgcnError:
        return _refusal(self._source, cause)

    def file(self, name: str) -> Path:
        """One that only some uses need."""
        path = (self.folder if Path(self._source).is_dir() else self._download([name])) / name
        if not path.is_file():
            raise DgcnError(f"The checkpoint {self._source} has no {name}. Copy it there.")
        return path

    def _download(self, names: Sequence[str]) -> Path:
        for name in names:
            folder = _from_hub(self._source, name, self._revision)
            self._revision = folder.name  # So that all files are of one commit.
        return folder

    def _settings(self, path: Path) -> dict[str, Any]:
        try:
            return {**json.loads(path.read_bytes())}
        except (OSError, ValueError, TypeError) as error:
            raise self.refusal(f"has a {path.name} that cannot be read ({error})") from error

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise self.refusal(f"has no tensor {name}")
        return self._file.get_tensor(name).astype(np.float32, copy=False)

    def prefix_of(self, ending: str) -> str:
        """What precedes `ending` in a tensor's name, which depends on the head saved with it."""
        names = [name for name in self._names if name.endswith(ending)]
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
