"""`config.data.drop_wrong`: training does without the pairs that are probably wrong."""

import copy
import dataclasses
import itertools
import logging
from collections.abc import Collection
from pathlib import Path

import numpy as np

from dgcn_jax.data.store import Dataset
from dgcn_jax.runtime.workdir import FINISHED_WORK
from dgcn_jax.storage.files import Workdir, read_json, write_csv, write_json
from dgcn_jax.training.screening.panel import Panel, Verdict

log = logging.getLogger(__name__)

TABLE, PLACES = "dropped.csv", "dropped.json"
LEAST_IMAGES = 50
LEAST_SHARE = 0.04
"""Fewer wrong pairs do no harm that we can measure."""
MOST_DOUBT = 0.05
"""Of the median pair. Judges who doubt it more would also drop right captions of rare subjects."""


def wrong_share(verdict: Verdict) -> float:
    """Half of all random pairs score below the decoys' median, and next to no right ones do."""
    return 2 * float(np.mean(verdict.doubt > 0.5))


def likely_wrong(verdict: Verdict) -> list[int]:
    """The worst pairs, down to where the wrong ones among them most outnumber the right ones."""
    share = wrong_share(verdict)
    if share < LEAST_SHARE or np.median(verdict.doubt) > MOST_DOUBT:
        return []
    worst = np.argsort(verdict.score, kind="stable")
    wrong = share * len(worst) * (1 - verdict.doubt[worst])
    right = np.arange(1, len(worst) + 1) - wrong
    return sorted(worst[: np.argmax(wrong - right) + 1].tolist())


def pairs_to_drop(dataset: Dataset) -> list[int]:
    """By their places among the training pairs. Only a suspect data set pays for SigLIP's text."""
    if len(dataset.split("train")) < LEAST_IMAGES:
        return []
    panel = Panel(dataset)
    if wrong_share(panel.verdict(panel.by_words)) < LEAST_SHARE:
        return []
    return likely_wrong(panel.verdict(panel.by_words, panel.by_siglip()))


def without(dataset: Dataset, pairs: Collection[int]) -> Dataset:
    """An image left with no caption is in no split, but is still in the tables of neighbours."""
    kept, places, dropped = copy.copy(dataset), itertools.count(), set(pairs)
    kept.examples = list(dataset.examples)
    for index in dataset.split("train"):
        example = dataset.examples[index]
        captions = [text for text in example.captions if next(places) not in dropped]
        split = "train" if captions else ""
        kept.examples[index] = dataclasses.replace(example, captions=captions, split=split)
    return kept


def recorded(workdir: Path) -> list[int] | None:
    """What a run that has begun dropped. On another machine, the judges might differ."""
    if not any(any(workdir.glob(pattern)) for pattern in FINISHED_WORK):
        return None
    return read_json(workdir / PLACES) if (workdir / PLACES).exists() else []


def record(workdir: Workdir, dataset: Dataset, pairs: list[int]) -> None:
    if not pairs:
        for name in (TABLE, PLACES):
            (workdir.path / name).unlink(missing_ok=True)
        return
    examples = (dataset.examples[index] for index in dataset.split("train"))
    rows = [(example.key, text) for example in examples for text in example.captions]
    write_json(workdir.path / PLACES, pairs, indent=None)
    write_csv(workdir.path / TABLE, [("image", "caption"), *(rows[pair] for pair in pairs)])
    log.warning(
        f"{len(pairs):,} of the {len(rows):,} training captions seem to be of other photos, and "
        f"are left out: see {workdir.location}/{TABLE}. Correct them with `dgcn audit`, or keep "
        "them with `config.data.drop_wrong=False`."
    )
