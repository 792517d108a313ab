"""`config.fit_to_data`: what a preset for thousands of photos does otherwise with fewer."""

from collections.abc import Mapping
from typing import Any

FEW, VERY_FEW, ENOUGH_FOR_FULL_RATE = 1000, 200, 2000
"""Training photos."""
GROUPS = (
    ("train.epochs", "train.decay_epochs"),
    ("self_critical.epochs", "self_critical.decay_epochs", "self_critical.learning_rate"),
)
"""Whoever sets one of these fields keeps the preset's values for its group."""


def fitted(preset: Mapping[str, Any], photos: int, knows_sentences: bool) -> dict[str, Any]:
    """`knows_sentences` says that the model can write before it sees the first photo."""
    if not photos:
        return {}
    most: dict[str, float] = {
        "model.neighbours": max(photos - 1, 1),
        "curriculum.folds": max(photos // 4, 2),
    }
    if photos < FEW:  # Compiling would take longer than the steps, which would only overfit.
        most |= {"train.shapes": 1, "self_critical.epochs": 0}
    if photos < VERY_FEW:
        most |= {"train.epochs": 6}
    if knows_sentences:  # A few photos are to correct the language, and not to replace it.
        share = max(photos / ENOUGH_FOR_FULL_RATE, 0.02)
        rate = float(f"{preset['train.learning_rate'] * share:.2g}")
        most |= {"train.learning_rate": rate, "train.min_epoch_steps": 0}
    return {field: value for field, value in most.items() if value < preset[field]}
