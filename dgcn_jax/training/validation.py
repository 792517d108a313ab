"""The score that chooses among a run's models, and what a watcher is shown beside it."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from dgcn_jax.config.schema import TrainConfig
from dgcn_jax.data.batches import pack_text
from dgcn_jax.data.plan import SLOT_CAPTIONS
from dgcn_jax.decoding.generator import Generator
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.mesh import compiler_options, computing_in
from dgcn_jax.training.cross_entropy import token_loss
from dgcn_jax.training.data import TrainingData, validation_images
from dgcn_jax.types import PAD, Images, PackedCaptions, Params

log = logging.getLogger(__name__)

MIN_IMAGES = 5
LOSS_IMAGES, SHOWN_IMAGES = 256, 8
"""The split's first."""


class Validated(NamedTuple):
    cider: float
    loss: float
    """Cross-entropy for each token, without dropout or smoothing."""
    samples: list[dict[str, object]]


class Validation:
    def __init__(self, data: TrainingData, generator: Generator, config: TrainConfig) -> None:
        self._images = validation_images(data.dataset, config)
        self._generator, self._beam = generator, config.validation_beam
        self._examples = [data.dataset.examples[index] for index in self._images]
        self._tokenizer, self._length = data.tokenizer, data.limit.tokens + 1
        references = [example.captions for example in self._examples]
        self._scorer = Scorer(references) if len(references) >= MIN_IMAGES else None
        if self._scorer is None:
            log.info(
                f"With fewer than {MIN_IMAGES} validation images, CIDEr cannot choose "
                "between epochs, so the last model is kept."
            )
        self._tokens = [
            [self._tokenizer.encode(text)[: self._length] for text in texts[:SLOT_CAPTIONS]]
            for texts in references[:LOSS_IMAGES]
        ]
        (architecture,) = generator.architectures

        def loss(params: Params, images: Images, text: PackedCaptions) -> tuple[Array, Array]:
            model = architecture.bind(params)
            logits = model.decoder(model.encode(images), text, no_dropout).logits
            mean, metrics = token_loss(logits, text.targets, 0.0)
            return mean * metrics["tokens"], metrics["tokens"]

        in_full = computing_in(architecture.dtype, loss)
        self._loss = jax.jit(in_full, compiler_options=compiler_options())

    def __call__(
        self, params: Params, read: Callable[[np.ndarray], Iterable[Images]]
    ) -> Validated | None:
        """None without enough images. Each host takes its share, in the batches of `read`."""
        if self._scorer is None:
            return None
        generator, own = self._generator, hosts.share(np.arange(len(self._images)))
        weights, found, losses, done = generator.place(params), [], [], 0
        width = max(sum(map(len, row)) for row in self._tokens)
        for images in read(self._images[own]):
            found.append(generator.best([(weights, images)], self._length, self._beam))
            slots = len(images.mask)
            if rows := [self._tokens[n] for n in own[done : done + slots] if n < LOSS_IMAGES]:
                text = generator.mesh.split(pack_text(rows, slots, width))
                losses.append(self._loss(weights, images._replace(retrieved=None), text))
            done += slots
            jax.block_until_ready(found[-2:-1])  # So that batches do not pile up on the device.
        written = [row[row != PAD] for batch in jax.device_get(found) for row in batch][: len(own)]
        captions = hosts.collect(list(map(self._tokenizer.text, written)))
        total, tokens = np.sum(hosts.collect([tuple(map(float, x)) for x in losses]), axis=0)
        samples: list[dict[str, object]] = [
            {"image_id": example.id, "caption": caption, "reference": example.captions[0]}
            for example, caption in zip(self._examples[:SHOWN_IMAGES], captions, strict=False)
        ]
        return Validated(self._scorer.cider(captions), float(total / tokens), samples)
