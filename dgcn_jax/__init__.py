"""Image captioning with graph networks, in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime.process import disable_telemetry
from dgcn_jax.values import Facts, Regions

if TYPE_CHECKING:
    from dgcn_jax.api.captioner import Captioner, read_facts
    from dgcn_jax.api.steps import audit, compare, evaluate, prepare, score, train
    from dgcn_jax.captioning.description import Caption, Description
    from dgcn_jax.data.scenes import make_scene
    from dgcn_jax.experiment.tables import Comparison

disable_telemetry()

__version__ = "0.1.0"
__all__ = [
    "Caption",
    "Captioner",
    "Comparison",
    "Description",
    "DgcnError",
    "Facts",
    "Regions",
    "audit",
    "compare",
    "evaluate",
    "make_scene",
    "prepare",
    "read_facts",
    "score",
    "train",
]
_MODULES = {
    "Caption": "captioning.description",
    "Captioner": "api.captioner",
    "Comparison": "experiment.tables",
    "Description": "captioning.description",
    "make_scene": "data.scenes",
    "read_facts": "api.captioner",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `dgcn --help` does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MODULES.get(name, "api.steps")
    return getattr(importlib.import_module(f"dgcn_jax.{module}"), name)
