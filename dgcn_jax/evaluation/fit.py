"""SigLIPScore: SigLIP's logit for a photo and its caption. It needs no reference."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.features.sentences import sentence_vectors
from dgcn_jax.metrics.measure import Measure
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.pretrained.specs import choose_spec
from dgcn_jax.pretrained.weights import checkpoint_of, pinned
from dgcn_jax.values import ExtractorSpec


def _siglip(weights: str | None = None) -> ExtractorSpec:
    """At the input size that its weights were trained with."""
    spec = pinned(choose_spec(None, "siglip", weights=weights))
    tower = checkpoint_of(spec).config.get("vision_config", {})
    return dataclasses.replace(spec, input_size=tower.get("image_size", spec.input_size))


def _measure(siglip: ExtractorSpec, embeddings: Sequence[Any], captions: Sequence[str]) -> Measure:
    checkpoint = checkpoint_of(siglip)
    cosines = (np.array(embeddings, np.float32) * sentence_vectors(checkpoint, captions)).sum(
        axis=1
    )
    logits = np.exp(checkpoint["logit_scale"]) * cosines + checkpoint["logit_bias"]
    return Measure.mean_of(logits / 100)  # `Scores` gives 100 times each measure.


def fit_to_photos(
    photos: Sequence[Path], systems: Iterable[Sequence[str]], weights: str | None = None
) -> list[Measure]:
    """Of each system's captions."""
    siglip, embeddings = _siglip(weights), []
    stream = Extractor(siglip).extract((str(photo), photo) for photo in photos)
    for _, found in tqdm(stream, "Extracting", len(photos), unit="photo", delay=2, leave=False):
        if isinstance(found, DgcnError):
            raise found
        embeddings.append(found.embedding)
    return [_measure(siglip, embeddings, captions) for captions in systems]


def fit_to_dataset(dataset: Dataset, indices: Sequence[int], captions: Sequence[str]) -> Measure:
    """By its own SigLIP embeddings, or else from its copies of the photos."""
    siglip = dataset.source.extractor
    if not (siglip and siglip.embeds):
        if not all(dataset.examples[index].photo for index in indices):
            raise DgcnError("the data set keeps no photos.")
        siglip = _siglip()
    features = ImageFeatures(dataset, {"embedding": Source("photos", siglip)})
    return _measure(siglip, [found.embedding for _, found in features.stream(indices)], captions)
