"""A study's rows: the papers' variants, the user's own settings, and sweeps over both."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from dgcn_jax.config.files import parse_field
from dgcn_jax.config.variants import Table, find_variant, row_names, spelling
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.digests import digest

MOST_ROWS = 200
_SHARED = ("data.dir", "data.scenes", "init_from", "fit_to_data")


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    variant: str | None = None
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The fields that the user sets for this row."""

    @property
    def is_published(self) -> bool:
        return self.name == self.variant

    @property
    def folder(self) -> str:
        """A name may hold anything, so one that must be made plain ends in its digest."""
        name = self.name.replace(", ", ",")
        plain = re.sub(r"[^\w+=.,-]+", "_", name, flags=re.ASCII).lstrip(".")[:120]
        return name if plain == name else f"{plain}~{digest(name.encode(errors='replace'))[:8]}"


def _assignments(texts: Sequence[str], option: str, form: str) -> dict[str, str]:
    """Each field's value, as it was typed."""
    found: dict[str, str] = {}
    for text in texts:
        field, equals, value = text.partition("=")
        field = field.strip().removeprefix("config.")
        if not equals:
            raise DgcnError(f"{option} takes {form}, and got {text!r}.")
        if field == "seed":
            raise DgcnError(f"{option} cannot set the seed. Give `seeds=N` and `config.seed`.")
        if field in _SHARED:
            raise DgcnError(
                f"{option} cannot set {field}, which a study's rows share. Train those runs with "
                "`dgcn train`, and give them to `dgcn compare`."
            )
        if field in found:
            raise DgcnError(f"{option} sets {field} twice.")
        found[field] = value
    return found


def _published(encoder: str, table: Table | None, chosen: Sequence[str]) -> list[Row]:
    names = list(dict.fromkeys(spelling(encoder, name) for name in chosen))
    if table:
        if strays := set(names) - set(table.published):
            known = ", ".join(table.published)
            raise DgcnError(f"Table {table.number} has no row {min(strays)}. It has {known}.")
        names = [name for name in table.published if name in names or not names]
    return [Row(name, name) for name in names]


def _own(encoder: str, words: Sequence[str]) -> Row:
    name, *texts = map(str.strip, words)
    form = "a name and then FIELD=VALUE pairs, as in `row=wide model.width=256`"
    if not name or re.match(r"[a-z_]+\.[a-z_.]+=", name):
        raise DgcnError(f"`row` takes {form}, and {name!r} is no name.")
    if name.casefold() in row_names(encoder):
        raise DgcnError(f"{name} is a row of the paper's. Give `rows={name}`, or another name.")
    fields = _assignments(texts, "`row`", form)
    return Row(name, None, {field: parse_field(field, text) for field, text in fields.items()})


def _swept(encoder: str, rows: Sequence[Row], sweeps: Sequence[str]) -> list[Row]:
    """Each row with each combination of the values."""
    form = "FIELD=VALUE,VALUE with no spaces, as in model.width=128,256"
    given = _assignments(sweeps, "`sweep`", form)
    axes = {f: [parse_field(f, x) for x in text.split(",")] for f, text in given.items()}
    if (count := len(rows) * math.prod(map(len, axes.values()))) > MOST_ROWS:
        raise DgcnError(f"That is {count:,} rows, and a study takes at most {MOST_ROWS}.")
    found = []
    for row in rows:
        fixed = find_variant(encoder, row.variant).changes if row.variant else row.changes
        if clash := axes.keys() & fixed.keys():
            raise DgcnError(f"`sweep` cannot vary {min(clash)}, which {row.name} sets.")
        for values in itertools.product(*axes.values()):
            changes = dict(zip(axes, values, strict=True))
            name = ", ".join(filter(None, [row.name, *(f"{f}={x}" for f, x in changes.items())]))
            found.append(Row(name, row.variant, {**row.changes, **changes}))
    return found


def plan_rows(
    encoder: str,
    table: Table | None,
    chosen: Sequence[str],
    own: Sequence[Sequence[str]],
    sweeps: Sequence[str],
) -> list[Row]:
    """From `table`, `rows`, each `row` and `sweep`, as they were typed."""
    rows = [*_published(encoder, table, chosen), *(_own(encoder, one) for one in own)]
    if not rows and not sweeps:
        raise DgcnError(
            "Give a paper's `table=N`, rows of your own as `row=NAME FIELD=VALUE`, "
            "or `sweep=FIELD=VALUE,VALUE`."
        )
    rows = _swept(encoder, rows or [Row("")], sweeps)
    folders = [row.folder.casefold() for row in rows]
    for row in (row for row in rows if folders.count(row.folder.casefold()) > 1):
        raise DgcnError(f"Two rows are called {row.name}.")
    return rows
