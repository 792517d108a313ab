"""The extractors on offer and their settings. Light enough to import for the command's help."""

import dataclasses
import logging
import os.path
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.values import MOST_OBJECTS, ExtractorSpec

log = logging.getLogger(__name__)

EXTRACTORS = {
    spec.name: spec
    for spec in (
        ExtractorSpec("siglip", "google/siglip-base-patch16-224", 224, grid=6, form="bfloat16"),
        ExtractorSpec("resnet50", "microsoft/resnet-50", 224, grid=6),
        ExtractorSpec("resnet101", "microsoft/resnet-101", 224, grid=6),
        ExtractorSpec("detr", "facebook/detr-resnet-50", 800, regions=36),
    )
}
"""Each extractor with its default settings."""

DETECTOR = dataclasses.replace(
    EXTRACTORS["detr"],
    input_size=480,
    regions=MOST_OBJECTS - 1,
    revision="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
)
"""For `model.regions=detr`. Its size is the least that DETR was trained at, and a grid's cells are
too large to tell apart what a larger one would add."""

DEFAULT_EXTRACTOR = "siglip"
RESNET_CROP = 224 / 256
"""The share of a photo's shorter side that a ResNet sees, unless its checkpoint names another."""

_RANGES = {"input_size": (32, 1600), "grid": (1, 32), "regions": (1, 100)}


def choose_spec(
    stored: ExtractorSpec | None, extractor: str | None = None, **settings: Any
) -> ExtractorSpec:
    """What the user leaves out is as the data set has it, or else today's default."""
    if stored and extractor in (None, stored.name):
        return make_spec(stored.name, stored, **settings)
    return _fastest_form(make_spec(extractor or DEFAULT_EXTRACTOR, **settings))


def _fastest_form(spec: ExtractorSpec) -> ExtractorSpec:
    """Only for SigLIP's default weights do we know that 8 bits do no harm."""
    if (spec.name, spec.weights) != ("siglip", EXTRACTORS["siglip"].weights):
        return spec

    import jax

    from dgcn_jax.pretrained import siglip_8bit

    if jax.default_backend() != "cpu":
        return spec
    if siglip_8bit.can_run():
        return dataclasses.replace(spec, form="8bit")
    log.info("On a CPU, installing dgcn_jax[cpu] would speed up extraction.")
    return spec


def make_spec(
    name: str,
    base: ExtractorSpec | None = None,
    *,
    weights: str | Path | None = None,
    grid: int | None = None,
    input_size: int | None = None,
    regions: int | None = None,
) -> ExtractorSpec:
    """The extractor `name`, with `base`'s or the default settings. Opens no checkpoint."""
    if name not in EXTRACTORS:
        raise DgcnError(f"`extractor={name}` is unknown. Choose from {', '.join(EXTRACTORS)}.")
    spec, default = base or EXTRACTORS[name], EXTRACTORS[name]
    for field, value in {"input_size": input_size, "grid": grid, "regions": regions}.items():
        if value is None:
            continue
        low, high = _RANGES[field]
        if getattr(default, field) is None:
            other = "`regions`" if default.regions else "`grid`"
            raise DgcnError(f"`{field}` does not apply to {name}, which takes {other}.")
        if not low <= value <= high:
            raise DgcnError(f"`{field}` must be from {low} to {high}, not {value}.")
        spec = dataclasses.replace(spec, **{field: value})  # type: ignore[arg-type]
    if weights is not None:
        if not str(weights).strip():
            raise DgcnError("`weights` is empty. Give a model hub name or a folder.")
        folder = os.path.expanduser(weights)  # noqa: PTH111 (pathlib raises on an unknown user)
        source = Path(folder).resolve() if os.path.isdir(folder) else weights  # noqa: PTH112
        spec = spec.with_weights(source)
    if name == "siglip" and spec.weights == default.weights and spec.input_size != 224:
        raise DgcnError(
            f"`input_size={spec.input_size}` does not fit {spec.weights}, which takes 224. "
            "Leave it out, or give `weights` that were trained at that size."
        )
    return spec
