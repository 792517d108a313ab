"""The pretrained model's captions beside the trained one's, and whether training helped."""

from typing import Any

import numpy as np

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.evaluation.split import describe_images
from dgcn_jax.experiment.results import Result
from dgcn_jax.metrics.scores import LEAST_FOR_INTERVALS, Scores
from dgcn_jax.retrieval.representatives import evenly_spread
from dgcn_jax.training.setup import MIN_VALIDATION_IMAGES, Setup

SHOWN, SHOWN_OF_TRAINING = 6, 3
NONE_HELD_OUT = (
    "There are too few photos to tell whether the model got better: none was held out, "
    "so it has learned from those shown here."
)


def verdict(before: Scores, after: Scores, name: str) -> str:
    """One sentence, by a paired t test of CIDEr. `name` is what to call the trained model."""
    gains, images = after.per_image["CIDEr"] - before.per_image["CIDEr"], after.images
    gain = after.compare(before)["CIDEr"]
    is_clear = images >= MIN_VALIDATION_IMAGES and gain.p_value < 0.05
    if not is_clear and images < LEAST_FOR_INTERVALS:
        return f"There are too few held-out photos ({images}) to tell whether the model got better."
    change = "better" if gain.value > 0 else "worse"
    return (
        f"The model got {change if is_clear else 'neither clearly better nor clearly worse'}: of "
        f"{images:,} held-out photos, the {name} model is closer to your captions than the "
        f"pretrained one on {(gains > 0).sum():,}, and further on {(gains < 0).sum():,}."
    )


def before_and_after(setup: Setup, base: Result, trained: Result) -> dict[str, Any]:
    """As `results.json` holds it. The examples are evenly spread, and not chosen by score."""
    name = "fine-tuned" if trained.model.config.is_pretrained else "from-scratch"
    sizes = {split: len(found.examples) for split, found in trained.splits.items()}
    if sizes:
        has_enough = sizes.get("val", 0) >= MIN_VALIDATION_IMAGES
        split = "val" if has_enough else max(sizes, key=lambda one: sizes[one])
        before, after = base.splits[split], trained.splits[split]
        sentence, rows = verdict(before.scores, after.scores, name), np.arange(len(after.examples))
        shown = [
            (after.examples[n], before.captions[n], after.captions[n])
            for n in evenly_spread(rows, SHOWN)
        ]
    else:
        dataset, images = setup.data.dataset, evenly_spread(setup.data.images, SHOWN_OF_TRAINING)
        captioners = (RegionCaptioner([one.model], setup.generator) for one in (base, trained))
        old, new = (describe_images(one, dataset, images, "examples") for one in captioners)
        split, sentence, pairs = "train", NONE_HELD_OUT, zip(images, old, new, strict=True)
        shown = [(dataset.examples[index], a.caption, b.caption) for index, a, b in pairs]
    examples = [
        {"image_id": example.id, "reference": example.captions[0], "before": a, "after": b}
        for example, a, b in shown
    ]
    return {"verdict": sentence, "split": split, "model": name, "examples": examples}
