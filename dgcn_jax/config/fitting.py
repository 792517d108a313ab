"""`config.fit_to_data`: what a preset for thousands of photos does otherwise with fewer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dgcn_jax.config.schema import ModelConfig

FEW, VERY_FEW, ENOUGH_FOR_FULL_RATE = 1000, 200, 2000
"""Training photos."""
RECURRING = 250
"""CIDEr. A hundred aerial photos of 21 kinds have 300, and as many everyday ones 21."""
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
    neighbour_cider: float = 0.0
    """What training photos score with a caption of their nearest one."""


def for_lora(photos: int, neighbour_cider: float) -> dict[str, Any]:
    """The epochs and the graphs' rate, by `neighbour_cider`.

    Where it is high, subjects and wording recur, and are worth learning by heart. Where it is low,
    more epochs and faster graphs only tell one training photo from another.
    """
    recurring = min(neighbour_cider / RECURRING, 1.0)
    return {
        "train.epochs": (2 if photos < FEW else 1) + round(3 * recurring),
        "train.projection_rate": max(round(recurring**2, 2), 0.02),
    }


def fitted(preset: Mapping[str, Any], data: DataSummary) -> dict[str, Any]:
    """The fields that this data lowers."""
    photos = data.photos
    if not photos:
        return {}
    most: dict[str, float] = {
        "model.neighbours": max(photos - 1, 1),
        "curriculum.folds": max(photos // 4, 2),
    }
    if photos < FEW:  # Compiling would take longer than the steps, which would only overfit.
        most |= {"train.shapes": 1, "self_critical.epochs": 0}
    if ModelConfig(decoder=preset["model.decoder"]).is_pretrained:
        # Its steps take far longer than its compiling.
        most |= for_lora(photos, data.neighbour_cider) | {"train.shapes": 2}
    elif photos < VERY_FEW:
        most |= {"train.epochs": 6}
    if data.knows_sentences:  # A few photos are to correct the language, and not to replace it.
        share = max(photos / ENOUGH_FOR_FULL_RATE, 0.02)
        rate = float(f"{preset['train.learning_rate'] * share:.2g}")
        most |= {"train.learning_rate": rate, "train.min_epoch_steps": 0}
    return {field: value for field, value in most.items() if value < preset[field]}
