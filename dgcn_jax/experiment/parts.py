"""Which of a data set's images a run learns from, and which it is scored on."""

import logging
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dgcn_jax.config.schema import Config
from dgcn_jax.data.store import SMALL_COLLECTION, UNUSED, Dataset
from dgcn_jax.retrieval.representatives import evenly_spread, representatives
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.training_record import learned_images
from dgcn_jax.training.setup import MIN_VALIDATION_IMAGES

log = logging.getLogger(__name__)

MOST_ON_CPU, SCORED_ON_CPU = 2000, 200
"""Photos. On two cores, a pretrained model takes seconds for each."""


def device_limits(values: Mapping[str, Any], dataset: Dataset) -> dict[str, int]:
    """The limits of a preset that a CPU lowers, where this data set is past them."""
    held_out = max(len(dataset.split("val")), len(dataset.split("test")))
    limits = [
        ("data.train_images", MOST_ON_CPU, len(dataset.split("train"))),
        ("data.scored_images", SCORED_ON_CPU, held_out),
    ]
    is_cpu = jax.default_backend() == "cpu"
    return {field: most for field, most, has in limits if is_cpu and most < min(values[field], has)}


def learns_from_val(dataset: Dataset, config: Config) -> bool:
    """Whether the export does. A large collection would gain little, and pay hours for it."""
    train, val = (len(dataset.whole.split(name)) for name in ("train", "val"))
    is_small = train < SMALL_COLLECTION and not 0 < config.data.train_images < train + val
    return config.retrain and dataset.lends_val and is_small and val > 0


def with_val_in_train(dataset: Dataset) -> Dataset:
    return dataset.moving(dataset.whole.split("val"), "train")


def _val_learned_by(start: TrainedModel | None, dataset: Dataset) -> np.ndarray:
    """The val images that join train. Those that the user holds out never do."""
    if not (start and dataset.lends_val):
        return np.empty(0, int)
    return learned_images(start.record, start.learned_val, dataset, "val")


def is_validated(values: Mapping[str, Any], dataset: Dataset, start: TrainedModel | None) -> bool:
    """Whether the `used_part` will have enough val images to choose the epoch by."""
    held_out = len(dataset.split("val")) - len(_val_learned_by(start, dataset))
    limits = (
        values[field] or held_out for field in ("data.scored_images", "train.validation_images")
    )
    return bool(min(held_out, *limits) >= MIN_VALIDATION_IMAGES)


def used_part(dataset: Dataset, config: Config, start: TrainedModel | None) -> Dataset:
    """The data set with the splits that this run has. Given that again, it changes nothing."""
    if len(learned := _val_learned_by(start, dataset)):
        log.info(f"The starting model learned from {len(learned):,} val images. They join train.")
        dataset = dataset.moving(learned, "train")
    if learns_from_val(dataset, config) and 0 < len(dataset.split("val")) < MIN_VALIDATION_IMAGES:
        log.info("The val images are too few to choose a model by, so it learns from them too.")
        dataset = with_val_in_train(dataset)
    for split in ("val", "test") if config.data.scored_images else ():
        images = dataset.split(split)
        scored = evenly_spread(images, config.data.scored_images)
        dataset = dataset.moving({*images} - {*scored}, UNUSED)
    if 0 < (most := config.data.train_images) < len(images := dataset.split("train")):
        log.info(
            f"Choosing {most:,} of the {len(images):,} training images, to cover them in "
            "proportion. For all, give `config.data.train_images=0`."
        )
        chosen = images[representatives(dataset.nodes(by_embedding=True)[0][images], most)]
        dataset = dataset.moving({*images} - {*chosen}, UNUSED)
    return dataset
