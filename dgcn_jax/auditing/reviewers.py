"""Two captioners under one vmap. Each learns half of the training pairs, and reviews the rest."""

from pathlib import Path

import numpy as np

from dgcn_jax.auditing.likelihood import by_likelihood
from dgcn_jax.config.schema import flat
from dgcn_jax.config.settings import Settings
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.experiment.choosing import can_spell
from dgcn_jax.experiment.pipeline import prepared
from dgcn_jax.pretrained.smolvlm.base import Base
from dgcn_jax.pretrained.smolvlm.kept_tokens import KeptTokens
from dgcn_jax.storage.checksums import json_digest
from dgcn_jax.training.checks import unfit_for_base
from dgcn_jax.training.loop import run_phase
from dgcn_jax.training.phases.cross_review import reviewers_phase
from dgcn_jax.training.phases.rating import captions_by
from dgcn_jax.training.screening.panel import Fits, Panel
from dgcn_jax.types import PAD

MOST_FOR_ADAPTERS = 300
"""Photos. Adapters take a few seconds of a core for each."""
SHARED = {
    "data.repair": False,
    "sentences.epochs": 0,
    "model.object_input": "features",
    "model.image_input": "none",
    "train.shapes": 1,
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


def cross_review(settings: Settings, panel: Panel, scratch: Path) -> tuple[Fits, dict[int, str]]:
    """Also returns a caption for each training image.

    A held-out image gets none: a reference in a model's words would flatter models.
    """
    config, dataset = settings.config(), panel.dataset
    folder = scratch / json_digest([dataset.fingerprint, flat(config) | {"data.dir": ""}])
    with prepared(config, settings.preset, folder, dataset) as (setup, workdir):
        data, folds = setup.data, panel.fold % 2
        if data.base:
            data.read_from(KeptTokens(dataset, data.base.spec, panel.image.tolist()).complete())
        own = folds[data.pairs.image]
        stacked = run_phase(reviewers_phase(setup, own, [0, 1]), workdir, config).params
        reviewers = [{name: x[row] for name, x in stacked.items()} for row in range(2)]
        fits = by_likelihood(setup, panel, reviewers, 1 - folds[panel.image])
        written = captions_by(setup, own, [0, 1], stacked, data.images, config.decode.beam)
    rows = written[1 - folds[data.images], np.arange(len(data.images))]
    texts = (data.vocabulary.text(row[row != PAD]) for row in rows)
    return fits, dict(zip(data.images.tolist(), texts, strict=True))
