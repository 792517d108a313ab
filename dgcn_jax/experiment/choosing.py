"""The config for a data set, where the user names none: the best that the machine can afford."""

import logging
import timeit
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp

from dgcn_jax.config.fitting import for_adapters
from dgcn_jax.config.settings import Settings
from dgcn_jax.data.photo_store import MOST_TILES
from dgcn_jax.data.store import Dataset
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.workdir import header_of
from dgcn_jax.saved.locations import model_location
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.training.checks import unfit_for_base
from dgcn_jax.training.validation import MIN_IMAGES

log = logging.getLogger(__name__)

PRETRAINED, FROM_SCRATCH = "dual_gcn:pretrained", "dual_gcn:small"
MOST_MINUTES, SAMPLE = 120, 1000
LEAST_CHARACTERS = 2.0
"""In a token of the base's. English has 3 or 4, and other scripts are spelled a byte at a time."""


class _Cost(NamedTuple):
    """In GFLOP at the speed of one large product, as estimated on a processor."""

    once: float
    training_photo: float
    held_out_photo: float

    def minutes(self, dataset: Dataset, speed: float) -> int:
        training = len(dataset.split("train"))
        photos = self.training_photo * training
        photos += self.held_out_photo * (len(dataset.examples) - training)
        return max(round((self.once + photos) / speed / 60), 1)


_SCRATCH = _Cost(once=20_000, training_photo=30, held_out_photo=50)
_TOWER, _ADAPTER_EPOCH, _SEARCH = 330, 130, 100


def _gigaflops(side: int = 1536) -> float:
    x = jnp.ones((side, side))
    seconds = min(timeit.repeat(lambda: (x @ x).block_until_ready(), number=1, repeat=5))
    return 2 * side**3 / seconds / 1e9


def neighbour_likeness(dataset: Dataset) -> float:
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

    A run that has begun keeps its config, and a starting model decides for its kind.
    """
    values = given.values
    dataset = Dataset(local_copy(values.data.dir))
    workdir = workdir or str(Path("runs", Path(values.data.dir).resolve().name))
    begun = (header_of(workdir) or {}).get("preset", {}).get("name")
    if begun in (PRETRAINED, FROM_SCRATCH):
        return begun, workdir
    if values.init_from:
        start = header_of(model_location(values.init_from), "model.json") or {}
        return PRETRAINED if start.get("base") else FROM_SCRATCH, workdir
    return hosts.on_leader(lambda: _affordable(dataset, values.base)), workdir


def _affordable(dataset: Dataset, base: str) -> str:
    fitted = for_adapters(len(dataset.split("train")), neighbour_likeness(dataset))
    speed, epochs = _gigaflops(), fitted["train.epochs"]
    scratch = _SCRATCH.minutes(dataset, speed)
    cost = _Cost(_SCRATCH.once, _TOWER + epochs * _ADAPTER_EPOCH, _TOWER + 2 * _SEARCH)
    both = scratch + cost.minutes(dataset, speed)
    if reason := unfit_for_base(dataset):
        why = f"A pretrained decoder cannot learn from this data set, since {reason}."
    elif both > MOST_MINUTES or len(dataset.examples) > MOST_TILES:
        why = f"Fine-tuning, with `config={PRETRAINED}`, would take about {both:,}."
    elif not can_spell(dataset, PretrainedModel.named(base).tokenizer):
        why = "The captions are far from English, which is all that the pretrained model knows."
    else:
        log.info(f"Fine-tuning ({PRETRAINED}) takes about {both} minutes.")
        if len(dataset.split("val")) >= MIN_IMAGES:
            log.info("Validation will choose among it, its base and a model from scratch.")
        return PRETRAINED
    log.info(f"Training from scratch ({FROM_SCRATCH}) takes about {scratch:,} minutes. {why}")
    return FROM_SCRATCH
