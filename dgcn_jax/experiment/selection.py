"""Model selection: the preset where the user names none, and the candidates for validation."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

from dgcn_jax.config.schema import flat
from dgcn_jax.config.settings import Settings
from dgcn_jax.data.store import Dataset
from dgcn_jax.experiment.results import Result, Run
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.workdir import header_of
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.model_folder import model_location
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.text.facts import Usage
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.training.checks import unfit_for_pretrained
from dgcn_jax.training.setup import MIN_VALIDATION_IMAGES, Setup

log = logging.getLogger(__name__)

PRETRAINED, FROM_SCRATCH = "dual_gcn:pretrained", "dual_gcn:small"
SAMPLE = 1000
LEAST_CHARACTERS = 2.0
"""In a pretrained model's token. English has 3 or 4, and other scripts go a byte at a time."""
SHARED_FIELDS = ("seed", "data.dir", "model.regions", "devices.", "input.", "log.")
FEW_IMAGES = 50
"""On fewer, the fine-tuned model is more often the best than CIDEr can show."""
NAMED = 0.1
"""If this share of the captions has a name or a year, a model from scratch would make them up."""


def neighbour_cider(dataset: Dataset) -> float:
    """The CIDEr of some training photos, if each takes a caption of its nearest other."""
    images, examples = dataset.split("train"), dataset.examples
    if len(images) < 2:
        return 0.0
    images = images[:: -(-len(images) // SAMPLE)]
    nearest = dataset.nodes(by_embedding=True)[1][images, 0]
    scorer = Scorer([examples[index].captions for index in images])
    return scorer.cider([examples[index].captions[0] for index in nearest])


def can_spell(dataset: Dataset, tokenizer: Tokenizer) -> bool:
    texts = [dataset.examples[index].captions[0] for index in dataset.split("train")[:SAMPLE]]
    tokens = sum(len(tokenizer.encode(text)) - 1 for text in texts)
    return len(" ".join(texts)) >= LEAST_CHARACTERS * tokens


def choose(given: Settings, workdir: str | None) -> tuple[str, str]:
    """The config and the work directory, for the data and other fields of `given`.

    Only the data chooses. A run that has begun keeps its config, and a starting model decides for
    its kind.
    """
    values = given.values
    dataset = Dataset(local_copy(values["data.dir"]))
    workdir = workdir or str(Path("runs", Path(values["data.dir"]).resolve().name))
    begun = (header_of(workdir) or {}).get("preset", {}).get("name")
    if begun in (PRETRAINED, FROM_SCRATCH):
        return begun, workdir
    if values["init_from"]:
        start = header_of(model_location(values["init_from"]), "model.json") or {}
        return PRETRAINED if start.get("base") else FROM_SCRATCH, workdir
    return hosts.on_leader(lambda: _preset_for(dataset, values["base"])), workdir


def _preset_for(dataset: Dataset, base: str) -> str:
    if reason := unfit_for_pretrained(dataset):
        why = f"A pretrained decoder cannot learn from this data set, since {reason}."
    elif not can_spell(dataset, PretrainedModel.named(base).tokenizer):
        why = "The captions are far from English, which is all that the pretrained model knows."
    else:
        log.info(f"Fine-tuning the pretrained model ({PRETRAINED}).")
        if len(dataset.split("val")) >= MIN_VALIDATION_IMAGES:
            log.info("Validation will choose among it, the published model and one from scratch.")
        return PRETRAINED
    log.info(f"Training from scratch ({FROM_SCRATCH}). {why}")
    return FROM_SCRATCH


def candidates(
    settings: Settings, setup: Setup, train: Callable[[Settings, str], Run]
) -> Iterator[Result]:
    """`settings` are as the command gave them. `train` takes a folder's name within the run."""
    config, data = setup.config, setup.data
    competes = config.rivals and isinstance(data.model, PretrainedModel)
    if competes:  # Where it cannot be chosen, it still shows what training changed.
        base = TrainedModel.zero_shot(cast(PretrainedModel, data.model))
        yield Result(base, step=0, steps=0, validation=0)
    if len(data.dataset.split("val")) < MIN_VALIDATION_IMAGES or not len(data.images):
        return

    def trained(own: Settings, name: str) -> Result:
        log.info(f"Training {name.replace('-', ' ')}, to compare.")
        best = train(own.overriding({"log.report": False, "retrain": False}), name).chosen
        model = dataclasses.replace(best.model, phase=name)
        splits = {
            split: dataclasses.replace(found, how=found.how.replace(best.model.label, model.label))
            for split, found in best.splits.items()
        }
        return dataclasses.replace(best, model=model, splits=splits)

    if competes:
        shared = {name: x for name, x in flat(config).items() if name.startswith(SHARED_FIELDS)}
        examples = (data.dataset.examples[index] for index in data.images)
        if Usage([(one.captions, one.facts) for one in examples]).share(with_dates=True) < NAMED:
            yield trained(Settings.of(FROM_SCRATCH, shared), "from-scratch")
    if data.new_sentences:
        yield trained(settings.overriding({"sentences.epochs": 0}), "without-sentences")


def winner(own: Result, others: Sequence[Result], recurs: bool = False) -> Result:
    """On few images, a candidate must lead the fine-tuned model by about a standard error.

    Not if the collection's subjects and wording recur, which a model from scratch learns as well.
    """
    if "val" not in own.splits or len(own.splits["val"].examples) < MIN_VALIDATION_IMAGES:
        return own
    is_favoured = own.model.config.is_pretrained and not recurs

    def lead(other: Result) -> float:
        ours, theirs = own.splits["val"], other.splits["val"]
        difference = theirs.scores.compare(ours.scores)["CIDEr"]
        low, high = difference.interval
        is_unsure = is_favoured and len(ours.examples) < FEW_IMAGES
        return difference.value - ((high - low) / 4 if is_unsure else 0)

    best = max([own, *others], key=lambda one: 0 if one is own else lead(one))
    if others:
        scores = (f"{x.model.phase} {x.splits['val'].scores.corpus['CIDEr']:.1f}" for x in others)
        log.info(
            f"Validation CIDEr: {own.model.phase} {own.splits['val'].scores.corpus['CIDEr']:.1f}, "
            f"{', '.join(scores)}. The choice is the {best.model.phase} model."
        )
    return best
