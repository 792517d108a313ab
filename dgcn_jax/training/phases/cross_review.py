"""Eq. 11-13: M reviewers, each trained on one fold, rate how hard the other folds' pairs are."""

import functools
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from tqdm import tqdm

from dgcn_jax.data.batches import prefetch
from dgcn_jax.errors import DgcnError
from dgcn_jax.features.batches import StoredImages
from dgcn_jax.metrics.bleu import bleu_by_reference
from dgcn_jax.metrics.ngrams import ByImage, Words
from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.runtime.mesh import Mesh
from dgcn_jax.storage.checksums import read_checked, write_checked
from dgcn_jax.storage.files import Workdir, write_csv
from dgcn_jax.training.cross_entropy import cross_entropy
from dgcn_jax.training.data import fit_batch
from dgcn_jax.training.loop import Phase, Span, run_phase
from dgcn_jax.training.metrics import Callback
from dgcn_jax.training.setup import FOLDS, REVIEW, Setup
from dgcn_jax.training.step import make_optimiser, warm_up_and_decay
from dgcn_jax.types import PAD, Images, Params
from dgcn_jax.values import PhaseId

log = logging.getLogger(__name__)

REVIEWS = "checkpoints/reviews.safetensors"
WARMUP_SHARE = 0.15
SAMPLE, CONSTANTS = 1000, 30

Folds = Int[np.ndarray, " pairs"]


def assign_folds(setup: Setup) -> Int[np.ndarray, " pairs"]:
    """Each pair's fold. Images are dealt, so that all of an image's captions share a fold."""
    random = np.random.default_rng([setup.config.seed, FOLDS])
    of_image = random.permutation(len(setup.data.images)) % setup.config.curriculum.folds
    return of_image[np.searchsorted(setup.data.images, setup.data.pairs.image)]


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def reviewers_phase(setup: Setup, folds: Int[np.ndarray, " pairs"], group: Sequence[int]) -> Phase:
    """Eq. 11 for the reviewers in `group`, under one vmap. No reviewer depends on the grouping."""
    config, pairs, mesh = setup.config, setup.data.pairs, Mesh(setup.config.devices, len(group))
    sets = [pairs.slots(np.flatnonzero(folds == fold)) for fold in range(config.curriculum.folds)]
    wanted = config.curriculum.review_batch_images
    size = fit_batch("curriculum.review_batch_images", wanted, max(map(len, sets)))
    plan = setup.plan(sets, size, REVIEW, config.train.shapes)
    steps = plan.steps_per_pass * config.curriculum.review_epochs
    stored = [seen_by(setup, folds, reviewer) for reviewer in group]

    def batch(step: int) -> tuple[Any, int]:
        slots, width = plan[step]
        own = ((mesh.own_slots(slots[group[m]], size), stored[m]) for m in mesh.own_models())
        stacked = _stack([setup.batch(*part, plan.lanes, width, seen) for part, seen in own])
        return mesh.split(stacked), sum(len(slots[reviewer]) for reviewer in group)

    rate = warm_up_and_decay(config.train.learning_rate, WARMUP_SHARE * steps, steps)
    first, last = group[0] + 1, group[-1] + 1
    return Phase(
        name=PhaseId("reviewers", (first, last)),
        spans=[Span(f"Reviewers {first}-{last}", steps)],
        batch=batch,
        params=_stack([setup.first_params(1 + reviewer) for reviewer in group]),
        loss=cross_entropy(setup.architecture, config.train),
        optimiser=make_optimiser(config.train, rate),
        mesh=mesh,
        seed=_stack([setup.seed(REVIEW, reviewer) for reviewer in group]),
        frozen=setup.frozen(),
    )


def _ratings(file: Path) -> dict[str, np.ndarray] | None:
    try:
        return {"errors": read_checked(file)[0]["errors"]} if file.exists() else None
    except DgcnError:
        raise DgcnError(
            f"{file} is damaged. Copy it again, or delete it to have the pairs reviewed anew."
        ) from None


def difficulties(
    setup: Setup, workdir: Workdir, callback: Callback | None = None
) -> Float[np.ndarray, " pairs"]:
    """Eq. 13. Finished reviews are read back, and the result is also written as a table."""
    config, folds, stored = setup.config.curriculum, assign_folds(setup), workdir.path / REVIEWS
    none = {"errors": np.full((config.folds, len(folds)), np.nan, np.float32)}
    hosts.on_leader(lambda: bool(_ratings(stored)))  # So that all hosts hear of damage.
    errors = hosts.from_leader(_ratings(stored) or none)["errors"].copy()
    waiting = np.flatnonzero(np.isnan(errors).all(axis=1)).tolist()
    for group in chunks(waiting, config.reviewers_at_once or config.folds):
        trained = run_phase(reviewers_phase(setup, folds, group), workdir, setup.config, callback)
        errors[group] = review(setup, folds, group, trained.params)
        write_checked(stored, {"errors": errors})
        for folder in stored.parent.glob("reviewers-*"):  # M models take gigabytes.
            shutil.rmtree(folder)
        workdir.publish()

    difficulty = np.asarray(np.nanmean(errors, axis=0, dtype=np.float64))
    ids = [setup.data.dataset.examples[image].id for image in setup.data.pairs.image]
    rows = zip(
        ids, (folds + 1).tolist(), difficulty.round(6).tolist(), setup.data.captions, strict=True
    )
    write_csv(
        workdir.path / "difficulty.csv", [("image_id", "fold", "difficulty", "caption"), *rows]
    )
    constant = constant_error(setup)
    log.info(
        f"Difficulty: mean {difficulty.mean():.3f}, std {difficulty.std():.3f}. "
        f"One caption for all images would give {constant:.3f}."
    )
    if difficulty.mean() >= constant:
        log.warning(
            "The reviewers do no better than one constant caption: they have not learned, so the "
            "curriculum's order means little. Raise `config.curriculum.review_epochs`, or lower "
            "`config.curriculum.folds`."
        )
    return difficulty


def seen_by(setup: Setup, folds: Folds, reviewer: int) -> StoredImages:
    images = np.unique(setup.data.pairs.image[folds == reviewer])
    return setup.stored(np.searchsorted(setup.data.images, images))


def captions_by(
    setup: Setup,
    folds: Folds,
    group: Sequence[int],
    stacked: Params,
    images: np.ndarray,
) -> Int[np.ndarray, "reviewers images length"]:
    """Empty for a reviewer's own fold. A batch is of one fold, and is read once for all others."""
    generator, mesh = setup.generator, setup.generator.mesh
    weights = [
        generator.place({n: x[row] for n, x in stacked.items()}) for row in range(len(group))
    ]
    stored = [seen_by(setup, folds, reviewer) for reviewer in group]
    fold = folds[np.searchsorted(setup.data.pairs.image, images)]
    members = [np.flatnonzero(fold == one) for one in np.unique(fold) if [one] != list(group)]
    largest = max(map(len, members), default=1)
    slots = mesh.slots(-(-largest // -(-largest // setup.config.decode.batch_images)))
    parts = [np.array(part) for places in members for part in chunks(places, slots)]

    def read(part: np.ndarray) -> dict[int, Images]:
        shared = mesh.split(setup.data.regions.take(images[part], slots))
        rows = (row for row, reviewer in enumerate(group) if reviewer != fold[part[0]])
        return {r: mesh.split(stored[r].completed(shared, images[part], search=True)) for r in rows}

    found, hidden = [], not log.isEnabledFor(logging.INFO)
    batches = prefetch(read, parts, setup.config.input.workers)
    for batch in tqdm(batches, "Reviewing", len(parts), unit="batch", disable=hidden):
        found.append({r: generator.best([(weights[r], x)], setup.length) for r, x in batch.items()})
        found[-2:-1] = jax.device_get(found[-2:-1])  # One batch late, so the device never waits.
    captions = np.full((len(group), len(images), setup.length), PAD, np.int32)
    for part, written in zip(parts, jax.device_get(found), strict=True):
        for row, tokens in written.items():
            captions[row, part] = tokens[: len(part)]
    return captions


def _errors(setup: Setup, candidates: Sequence[Words], references: ByImage) -> np.ndarray:
    bleu1, bleu4 = bleu_by_reference(candidates, references)
    return 1 - (bleu1 if setup.config.curriculum.metric == "bleu1" else (bleu1 + bleu4) / 2)


def constant_error(setup: Setup) -> float:
    """The mean difficulty if every image got the same caption, the best of a few."""
    sample = setup.data.words[:: -(-len(setup.data.words) // SAMPLE)]
    constants = sample[:: -(-len(sample) // CONSTANTS)]
    errors = _errors(setup, constants, [sample] * len(constants))
    return float(errors.reshape(len(constants), -1).mean(axis=1).min())


def review(
    setup: Setup, folds: Folds, group: Sequence[int], stacked: Params
) -> Float[np.ndarray, "reviewers pairs"]:
    """Eq. 12: 1 minus the metric outside a reviewer's fold, and NaN inside. Hosts share images."""
    data, images = setup.data, hosts.share(setup.data.images)
    errors = np.full((len(group), len(folds)), np.nan, np.float32)
    if not len(images):
        return hosts.joined(errors)
    starts, ends = (np.searchsorted(data.pairs.image, images, side) for side in ("left", "right"))
    references = [data.words[start:end] for start, end in zip(starts, ends, strict=True)]

    @functools.cache
    def words(caption: bytes) -> list[str]:
        tokens = np.frombuffer(caption, np.int32)
        return data.tokenizer.ptb_tokens(tokens[tokens != PAD])

    written = captions_by(setup, folds, group, stacked, images)
    for row, captions in zip(errors, written, strict=True):
        candidates = [words(one.tobytes()) for one in captions]
        row[starts[0] : ends[-1]] = _errors(setup, candidates, references)
    errors[folds == np.array(group)[:, None]] = np.nan
    return hosts.joined(errors)
