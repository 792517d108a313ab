"""Warnings of held-out images and captions that a model has learned from."""

import logging
from collections.abc import Sequence

import numpy as np

from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.saved.training_record import SeenImages, TrainingRecord, sentence_hashes

log = logging.getLogger(__name__)


def overlap_warnings(
    records: Sequence[TrainingRecord | None],
    source: Source,
    dataset: Dataset,
    split: str,
    who: str = "the model",
) -> list[str]:
    """The `records` are those of models that take features from `source`."""
    known = [record for record in records if record]
    if len(known) < len(records):
        log.info(
            f"Only its run knows what {who} was trained on, so the {split} images are not "
            "checked for that."
        )
    held = SeenImages.in_split(dataset, split)
    if not source.matches(dataset.source):  # As those of its tuned ResNet are.
        held = held.without_sketches()
    found = np.zeros((2, len(held.ids)), bool)
    for record in known:
        found |= record.images.among(held)
    sentences = {one for record in known for one in record.sentences.tolist()}
    texts = (dataset.examples[index].captions for index in dataset.split(split) if sentences)
    quoted = sum(not sentences.isdisjoint(sentence_hashes(own).tolist()) for own in texts)

    same, named_alike = found[0].sum(), (found[1] & ~found[0]).sum()
    of, trained = f"of the {len(held.ids):,} {split} images", f"{who} or an ancestor was trained on"
    warnings = {
        f"{same:,} {of} are images that {trained}, so the scores are too high.": same,
        f"{named_alike:,} {of} have the ids of images that {trained}. "
        "If they are the same images, the scores are too high.": named_alike,
        f"{quoted:,} {of} have a caption among the sentences of {who}. "
        "If those were written for these images, the scores are too high.": quoted,
    }
    return [text for text, count in warnings.items() if count]
