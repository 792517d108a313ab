"""Two captioners under one vmap. Each learns half of the training pairs, and captions the rest."""

from pathlib import Path

import numpy as np

from dgcn_jax.config.schema import flat
from dgcn_jax.config.settings import Settings
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.experiment.choosing import can_spell
from dgcn_jax.experiment.pipeline import prepared
from dgcn_jax.pretrained.smolvlm.base import Base
from dgcn_jax.storage.checksums import json_digest
from dgcn_jax.training.checks import unfit_for_base
from dgcn_jax.training.loop import run_phase
from dgcn_jax.training.phases.cross_review import assign_folds, reviewers_phase
from dgcn_jax.training.phases.rating import captions_by
from dgcn_jax.types import PAD

MOST_FOR_ADAPTERS = 300
"""Photos. Adapters take a few seconds of a core for each."""
SHARED = {
    "sentences.epochs": 0,
    "model.object_input": "features",
    "model.image_input": "none",
    "train.shapes": 1,
    "train.validation_images": 1,
    "curriculum.folds": 2,
    "log.checkpoint_minutes": 1.0,
}


def choose_settings(dataset: Dataset, data: str, kind: str | None, base: str | None) -> Settings:
    """`kind` is a preset of Dual-GCN's. Its graphs are left out, so that any features will do."""
    if kind not in (None, "pretrained", "small"):
        raise DgcnError(f"`reviewers` is {kind!r}, and must be pretrained or small.")
    reason = unfit_for_base(dataset, needs_embeddings=False)
    if kind is None:
        affordable = bool(base) or len(dataset.examples) <= MOST_FOR_ADAPTERS
        is_fit = affordable and not reason and can_spell(dataset, Base.named(base))
        kind = "pretrained" if is_fit else "small"
    if kind == "pretrained" and reason:
        raise DgcnError(f"Adapters cannot review {data}, since {reason}. Give `reviewers=small`.")
    fields = {"base": base or "", "curriculum.review_epochs": 1}
    if kind == "small":
        epochs = min(max(20_000 // len(dataset.split("train")), 2), 10)
        fields = {"curriculum.review_epochs": epochs, "curriculum.review_batch_images": 16}
    return Settings.of(f"dual_gcn:{kind}", {"data.dir": data, **SHARED, **fields})


def suggestions(settings: Settings, dataset: Dataset, scratch: Path) -> dict[int, str]:
    """A caption for each training image.

    A held-out image gets none: a reference in a model's words would flatter models.
    """
    config = settings.config()
    folder = scratch / json_digest([dataset.fingerprint, flat(config) | {"data.dir": ""}])
    with prepared(config, settings.preset, folder, dataset) as (setup, workdir):
        data, folds = setup.data, assign_folds(setup)
        stacked = run_phase(reviewers_phase(setup, folds, [0, 1]), workdir, config).params
        written = captions_by(setup, folds, [0, 1], stacked, data.images, config.decode.beam)
    others = 1 - folds[np.searchsorted(data.pairs.image, data.images)]
    rows = written[others, np.arange(len(others))]
    texts = (data.vocabulary.text(row[row != PAD]) for row in rows)
    return dict(zip(data.images.tolist(), texts, strict=True))
