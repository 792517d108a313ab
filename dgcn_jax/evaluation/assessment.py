"""`dgcn evaluate`, for the command and the Python API alike."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any

from dgcn_jax.captioning.loading import AnyCaptioner
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.evaluation.fit import fit_to_dataset
from dgcn_jax.evaluation.learned import without_learned
from dgcn_jax.evaluation.per_image import check_destination, worst_first, write_records
from dgcn_jax.evaluation.split import Evaluation, evaluate, explain_absent_scores
from dgcn_jax.metrics.measure import FIT
from dgcn_jax.records.ledger import claimed
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.values import SPLITS


def details(found: Evaluation) -> dict[str, Any]:
    """All that the command prints and writes, as plain data."""
    scores = found.scores
    return {
        "split": found.examples[0].split,
        "images": len(found.examples),
        "how": found.how,
        "scores": scores.corpus,
        "intervals": {name: list(ends) for name, ends in scores.intervals().items()},
        "checks": found.checks,
        "warnings": list(found.warnings),
        "absent": scores.absent,
        "per_image": worst_first(found),
    }


def assess(
    captioner: AnyCaptioner,
    data: str,
    split: str | None,
    meteor: str,
    save_captions: Path | None,
    per_image: Path | None,
) -> Evaluation:
    if split not in (None, *SPLITS):
        raise DgcnError(f"The split is {split!r}, and must be one of {', '.join(SPLITS)}.")
    if per_image:
        check_destination(per_image, [save_captions])
    with claimed(save_captions, "save_captions") if save_captions else contextlib.nullcontext():
        dataset = Dataset(local_copy(data))
        split = split or ("test" if len(dataset.split("test")) else "val")
        dataset, warnings = without_learned(captioner, dataset, split)
        found = evaluate(captioner, dataset, split, meteor, save_captions)
    fit = functools.partial(fit_to_dataset, dataset, dataset.split(split).tolist(), found.captions)
    scores, warnings = found.scores.adding(FIT, fit), [*warnings, *found.warnings]
    found = dataclasses.replace(found, scores=scores, warnings=warnings)
    explain_absent_scores([found])
    if per_image:
        write_records(per_image, worst_first(found))
    return found
