"""Eq. 12: trained reviewers caption the images outside their folds, and are scored on each pair."""

import functools
import logging
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, Int
from tqdm import tqdm

from dgcn_jax.data.batches import prefetch
from dgcn_jax.features.batches import StoredImages
from dgcn_jax.metrics.bleu import bleu_by_reference
from dgcn_jax.metrics.ngrams import ByImage, Words
from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.training.setup import Setup
from dgcn_jax.types import PAD, Images, Params

log = logging.getLogger(__name__)

SAMPLE, CONSTANTS = 1000, 30

Folds = Int[np.ndarray, " pairs"]


def seen_by(setup: Setup, folds: Folds, reviewer: int) -> StoredImages:
    images = np.unique(setup.data.pairs.image[folds == reviewer])
    return setup.stored(np.searchsorted(setup.data.images, images))


def captions_by(
    setup: Setup,
    folds: Folds,
    group: Sequence[int],
    stacked: Params,
    images: np.ndarray,
    beam: int = 1,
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
        found.append(
            {r: generator.best([(weights[r], x)], setup.length, beam) for r, x in batch.items()}
        )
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
    """1 minus the metric outside a reviewer's fold, and NaN inside it. Hosts share the images."""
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
