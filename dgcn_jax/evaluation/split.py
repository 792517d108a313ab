"""A model's captions and scores on one split of a data set."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.loading import AnyCaptioner
from dgcn_jax.captioning.variety import IN_USE, Variety
from dgcn_jax.data.scenes import states_true_relation
from dgcn_jax.data.store import Dataset, Example
from dgcn_jax.errors import DgcnError
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.metrics.scores import TOO_FEW, Scorer, Scores
from dgcn_jax.records.record import MARK_FIELD, Mark
from dgcn_jax.runtime import hosts
from dgcn_jax.saved.training_record import overlap_warnings
from dgcn_jax.storage.files import write_json
from dgcn_jax.values import SPLITS

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    examples: Sequence[Example]
    captions: Sequence[str]
    scores: Scores
    checks: dict[str, float]
    """What the usual scores do not show: shares of the captions, in percent, and figures such as
    `CIDEr-without-copies`, if some of the images are copies of training images."""
    warnings: Sequence[str]
    how: str
    baselines: dict[str, float] = dataclasses.field(default_factory=dict)
    """The CIDEr of what needs no model, for a run's own data."""
    notes: Sequence[str] = ()
    """Whatever shows the scores says these too: which images and which model they are of."""


def coco_results(examples: Sequence[Example], captions: Sequence[str]) -> list[dict[str, object]]:
    """With their marks, so that nobody takes them for references."""
    return [
        {"image_id": example.id, "caption": caption, MARK_FIELD: str(Mark.of(caption))}
        for example, caption in zip(examples, captions, strict=True)
    ]


def describe_images(
    captioner: AnyCaptioner, dataset: Dataset, indices: np.ndarray, name: str
) -> list[Description]:
    """Each host takes its share."""
    own = hosts.share(indices)
    stream = captioner.describe(ImageFeatures(dataset, captioner.features).stream(own))
    bar = tqdm(stream, f"Captioning {name}", len(own), unit="image", delay=5, leave=False)
    return [Description(**x) for x in hosts.collect([vars(one) | {"ranked": ()} for _, one in bar])]


def evaluate(
    captioner: AnyCaptioner,
    dataset: Dataset,
    split: str,
    meteor: str,
    results: Path | None = None,
    advice: str = IN_USE,
) -> Evaluation:
    """Writes the captions to the COCO results file `results`, if given, before it scores them."""
    if captioner.needs_features and not any(map(dataset.source.matches, captioner.sources)):
        raise DgcnError(
            f"The model takes features from {captioner.sources[0]}, "
            f"and {dataset.folder} holds features from {dataset.source}."
        )
    indices = dataset.split(split)
    if not len(indices):
        present = " or ".join(f"`split={name}`" for name in SPLITS if len(dataset.split(name)))
        remedy = f"Give {present}." if present else "Prepare it with captioned photos."
        raise DgcnError(f"{dataset.folder} has no {split} split. {remedy}")
    examples = [dataset.examples[index] for index in indices]
    warnings = []
    if split != "train":
        warnings += overlap_warnings(captioner.records, captioner.sources[0], dataset, split)
    described, variety = describe_images(captioner, dataset, indices, split), Variety()
    captions = [one.caption for one in described]
    for one in described:
        variety.add(one)
    if results:
        write_json(results, coco_results(examples, captions))

    documents = None
    if len(indices) == 1:
        documents = [dataset.examples[index].captions for index in dataset.split("train")] or None
        remedy = ", so its document frequencies are the training split's" if documents else ""
        log.warning(f"CIDEr is degenerate on the one {split} image{remedy}.")
    scores = Scorer([example.captions for example in examples], documents).score(captions, meteor)

    checks = variety.shares()
    if dataset.source.kind == "scenes":
        regions, plain = map(dataset.regions, indices), map(str.lower, captions)
        checks["true_relation"] = (
            100 * sum(map(states_true_relation, plain, regions)) / len(indices)
        )
    if split != "train" and (copies := dataset.copies_of_training(split)).any():
        others = {} if copies.all() else scores.of_images(~copies).corpus
        checks |= {f"{name}-without-copies": value for name, value in others.items()}
        effect = f"Without them CIDEr is {others['CIDEr']:.1f}." if others else "None is new."
        warnings.append(
            f"{copies.sum():,} of the {len(copies):,} {split} images are copies of images in the "
            f"train split, and the scores count them. {effect}"
        )
    warnings += [] if scores.are_few else variety.warnings(advice)
    notes = [TOO_FEW] * scores.are_few
    return Evaluation(examples, captions, scores, checks, warnings, captioner.how, notes=notes)


def explain_absent_scores(evaluations: Iterable[Evaluation]) -> None:
    """Gives each reason once, however many splits and stages it holds for."""
    reasons = (pair for found in evaluations for pair in found.scores.absent.items())
    for name, reason in dict.fromkeys(reasons):
        log.info(f"No {name}: {reason}")
