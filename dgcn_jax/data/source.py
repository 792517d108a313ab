"""Where the features of a data set, and so of a model, came from."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

from dgcn_jax.storage import upgrade
from dgcn_jax.storage.checksums import json_digest
from dgcn_jax.storage.pretrained_files import folder_digest
from dgcn_jax.values import ExtractorSpec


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

    @property
    def features(self) -> dict[str, "Source"]:
        """All that it gives, as a model would list them."""
        names = self.extractor.gives if self.extractor else ("box_features",)
        return dict.fromkeys(names, self)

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


def extractor_digest(spec: ExtractorSpec) -> str:
    """Of all that decides its output, wherever its weights lie."""
    weights = spec.revision or _digest_of(spec) or spec.weights
    return json_digest([spec.name, weights, spec.input_size, spec.grid, spec.regions, spec.form])


def _digest_of(spec: ExtractorSpec) -> str | None:
    """Where none was recorded, the folder may still be there."""
    return spec.digest or (folder_digest(Path(spec.weights)) if spec.is_local else None)


def _same_weights(a: ExtractorSpec, b: ExtractorSpec) -> bool:
    """By content or, where no digest was recorded, by what was."""
    if all(digests := [_digest_of(a), _digest_of(b)]):
        return digests[0] == digests[1]
    return upgrade.same_weights(a, b)
