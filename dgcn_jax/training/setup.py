"""What every phase of a run works from: its data, a model for them, and its validation."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Int

from dgcn_jax.config.schema import Config
from dgcn_jax.data.batches import Lookup, pack_lanes
from dgcn_jax.data.plan import Plan, Slot, row_widths
from dgcn_jax.decoding.generator import Generator
from dgcn_jax.features.batches import StoredImages
from dgcn_jax.models.model import WORD_BIAS, Architecture
from dgcn_jax.retrieval.bank import Bank, SentenceBank, caption_table
from dgcn_jax.runtime.mesh import Mesh, compute_type
from dgcn_jax.text.facts import fact_room
from dgcn_jax.text.lengths import unusual_repeat
from dgcn_jax.training import warm_start
from dgcn_jax.training.data import TrainingData
from dgcn_jax.training.validation import Validated, Validation
from dgcn_jax.types import Batch, Images, Params

# Every random number derives from the seed, one of these, and the reviewer and step.
INIT, FOLDS, REVIEW, STAGES, CROSS_ENTROPY, SELF_CRITICAL, FINE_TUNE, SENTENCES = range(8)
THIN_BATCH = 32
"""A CPU is kept busy by a larger batch as it is, and would only pay for the padding of lanes."""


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
        facts = (one.facts for one in data.dataset.examples if data.model.takes_prompt)
        room = fact_room(data.tokenizer, facts)
        self._lookup = Lookup(model, self.bank, data.tokenizer, room)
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
        return self.stored().batches(indices, self.generator.mesh, images)

    def validate(self, params: Params) -> Validated | None:
        return self.validation(params, self.batches_to_decode)
