"""From a data set to a table of its pairs, the worst first."""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from dgcn_jax.auditing.reviewers import choose_settings, suggestions
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.records.ledger import check_ours, claimed
from dgcn_jax.records.record import MARK_FIELD, TO_REVIEW, Mark
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.storage.files import csv_text, write_text
from dgcn_jax.training.screening.panel import LEAST_IMAGES, Panel

log = logging.getLogger(__name__)

LEAST_SEPARATION = 1.0


def audit(
    data: str, output: Path, reviewers: str | None = None, base: str | None = None
) -> list[dict[str, Any]]:
    """Writes the table and returns its rows. A hidden folder beside it holds unfinished work."""
    if output.suffix.lower() != ".csv":
        raise DgcnError(f"`output` must end in .csv, and is {output}.")
    dataset = Dataset(local_copy(data))
    if (images := len(dataset.split("train"))) < LEAST_IMAGES:
        raise DgcnError(
            f"Captions are judged against {LEAST_IMAGES} or more training images, and {data} has "
            f"{images}. Read them with `dgcn review`."
        )
    check_ours(output, "output")
    settings = choose_settings(dataset, data, reviewers, base)
    panel = Panel(dataset, [*dataset.split("val"), *dataset.split("test")])
    judges = {"words": panel.by_words, "SigLIP": panel.by_siglip()}
    found = {name: panel.separation(fits) for name, fits in judges.items() if fits is not None}
    log.info(f"The median pair scores {', '.join(f'{x:.1f} by {n}' for n, x in found.items())}.")
    if max(found.values()) < LEAST_SEPARATION:
        log.warning(
            "Most captions fit their photos little better than random ones, so the order means "
            "little. Either most are wrong, or they are too few to learn from."
        )
    scratch = output.with_name(f".{output.name}.reviewers")
    suggested = suggestions(settings, dataset, scratch)
    scores, rows = panel.verdict(*judges.values()).score, []
    # With them, a data set that is prepared from the table keeps its facts.
    labels = sorted({label.lower() for one in dataset.examples for label, _ in one.facts.lines()})
    for pair in np.argsort(scores, kind="stable"):
        example = dataset.examples[panel.image[pair]]
        rows.append(
            {
                "image": example.key,
                "caption": panel.captions[pair],
                "score": round(float(scores[pair]), 3),
                "suggestion": suggested.get(panel.image[pair], ""),
                "split": example.split,
                **dict.fromkeys(labels, ""),
                **{label.lower(): value for label, value in example.facts.lines()},
                MARK_FIELD: str(Mark.of(panel.captions[pair])) if example.unchecked else TO_REVIEW,
            }
        )
    with claimed(output, "output"):
        write_text(output, "\ufeff" + csv_text([rows[0].keys(), *(row.values() for row in rows)]))
    shutil.rmtree(scratch)
    return rows
