"""The rows of the papers' tables: the fields that make each. `published.toml` has their figures.

Rows of several tables that are one model are declared in `ALIASES`.
"""

import dataclasses
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError


@dataclasses.dataclass(frozen=True)
class Table:
    number: int
    title: str
    source: str
    """Whose figures they are, and on what."""
    baseline: str
    published: Mapping[str, Sequence[float]]
    """BLEU-4 and CIDEr for each row's variant."""


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    """An alias resolves to the name that it stands for."""
    changes: Mapping[str, Any]


def _dual(
    objects: str, image: str, curriculum: bool, decoder: str = "transformer"
) -> dict[str, Any]:
    parts = {"model.object_input": objects, "model.image_input": image, "model.decoder": decoder}
    return parts | ({} if curriculum else {"curriculum.schedule": "none"})


def _relation(edges: str, context: bool = False, **more: Any) -> dict[str, Any]:
    fields = {"edges": edges, "context_attention": context, **more}
    return {f"model.{name}": value for name, value in fields.items()}


_FULL = _dual("graph", "graph", True)
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "dual_gcn": {
        "F_obj": _dual("features", "none", False),
        "GCN_obj": _dual("graph", "none", False),
        "F_obj+CL": _dual("features", "none", True),
        "GCN_obj+CL": _dual("graph", "none", True),
        "F_img+CL": _dual("none", "features", True),
        "GCN_img+CL": _dual("none", "graph", True),
        "GCN_obj+F_img+CL": _dual("graph", "features", True),
        "GCN_img+F_obj+CL": _dual("features", "graph", True),
        "Dual-GCN": _dual("graph", "graph", False),
        "Dual-GCN+LSTM+CL": _dual("graph", "graph", True, "lstm"),
        "Dual-GCN+CL": _FULL,
        **{f"K{k}": _FULL | {"model.neighbours": k} for k in range(3, 10)},
        **{f"M{m}": _FULL | {"curriculum.folds": m} for m in range(5, 10)},
    },
    "gated_graph": {
        "Baseline": _relation("none"),
        "A": _relation("none", True),
        "R": _relation("uniform"),
        "R_L": _relation("learned"),
        "A_R": _relation("uniform", True),
        "A_R_L": _relation("learned", True),
        "R+V": _relation("uniform", raw_features=True),
        "GNN-4": _relation("grid4"),
        "GNN-8": _relation("grid8"),
        "FFCL": _relation("flattened"),
        **{f"T{t}": _relation("uniform", graph_steps=t) for t in range(3, 7)},
        **{f"F{side}": _relation("uniform", grid=side) for side in (6, 8, 10)},
    },
}
"""By encoder, which tells the papers apart."""

ALIASES = {"V": "Baseline", "R-V": "R", "GNN": "R"}
DEFAULTS = {"K6": "Dual-GCN+CL", "M8": "Dual-GCN+CL", "T4": "R", "F10": "R"}
"""Rows that are another one at the papers' settings, though not if a config changes that field."""

_PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text())
TABLES = {
    encoder: {int(number): Table(int(number), **table) for number, table in tables.items()}
    for encoder, tables in _PUBLISHED.items()
}


def row_names(encoder: str) -> dict[str, str]:
    """Those of all its tables, by their folded case."""
    return {n.casefold(): n for table in TABLES.get(encoder, {}).values() for n in table.published}


def spelling(encoder: str, name: str) -> str:
    """A variant's name as the tables have it, from one in any letter case."""
    names = row_names(encoder)
    if name.strip().casefold() not in names:
        raise DgcnError(f"This config has no variant {name!r}. It has {', '.join(names.values())}.")
    return names[name.strip().casefold()]


def find_variant(encoder: str, name: str) -> Variant:
    name = spelling(encoder, name)
    name = ALIASES.get(name, name)
    return Variant(name, VARIANTS[encoder][name])


def find_table(encoder: str, number: int) -> Table:
    if number not in TABLES.get(encoder, {}):
        numbers = ", ".join(map(str, TABLES.get(encoder, {})))
        raise DgcnError(f"This config's paper has no Table {number} to rerun. It has {numbers}.")
    return TABLES[encoder][number]
