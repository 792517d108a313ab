"""Model selection: other candidates for a run's data, and the one that validation chooses."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence

from dgcn_jax.config.schema import flat
from dgcn_jax.config.settings import Settings
from dgcn_jax.experiment.choosing import FROM_SCRATCH
from dgcn_jax.experiment.results import Result, Run
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.text.facts import uses_names
from dgcn_jax.training.setup import Setup
from dgcn_jax.training.validation import MIN_IMAGES

log = logging.getLogger(__name__)

SHARED_FIELDS = ("seed", "data.dir", "devices.", "input.", "log.")
FEW_IMAGES = 50
"""On fewer, the fine-tuned model is more often the best than CIDEr can show."""
NAMED = 0.1
"""If this share of photos has a known name in a caption, a model from scratch would guess names."""


def candidates(
    settings: Settings, setup: Setup, train: Callable[[Settings, str], Run]
) -> Iterator[Result]:
    """`settings` are as the command gave them. `train` takes a folder's name within the run."""
    config, data = setup.config, setup.data
    if len(data.dataset.split("val")) < MIN_IMAGES or not len(data.images):
        return

    def trained(own: Settings, name: str) -> Result:
        log.info(f"Training {name.replace('-', ' ')}, to compare.")
        best = train(own.overriding({"log.report": False}), name).chosen
        return dataclasses.replace(best, model=dataclasses.replace(best.model, phase=name))

    if config.rivals and isinstance(data.model, PretrainedModel):
        yield Result(TrainedModel.zero_shot(data.model), step=0, steps=0, validation=0)
        shared = {name: x for name, x in flat(config).items() if name.startswith(SHARED_FIELDS)}
        examples = (data.dataset.examples[index] for index in data.images)
        if sum(uses_names(one.captions, one.facts) for one in examples) < NAMED * len(data.images):
            yield trained(Settings.of(FROM_SCRATCH, shared), "from-scratch")
    if data.new_sentences:
        yield trained(settings.overriding({"sentences.epochs": 0}), "without-sentences")


def winner(own: Result, others: Sequence[Result]) -> Result:
    """On few images, a candidate must lead the fine-tuned model by about a standard error."""

    def lead(other: Result) -> float:
        ours, theirs = own.splits["val"], other.splits["val"]
        difference = theirs.scores.compare(ours.scores)["CIDEr"]
        low, high = difference.interval
        is_unsure = own.model.config.is_pretrained and len(ours.examples) < FEW_IMAGES
        return difference.value - ((high - low) / 4 if is_unsure else 0)

    best = max([own, *others], key=lambda one: 0 if one is own else lead(one))
    if others:
        scores = (f"{x.model.phase} {x.splits['val'].scores.corpus['CIDEr']:.1f}" for x in others)
        log.info(
            f"Validation CIDEr: {own.model.phase} {own.splits['val'].scores.corpus['CIDEr']:.1f}, "
            f"{', '.join(scores)}. model/ is the {best.model.phase} one."
        )
    return best
