"""Where the features of a data set, and so of a model, came from."""

import dataclasses
import functools
from pathlib import Path, PurePath
from typing import Any, Literal

from dgcn_jax.storage import upgrade
from dgcn_jax.storage.digests import digest
from dgcn_jax.values import CHECKPOINT_FILES, ExtractorSpec


@dataclasses.dataclass(frozen=True)
class Source:
    kind: Literal["photos", "imported", "scenes"]
    extractor: ExtractorSpec | None = None
    files: tuple[str, ...] = ()
    """The names of imported feature files, for messages."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Source":
        fields = upgrade.extractor(stored)
        return cls(
            stored["kind"], ExtractorSpec(**fields) if fields else None, tuple(stored["files"])
        )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def exported(self) -> "Source":
        """As a model may tell it to anyone: with no path, and no file's name."""
        spec = self.extractor
        if spec and spec.is_local:
            spec = dataclasses.replace(spec, weights="", digest=_digest_of(spec))
        return Source(self.kind, spec)

    def matches(self, other: "Source") -> bool:
        """Whether their regions can be mixed. Only one of them may have embeddings too."""
        a, b = self.extractor, other.extractor
        if not (a and b):
            return self.kind == other.kind
        layouts = {(x.input_size, x.grid, x.regions, x.form == "global") for x in (a, b)}
        return len(layouts) == 1 and _same_weights(a, b)

    @property
    def embeds(self) -> bool:
        return self.extractor is not None and self.extractor.embeds

    def __str__(self) -> str:
        if spec := self.extractor:
            version = spec.revision or spec.digest
            weights = (spec.weights or "local weights") + (f"@{version[:7]}" if version else "")
            layout = f"{spec.grid} x {spec.grid} grid" if spec.grid else f"{spec.regions} regions"
            form = {"float32": ", no embedding", "global": ", global"}.get(spec.form or "", "")
            return f"{spec.name} ({weights}, {spec.input_size} pixels, {layout}{form})"
        if self.kind == "scenes":
            return "the built-in scenes"
        return f"imported files ({', '.join(self.files)})" if self.files else "imported files"


def folder_digest(folder: Path) -> str | None:
    """Of the checkpoint in `folder`, if there is one. Unchanged files are read only once."""
    files = [folder / name for name in CHECKPOINT_FILES]
    if not all(file.is_file() for file in files):
        return None
    return _files_digest(*((file.resolve(), file.stat().st_ctime_ns) for file in files))


@functools.cache
def _files_digest(*files: tuple[Path, int]) -> str:
    return digest(*(file for file, _ in files))


def _digest_of(spec: ExtractorSpec) -> str | None:
    """Where none was recorded, the folder may still be there."""
    return spec.digest or (folder_digest(Path(spec.weights)) if spec.is_local else None)


def _same_weights(a: ExtractorSpec, b: ExtractorSpec) -> bool:
    """By content or, where no digest was recorded, by what was."""
    if all(digests := [_digest_of(a), _digest_of(b)]):
        return digests[0] == digests[1]
    if not (a.weights and b.weights):
        return a.is_local and b.is_local
    if a.is_local or b.is_local:
        return PurePath(a.weights).name == PurePath(b.weights).name
    return a.weights.lower() == b.weights.lower() and len({a.revision, b.revision} - {None}) < 2
