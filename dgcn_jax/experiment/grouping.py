"""Which runs are seeds of one setting, what to call them, and how the settings differ."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from dgcn_jax.config.schema import flat
from dgcn_jax.errors import DgcnError
from dgcn_jax.saved.finished_run import FinishedRun
from dgcn_jax.storage.cloud import is_remote
from dgcn_jax.storage.files import user_path

Groups = Mapping[str, Sequence[FinishedRun]]
"""By the name of each row, in the order of their seeds."""

MOST_RUNS = 1000
_NO_SETTING = (
    "seed",
    "fit_to_data",  # What it changed is in the other fields.
    "data.scenes",
    "curriculum.reviewers_at_once",
    "devices.shard_weights",
    "devices.spread_reviewers",
    "input.",
    "log.",
)


def _settings(run: FinishedRun) -> dict[str, Any]:
    """The data and the starting model count by their content, wherever they lie."""
    fields = {name: x for name, x in flat(run.config).items() if not name.startswith(_NO_SETTING)}
    return fields | {"data.dir": run.fingerprint, "init_from": run.header["init_from_digest"]}


def differing_settings(groups: Groups) -> dict[str, list[Any]]:
    """Each row's value, for the fields that are not the same in all rows."""
    runs = [group[0] for group in groups.values()]
    each = list(map(_settings, runs))
    found = {name: [one[name] for one in each] for name in each[0]}
    found = {name: values for name, values in found.items() if len(set(values)) > 1}
    paths = {
        "data.dir": [run.results["how"]["data"] for run in runs],
        "init_from": [run.config.init_from or "none" for run in runs],
    }
    for name in paths.keys() & found.keys():
        pairs = list(zip(paths[name], found[name], strict=True))
        contents = Counter(path for path, _ in set(pairs))
        found[name] = [f"{path} ({x!s:.6})" if contents[path] > 1 else path for path, x in pairs]
    return found


def _expanded(location: str) -> list[str]:
    """A folder of `seed-N` runs, as a study has for each row, stands for them all."""
    if is_remote(location):
        return [location.rstrip("/")]
    folder = user_path(location)
    if (folder / "study.json").exists():
        raise DgcnError(f"{folder} is a study. To compare its rows, give {folder}/runs/*")
    seeds = [] if (folder / "config.json").exists() else sorted(folder.glob("seed-*/config.json"))
    return [str(file.parent) for file in seeds] or [str(folder)]


def _short_names(locations: Sequence[str]) -> list[str]:
    """Without the folders that all of them are in, but never a bare `seed-N`."""
    paths = [PurePath(one if is_remote(one) else os.path.abspath(one)) for one in locations]  # noqa: PTH100 (links keep their names)
    above = [(path.parent if path.name.startswith("seed-") else path).parent for path in paths]
    shared = len(os.path.commonprefix([folder.parts for folder in above]))
    return [str(PurePath(*path.parts[shared:])) for path in paths]


def _stem(names: Sequence[str], runs: Sequence[FinishedRun]) -> str | None:
    """What the names of several runs have in common, if they differ only by the seed at the end."""
    stems = {
        re.sub(rf"([-_/.]?seed|[-_/.]s)?[-_/=.]?{run.config.seed}$", "", name)
        for name, run in zip(names, runs, strict=True)
    }
    return stems.pop() if len(stems) == 1 and len(runs) > 1 else None


def grouped(given: Sequence[str]) -> Groups:
    """In the order given. A run that repeats the settings and seed of another gets its own row."""
    locations = [one for location in given for one in _expanded(location)]
    if not 0 < len(locations) <= MOST_RUNS:
        raise DgcnError(f"Give 1 to {MOST_RUNS:,} runs to compare, not {len(locations):,}.")
    names = _short_names(locations)
    if len(set(names)) < len(names):
        raise DgcnError(f"The run {Counter(names).most_common(1)[0][0]} is given twice.")

    rows: dict[object, dict[str, FinishedRun]] = {}
    repeats: Counter[object] = Counter()
    for name, run in zip(names, map(FinishedRun, locations), strict=True):
        setting = tuple(_settings(run).values())
        repeats[setting, run.config.seed] += 1
        rows.setdefault((setting, repeats[setting, run.config.seed]), {})[name] = run

    stems = [_stem(list(row), list(row.values())) for row in rows.values()]
    groups = {}
    for stem, row in zip(stems, rows.values(), strict=True):
        first, *others = row
        if not stem or stems.count(stem) > 1 or stem in names:
            stem = f"{first} and {len(others)} more" if others else first
        groups[stem] = sorted(row.values(), key=lambda run: run.config.seed)
    return groups
