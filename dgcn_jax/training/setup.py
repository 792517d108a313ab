"""What every phase of a run works from: its data, a model for them, and its validation."""

import dataclasses
import logging
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from dgcn_jax.config.schema import Config, TrainConfig
from dgcn_jax.data.batches import Lookup, pack_lanes, pack_text
from dgcn_jax.data.plan import SLOT_CAPTIONS, Plan, Slot, row_widths
from dgcn_jax.decoding.generator import Generator
from dgcn_jax.features.batches import StoredImages
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.model import WORD_BIAS, Architecture
from dgcn_jax.retrieval.bank import Bank, SentenceBank, caption_table
from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.mesh import Mesh, compiler_options, compute_type, computing_in
from dgcn_jax.text.facts import Grounding, fact_room
from dgcn_jax.text.lengths import unusual_repeat
from dgcn_jax.training import warm_start
from dgcn_jax.training.cross_entropy import token_loss
from dgcn_jax.training.data import TrainingData, validation_images
from dgcn_jax.types import PAD, Batch, Images, PackedCaptions, Params

log = logging.getLogger(__name__)

MIN_VALIDATION_IMAGES = 5
LOSS_IMAGES, SHOWN_IMAGES = 256, 8
"""The split's first."""
# Every random number derives from the seed, one of these, and the reviewer and step.
INIT, FOLDS, REVIEW, STAGES, CROSS_ENTROPY, SELF_CRITICAL, FINE_TUNE, SENTENCES = range(8)
THIN_BATCH = 32
"""A CPU is kept busy by a larger batch as it is, and would only pay for the padding of lanes."""


class Validated(NamedTuple):
    cider: float
    loss: float
    """Cross-entropy for each token, without dropout or smoothing."""
    samples: list[dict[str, object]]


class Validation:
    """The score that chooses among a run's models, and what a watcher is shown beside it."""

    def __init__(self, data: TrainingData, generator: Generator, config: TrainConfig) -> None:
        self._images = validation_images(data.dataset, config)
        self._generator, self._beam = generator, config.validation_beam
        self._examples = [data.dataset.examples[index] for index in self._images]
        self._tokenizer, self._length = data.tokenizer, data.limit.tokens + 1
        references = [example.captions for example in self._examples]
        self._scorer = Scorer(references) if len(references) >= MIN_VALIDATION_IMAGES else None
        if self._scorer is None:
            log.info(
                f"Under {MIN_VALIDATION_IMAGES} images are held out, so the last epoch is kept."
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


class Setup:
    def __init__(self, config: Config, data: TrainingData) -> None:
        self.config, self.data, self.mesh = config, data, Mesh(config.devices)
        nodes, nearest = data.dataset.nodes(config.model.image_embedding)
        dtype = compute_type(config.devices.precision)
        self.architecture = Architecture(data.model.with_config(config.model), dtype)
        self.generator = Generator([self.architecture], config.devices.shard_weights)
        self.length = data.limit.tokens + 1
        """The most tokens of a caption, with END."""
        self.validation = Validation(data, self.generator, config.train)
        self.decode = config.decode
        if config.decode.no_repeat < 0:
            self.decode = dataclasses.replace(
                config.decode, no_repeat=unusual_repeat(data.language)
            )

        model, sentences = config.model, data.sentence_bank
        if sentences and not model.word_neighbours_used:
            sentences = SentenceBank(sentences.vectors)
        self.bank = Bank(
            nodes[data.images[: None if model.neighbours_used else 0]],
            caption_table(data.tokens) if model.word_neighbours_used else None,
            sentences,
        )
        examples, self.grounding = data.dataset.examples, None
        if data.model.takes_prompt:
            photos = [(examples[index].captions, examples[index].facts) for index in data.images]
            self.grounding = Grounding.learn(data.tokenizer, photos, config.data.facts == "all")
        kinds = self.grounding.kinds if self.grounding else ()
        room = fact_room(data.tokenizer, (one.facts for one in examples), kinds)
        self._lookup = Lookup(model, self.bank, data.tokenizer, room, kinds)
        self._nodes, self._nearest = nodes, np.searchsorted(data.images, nearest)

    def stored(self, fold: Int[np.ndarray, " images"] | None = None) -> StoredImages:
        """A reviewer gives its `fold`, as rows of the bank, and is shown no other's captions."""
        lookup, nearest = self._lookup, self._nearest
        if fold is not None and self.bank.captions is not None:
            lookup = dataclasses.replace(lookup, bank=self.bank.part(fold))
            nearest = lookup.bank.nearest(self._nodes, lookup.neighbours)
            # A fold of one image has no other to offer it.
            nearest = nearest if nearest.size else np.zeros((len(nearest), 1), int)
        return StoredImages(self.data.features, self.data.regions.take, lookup, nearest)

    def plan(
        self, sets: Sequence[Sequence[Slot]], batch_images: int, stream: int, shapes: int
    ) -> Plan:
        """For slots of whole images. A decoder that takes lanes gets one for each usual caption."""
        pairs, slots, lanes = self.data.pairs, self.data.all_slots, 1
        is_thin = batch_images <= THIN_BATCH or jax.default_backend() != "cpu"
        if self.config.train.side_by_side and self.architecture.takes_lanes and is_thin:
            lanes = statistics.median_low(map(len, slots))
        widths = row_widths(pairs.lengths(slots, lanes), shapes, 4 if lanes == 1 else 1)
        return Plan(pairs, sets, batch_images, [self.config.seed, stream], widths, lanes)

    def frozen(self) -> Params:
        return self.architecture.frozen(self.mesh)

    def seed(self, *path: int) -> np.ndarray:
        """The data of a random key."""
        return np.random.SeedSequence([self.config.seed, len(path), *path]).generate_state(2)

    def first_params(self, model: int) -> Params:
        """On the host. Model 0 is the captioner, and the others are its reviewers."""
        key = jax.random.wrap_key_data(jax.numpy.asarray(self.seed(INIT, model)))
        data = self.data
        fresh = jax.device_get(self.architecture.init(key, data.scale, data.node_scale))
        if self.config.train.unigram_bias and WORD_BIAS in fresh:
            counts = np.bincount(
                np.concatenate([*data.pairs.tokens, *data.sentence_tokens]),
                minlength=len(data.tokenizer),
            )
            fresh[WORD_BIAS] = np.log1p(counts, dtype=np.float32)
        return warm_start.carry_over(data.start, fresh) if data.start else fresh

    def batch(
        self,
        slots: Sequence[Slot],
        count: int,
        lanes: int,
        width: int,
        stored: StoredImages | None = None,
    ) -> Batch:
        """On the host, padded to `count` slots."""
        rows = [[self.data.pairs.tokens[pair] for pair in slot] for slot in slots]
        images = (stored or self.stored()).read(self.data.images_of(slots), count)
        return Batch(images, pack_lanes(rows, count, lanes, width))

    def batches_to_decode(self, indices: np.ndarray) -> Iterator[Images]:
        images = min(self.config.decode.batch_images, len(self.data.images) or len(indices))
        if self.architecture.model.is_large:  # An empty slot costs as much as a photo.
            images = min(images, max(len(indices), 1))
        return self.stored().batches(indices, self.generator.mesh, images)

    def validate(self, params: Params) -> Validated | None:
        return self.validation(params, self.batches_to_decode)
