"""`config.fit_to_data`: what a preset for thousands of photos does otherwise with fewer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dgcn_jax.config.schema import ModelConfig

FEW, VERY_FEW, ENOUGH_FOR_FULL_RATE = 1000, 200, 2000
"""Training photos."""
LORA_PHOTOS = 2000
"""The pretrained decoder takes as many epochs as read about so many photos, and at least one."""
UNVALIDATED_EPOCHS = 2
"""In a third, it learns the captions by heart."""
HANDFUL, HANDFUL_RATE = 50, 7e-4
"""Photos. At its full rate, their last few batches decide how it writes."""
RECURRING = 150
"""CIDEr. A hundred aerial photos of 21 kinds have 300, and as many everyday ones 21."""
WITH_EMBEDDING = {"model.image_input": "features", "train.projection_rate": 0.5}
"""For a pretrained decoder where subjects recur, since SigLIP tells them apart better than it."""
GROUPS = (
    ("train.epochs", "train.decay_epochs"),
    ("self_critical.epochs", "self_critical.decay_epochs", "self_critical.learning_rate"),
)
"""Whoever sets one of these fields keeps the preset's values for its group."""


class DataSummary(NamedTuple):
    """All that a config may take from the data."""

    photos: int
    """For training."""
    knows_sentences: bool = False
    """Whether the model can write before it sees the first photo."""
    is_validated: bool = True
    """Whether enough photos are held out to choose the epoch."""
    neighbour_cider: float = 0.0
    """What training photos score with a caption of their nearest one."""


def fitted(preset: Mapping[str, Any], data: DataSummary) -> dict[str, Any]:
    """The fields that this data changes."""
    photos = data.photos
    if not photos:
        return {}
    most: dict[str, float] = {
        "model.neighbours": max(photos - 1, 1),
        "curriculum.folds": max(photos // 4, 2),
    }
    if photos < FEW:
        most |= {"self_critical.epochs": 0}  # It would only overfit.
    added = {}
    if ModelConfig(decoder=preset["model.decoder"]).is_pretrained:
        is_new = preset["model.image_input"] == "none" and not preset["init_from"]
        added = WITH_EMBEDDING if is_new and data.neighbour_cider > RECURRING else {}
        epochs = max(round(LORA_PHOTOS / photos), 1)
        most |= {"train.epochs": epochs if data.is_validated else min(epochs, UNVALIDATED_EPOCHS)}
        if photos < HANDFUL:
            most |= {"train.learning_rate": HANDFUL_RATE}
    elif photos < FEW:  # Compiling would take longer than the steps.
        most |= {"train.shapes": 1} | ({"train.epochs": 6} if photos < VERY_FEW else {})
    if data.knows_sentences:  # A few photos are to correct the language, and not to replace it.
        share = max(photos / ENOUGH_FOR_FULL_RATE, 0.02)
        rate = float(f"{preset['train.learning_rate'] * share:.2g}")
        most |= {"train.learning_rate": rate, "train.min_epoch_steps": 0}
    return {field: value for field, value in most.items() if value < preset[field]} | added
