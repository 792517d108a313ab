"""Runs in rows of one setting: each row's mean and std, and its gain over the baseline."""

import dataclasses
import functools
import logging
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from dgcn_jax.config.schema import flat
from dgcn_jax.config.variants import Table
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.experiment.tables import Comparison, Grid
from dgcn_jax.metrics.measure import PerImage, difference, score_interval
from dgcn_jax.metrics.scores import LEAST_FOR_INTERVALS, TOO_FEW, Scorer
from dgcn_jax.options import CompareOptions
from dgcn_jax.saved.finished_run import FinishedRun, References
from dgcn_jax.storage.cloud import is_remote, local_copy
from dgcn_jax.storage.files import locations, user_path

log = logging.getLogger(__name__)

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
SHOWN = ("BLEU-4", "METEOR", "ROUGE-L", "True relation", "CIDEr")
"""CSV has every score."""
SETTINGS_BESIDE = 2
"""More than so many settings get a table of their own."""
_GAIN = ("gain", "gain low", "gain high", "within noise")
_PAPER = ("paper BLEU-4", "paper CIDEr")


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


@dataclasses.dataclass(frozen=True)
class _Row:
    """One setting's runs, a seed each."""

    runs: Sequence[FinishedRun]
    scores: Sequence[Mapping[str, float]]
    by_image: PerImage

    @property
    def seeds(self) -> list[int]:
        return [run.config.seed for run in self.runs]


def _shared_references(
    runs: Sequence[FinishedRun], split: str, dataset: Dataset | None
) -> References:
    """Of the images that every run held out, with the same references."""
    shared = runs[0].references(split, dataset)
    for theirs in (run.references(split, dataset) for run in runs[1:]):
        shared = {
            image: texts
            for image, texts in shared.items()
            if sorted(theirs.get(image, ())) == sorted(texts)
        }
    return shared


def _stored_scores(run: FinishedRun, split: str) -> dict[str, float]:
    checks = run.scored_stage(split)["checks"][split]
    truth = {"True relation": checks["true_relation"]} if "true_relation" in checks else {}
    return run.results[split] | truth


def _either(texts: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(texts))


class Scored:
    """The rows' scores on the images that they share. `metric` is the one that gets intervals."""

    def __init__(self, groups: Groups, split: str, metric: str, dataset: Dataset | None) -> None:
        self._groups, self._split, self._metric = groups, split, metric
        self._runs = [run for runs in groups.values() for run in runs]
        for run in (run for run in self._runs if split not in run.results):
            raise DgcnError(f"{run.location} has no scores on a {split} split.")
        self._references = _shared_references(self._runs, split, dataset)
        if len(self._references) < 2:
            raise DgcnError(
                f"A comparison needs two or more {split} images that every run held out, with the "
                f"same references, and there are {len(self._references)}. Give runs on the same "
                "data, or score their models on one data set with `dgcn evaluate`."
            )
        self._scorer, self._scored_anew = Scorer(list(self._references.values())), False
        self._are_few = len(self._references) < LEAST_FOR_INTERVALS
        self._rows = {name: self._row(runs) for name, runs in groups.items()}
        if self._scored_anew:
            log.warning(
                f"The runs' data differ or have changed, so they are scored anew on the "
                f"{len(self._references):,} {split} images that they share."
            )

    def _row(self, runs: Sequence[FinishedRun]) -> _Row:
        corpus, by_image = [], []
        for run in runs:
            captions = run.captions(self._split)
            if missing := self._references.keys() - captions.keys():
                raise DgcnError(
                    f"{run.location}/captions-{self._split}.json has no caption for "
                    f"{missing.pop()!r}. Run its `dgcn train` again."
                )
            scores = self._scorer.score([captions[image] for image in self._references])
            stored = _stored_scores(run, self._split)  # These have METEOR too, which is slow.
            holds = len(captions) == len(self._references) and all(
                math.isclose(stored[name], x, abs_tol=1e-6) for name, x in scores.corpus.items()
            )
            self._scored_anew |= not holds
            corpus.append(stored if holds else scores.corpus)
            by_image.append(scores.pseudo_values(self._metric))
        return _Row(runs, corpus, np.concatenate(by_image))

    @functools.cached_property
    def _metrics(self) -> list[str]:
        """Those that every run has."""
        each = [scores for row in self._rows.values() for scores in row.scores]
        return [name for name in each[0] if all(name in scores for scores in each)]

    def _record(self, row: _Row, baseline: _Row) -> dict[str, Any]:
        stages = [run.results["stages"] for run in row.runs]
        record: dict[str, Any] = {
            "stage": _either(sorted(run.results["how"]["stage"] for run in row.runs)),
            "steps": float(np.mean([s.get("cross-entropy", {}).get("steps", 0) for s in stages])),
        }
        for name in self._metrics:
            values = [scores[name] for scores in row.scores]
            record[name] = float(np.mean(values))
            record[f"{name} sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
        low, high = score_interval(self._metric, row.by_image)
        record |= {f"{self._metric} low": low, f"{self._metric} high": high}
        gain = difference(row.by_image, baseline.by_image, row.seeds == baseline.seeds)
        against = [gain.value, *gain.interval, gain.p_value >= 0.05]
        return record | dict(zip(_GAIN, [None] * 4 if row is baseline else against, strict=True))

    def _cells(self, record: dict[str, Any], baseline: str) -> dict[str, str]:
        cells, metric = {"Steps": f"{record['steps']:,.0f}"}, self._metric
        for name in (name for name in dict.fromkeys((*SHOWN, metric)) if name in record):
            std = record[f"{name} sd"]
            cells[name] = f"{record[name]:.1f}" + ("" if std is None else f" ± {std:.1f}")
        if not self._are_few:
            cells[metric] += f" ({record[f'{metric} low']:.1f} to {record[f'{metric} high']:.1f})"
        gain = "baseline"
        if record["gain"] is not None:
            gain = "{:+.1f}" if self._are_few else "{:+.1f} ({:+.1f} to {:+.1f})"
            gain = gain.format(*map(record.get, _GAIN))
            gain += ", within noise" * record["within noise"]
        return cells | {f"{metric} against {baseline}": gain}

    def _caption(self) -> str:
        hows = [run.results["how"] for run in self._runs]
        data, features, stage = (
            _either(sorted(how[key] for how in hows)) for key in ("data", "features", "stage")
        )
        search = _either(how["search"] for how in hows)
        seeds = {len(runs) for runs in self._groups.values()}
        noise = "Mean ± standard deviation of {} seeds; 95% intervals cover images and seeds"
        noise = noise.format(" or ".join(map(str, sorted(seeds - {1}))))
        if self._are_few:
            noise = TOO_FEW.removesuffix(".")
        elif seeds == {1}:
            noise = "One seed, so 95% intervals cover the choice of images only"
        elif 1 in seeds:
            noise += ", but not the luck of a row's only seed"
        shared = " that all runs held out" * self._scored_anew
        notes = [f"{noise}.", *(x for how in hows for x in how["notes"].get(self._split, ()))]
        return (
            f"Data: {data}, {self._split} split, {len(self._references):,} images{shared}; "
            f"features from {features}; {stage} stage; {search}. {' '.join(dict.fromkeys(notes))}"
        )

    def comparison(
        self, label: str, baseline: str, *, settings: bool = True, paper: Table | None = None
    ) -> Comparison:
        """`label` heads the rows' names, and a `paper`'s figures get the last column."""
        fields = differing_settings(self._groups) if settings else {}
        # A sweep's names spell their settings out.
        shown = {f: x for f, x in fields.items() if not all(f"{f}=" in n for n in self._rows)}
        beside = shown if len(shown) <= SETTINGS_BESIDE else {}
        counts_vary = len({len(runs) for runs in self._groups.values()}) > 1
        records, lines = [], []
        for place, (name, row) in enumerate(self._rows.items()):
            record = {label: name} | self._record(row, self._rows[baseline])
            cells = {label.title(): name} | {f: str(x[place]) for f, x in beside.items()}
            cells |= {"Seeds": str(len(row.runs))} if counts_vary else {}
            cells |= self._cells(record, baseline)
            if paper:
                figures = paper.published.get(name)
                record |= dict(zip(_PAPER, figures or (None, None), strict=True))
                cells["Paper's BLEU-4 / CIDEr"] = " / ".join(map(str, figures or ()))
            if settings:
                record |= {"seeds": len(row.runs)} | {f: x[place] for f, x in fields.items()}
            records.append(record)
            lines.append(list(cells.values()))

        caption = self._caption()
        if paper:
            caption = f"{paper.title}. {caption} The last column is not ours: {paper.source}."
        grids = [Grid(caption, [list(cells), *lines])]
        if shown and not beside:
            rows = ([field, *map(str, values)] for field, values in shown.items())
            grids.append(Grid("The settings that differ.", [["Setting", *self._rows], *rows]))
        return Comparison(records, grids)


def compare(options: CompareOptions) -> Comparison:
    """The first run's row is the baseline."""
    groups = grouped(locations(options.runs))
    tested = all("test" in run.results for runs in groups.values() for run in runs)
    dataset = Dataset(local_copy(options.data)) if options.data else None
    scored = Scored(groups, options.split or ("test" if tested else "val"), options.metric, dataset)
    return scored.comparison("run", next(iter(groups)))
