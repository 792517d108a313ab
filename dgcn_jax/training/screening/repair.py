"""`config.data.repair`: where many training captions are wrong, they go to photos that they fit.

Dropping them would lose their language and their photos.
"""

import collections
import copy
import dataclasses
import logging
from pathlib import Path

import numpy as np

from dgcn_jax.data.store import Dataset
from dgcn_jax.runtime.workdir import FINISHED_WORK
from dgcn_jax.storage.files import Workdir, read_json, write_csv, write_json
from dgcn_jax.text.facts import uses_names
from dgcn_jax.training.screening.panel import Panel, Verdict

log = logging.getLogger(__name__)

TABLE, RECORD = "repairs.csv", "repairs.json"
LEAST_IMAGES, LEAST_SHARE = 50, 0.04
MOST_DOUBT = 0.01
"""Of the median pair. Above it, SigLIP knows the subjects or the language too little."""
SUSPECTS = 2
"""For each caption that is plainly wrong, since others are of a photo much like theirs."""
MARGIN = 3.0
"""The logits by which another photo must fit a suspect caption better than its own."""

Repairs = dict[str, list[str]]
"""The captions that an image trains with in place of its own, by its key."""


def wrong_share(verdict: Verdict) -> float:
    """Half of all random pairs score below the decoys' median, and next to no right ones do."""
    return 2 * float(np.mean(verdict.doubt > 0.5))


def find_repairs(dataset: Dataset) -> Repairs:
    """Only a data set that the quick reviewers suspect pays for SigLIP's text tower."""
    examples = [dataset.examples[index] for index in dataset.split("train")]
    if len(examples) < LEAST_IMAGES or not dataset.source.embeds:
        return {}
    if any(uses_names(one.captions, one.facts) for one in examples):
        return {}  # On another photo, they would teach names that its facts lack.
    panel = Panel(dataset)
    if wrong_share(panel.verdict(panel.by_words)) < LEAST_SHARE:
        return {}
    log.info("Checking the captions against their photos (`config.data.repair`).")
    if (fits := panel.by_siglip()) is None:
        return {}
    verdict = panel.verdict(fits)
    if (share := wrong_share(verdict)) < LEAST_SHARE or np.median(verdict.doubt) > MOST_DOUBT:
        return {}
    return _moved(panel, fits[0], round(SUSPECTS * share * len(panel.image)))


def _moved(panel: Panel, fits: np.ndarray, suspects: int) -> Repairs:
    """A photo that is left with no caption borrows the one that fits it best."""
    assert panel.embeddings
    (photos, texts), training = panel.embeddings, panel.dataset.split("train")
    image, rivals = panel.image.copy(), photos[training]
    own = np.einsum("pf,pf->p", photos[image], texts)
    for pair in np.argsort(fits, kind="stable")[:suspects]:
        logits = rivals @ texts[pair]
        if logits.max() > own[pair] + MARGIN:
            image[pair] = training[logits.argmax()]
    captions = collections.defaultdict(list)
    for index, text in zip(image, panel.captions, strict=True):
        captions[index].append(text)
    repairs = {}
    for index in training:
        new = captions[index] or [panel.captions[np.argmax(texts @ photos[index] + fits - own)]]
        if new != list((example := panel.dataset.examples[index]).captions):
            repairs[example.key] = new
    return repairs


def repaired(dataset: Dataset, repairs: Repairs) -> Dataset:
    other = copy.copy(dataset)
    other.examples = [
        dataclasses.replace(one, captions=repairs[one.key]) if one.key in repairs else one
        for one in dataset.examples
    ]
    return other


def recorded(workdir: Path) -> Repairs | None:
    """Those of a run that has begun. On another machine, the judges might differ."""
    if not any(any(workdir.glob(pattern)) for pattern in FINISHED_WORK):
        return None
    return read_json(workdir / RECORD) if (workdir / RECORD).exists() else {}


def record(workdir: Workdir, dataset: Dataset, repairs: Repairs) -> None:
    if not repairs:
        for name in (TABLE, RECORD):
            (workdir.path / name).unlink(missing_ok=True)
        return
    rows = []
    for example in (one for one in dataset.examples if one.key in repairs):
        old, new = example.captions, repairs[example.key]
        rows += [(example.key, "removed", text) for text in old if text not in new]
        rows += [(example.key, "added", text) for text in new if text not in old]
    write_json(workdir.path / RECORD, repairs)
    write_csv(workdir.path / TABLE, [("image", "change", "caption"), *rows])
    log.warning(
        f"{sum(row[1] == 'removed' for row in rows):,} training captions seem to be of other "
        f"photos, so this run pairs them anew: see {workdir.location}/{TABLE}. Correct them with "
        "`dgcn audit`, or train on them as they are without `config.data.repair`."
    )
