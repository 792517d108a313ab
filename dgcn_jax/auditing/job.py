"""From a data set to a table of its pairs, the worst first."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from dgcn_jax.auditing.scorers import LEAST_IMAGES, PairScorers
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.options import AuditOptions
from dgcn_jax.records.ledger import check_ours, claimed
from dgcn_jax.records.record import MARK_FIELD, TO_REVIEW, Mark
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.storage.files import csv_text, write_text

log = logging.getLogger(__name__)

LEAST_SEPARATION = 1.0
SUGGESTED_SHARE, MOST_SUGGESTED = 0.1, 100
"""Of the training pairs, the worst get a suggestion. Each takes a CPU a few seconds."""


def _suggestions(dataset: Dataset, images: Sequence[int], base: str | None) -> dict[int, str]:
    """The pretrained model's caption for each of the `images` whose photo is kept."""
    images = [index for index in dict.fromkeys(images) if dataset.examples[index].photo]
    if not images:
        log.info("The data set keeps no photos, so no captions are suggested.")
        return {}
    try:
        captioner = RegionCaptioner.load(base=base)
        stream = captioner.describe(ImageFeatures(dataset, captioner.features).stream(images))
        bar = tqdm(stream, "Suggesting", len(images), unit="photo", delay=2, leave=False)
        return {index: one.caption for index, one in bar}
    except DgcnError as error:
        if base:
            raise
        log.warning(f"Going on without suggestions. {error}")
        return {}


def audit(options: AuditOptions) -> list[dict[str, Any]]:
    """Writes the table and returns its rows."""
    data, output = options.data, options.output
    if output.suffix.lower() != ".csv":
        raise DgcnError(f"`output` must end in .csv, and is {output}.")
    dataset = Dataset(local_copy(data))
    if (images := len(dataset.split("train"))) < LEAST_IMAGES:
        raise DgcnError(
            f"Captions are scored against {LEAST_IMAGES} or more training images, and {data} has "
            f"{images}. Read them with `dgcn review`."
        )
    check_ours(output, "output")
    scorers = PairScorers(dataset, [*dataset.split("val"), *dataset.split("test")])
    fits = {"words": scorers.by_words, "SigLIP": scorers.by_siglip()}
    found = {name: scorers.separation(own) for name, own in fits.items() if own is not None}
    log.info(f"The median pair scores {', '.join(f'{x:.1f} by {n}' for n, x in found.items())}.")
    if max(found.values()) < LEAST_SEPARATION:
        log.warning(
            "Most captions fit their photos little better than random ones, so the order means "
            "little. Either most are wrong, or they are too few to learn from."
        )
    scores = scorers.best(*fits.values())
    order = np.argsort(scores, kind="stable")
    # A held-out pair gets no suggestion: a reference in a model's words would flatter models.
    count = min(math.ceil(SUGGESTED_SHARE * scorers.trained), MOST_SUGGESTED)
    worst = order[order < scorers.trained][:count].tolist()
    captions = _suggestions(dataset, scorers.image[worst].tolist(), options.base)
    suggested = {pair: captions.get(scorers.image[pair], "") for pair in worst}
    # With them, a data set that is prepared from the table keeps its facts.
    labels = sorted({label.lower() for one in dataset.examples for label, _ in one.facts.lines()})
    rows = []
    for pair in order:
        example = dataset.examples[scorers.image[pair]]
        rows.append(
            {
                "image": example.key,
                "caption": scorers.captions[pair],
                "score": round(float(scores[pair]), 3),
                "suggestion": suggested.get(pair, ""),
                "split": example.split,
                **dict.fromkeys(labels, ""),
                **{label.lower(): value for label, value in example.facts.lines()},
                **({"people": "; ".join(example.facts.people)} if example.facts.people else {}),
                MARK_FIELD: str(Mark.of(scorers.captions[pair]))
                if example.unchecked
                else TO_REVIEW,
            }
        )
    with claimed(output, "output"):
        write_text(output, "\ufeff" + csv_text([rows[0].keys(), *(row.values() for row in rows)]))
    return rows
