"""Images and captions laid out as arrays of a fixed shape, and fetched ahead of their use."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.data.plan import deal
from dgcn_jax.data.shards import pooled
from dgcn_jax.retrieval.bank import Bank, Rows, Vectors
from dgcn_jax.text.facts import fact_tokens
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import START, Images, PackedCaptions, Retrieved, empty_images
from dgcn_jax.values import MOST_OBJECTS, Facts, Objects, Regions

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Lookup:
    """The one way from images to a model's input, in training, evaluation and use."""

    config: ModelConfig
    bank: Bank
    tokenizer: Tokenizer
    fact_room: int = 0
    """In tokens. With none, facts are left out."""
    fact_kinds: Sequence[str] = ()

    @property
    def neighbours(self) -> int:
        return max(self.config.neighbours_used, self.config.word_neighbours_used)

    def node(self, image: Regions) -> Float[np.ndarray, " feature"]:
        if self.config.image_embedding and image.embedding is not None:
            return image.embedding.astype(np.float16)
        return pooled(image.features)

    def images(
        self, images: Sequence[Regions], rows: Rows, slots: int, regions: int, search: bool
    ) -> Images:
        """`rows` are each image's nearest in the bank. Only a `search` needs their captions."""
        width, nodes = images[0].features.shape[1], np.stack(list(map(self.node, images)))
        embeddings = np.array([one.embedding for one in images]) if self.bank.sentences else nodes
        batch, facts = stack_regions(images, slots, regions, width), [one.facts for one in images]
        if objects := [one.objects for one in images if one.objects]:
            batch = with_objects(batch, objects)
        return self.completed(batch, nodes, embeddings, rows, facts, search)

    def completed(
        self,
        batch: Images,
        nodes: Vectors,
        embeddings: Vectors,
        rows: Rows,
        facts: Sequence[Facts],
        search: bool,
    ) -> Images:
        """Adds all but the regions. Sentences are found by the `embeddings`."""
        config, width, slots = self.config, self.bank.vectors.shape[1], len(batch.mask)
        # A reviewer's bank may have fewer than K images, which are then repeated.
        neighbours = np.zeros((len(rows), config.neighbours_used, width), np.float16)
        if rows.shape[1]:
            neighbours = self.bank.vectors[
                rows[:, np.arange(config.neighbours_used) % rows.shape[1]]
            ]
        batch, near = batch._replace(neighbours=_padded(neighbours, slots)), None
        if sentences := self.bank.sentences:
            near = sentences.nearest(embeddings)
            batch = batch._replace(retrieved_mean=_padded(sentences.retrieved_mean(*near), slots))
        if config.image_embedding:
            batch = batch._replace(embedding=_padded(nodes, slots))
        if self.fact_room:
            tokens = fact_tokens(self.tokenizer, facts, slots, self.fact_room, self.fact_kinds)
            batch = batch._replace(facts=tokens)
        if search and config.word_neighbours_used:
            found = self.bank.retrieve(
                nodes, rows[:, : config.word_neighbours], len(self.tokenizer), near
            )
            padded = (_padded(np.asarray(part), slots) for part in found)
            batch = batch._replace(retrieved=Retrieved(*padded))
        return batch


def _padded(array: np.ndarray, slots: int) -> np.ndarray:
    unused = np.zeros((slots - len(array), *array.shape[1:]), array.dtype)
    return np.concatenate([array, unused]) if len(unused) else array


def stack_regions(images: Sequence[Regions], slots: int, regions: int, width: int) -> Images:
    batch = empty_images(slots, regions, width)
    for slot, image in enumerate(images):
        count = len(image.features)
        batch.features[slot, :count] = image.features
        batch.mask[slot, :count] = True
        if image.boxes is not None:
            batch.boxes[slot, :count] = image.boxes
            batch.size[slot] = image.size or image.boxes[:, 2:].max(axis=0)
    return batch


def with_objects(batch: Images, objects: Iterable[Objects]) -> Images:
    boxes = np.zeros((len(batch.mask), MOST_OBJECTS, 4), np.float32)
    for slot, one in enumerate(objects):
        boxes[slot, : len(one.boxes)] = one.boxes
    return batch._replace(objects=boxes)


def pack_text(
    rows: Sequence[Sequence[Int[np.ndarray, " tokens"]]], slots: int, width: int
) -> PackedCaptions:
    text = PackedCaptions(*np.zeros((4, slots, width), np.int32))
    if captions := [tokens for row in rows for tokens in row]:
        lengths, targets = np.array(list(map(len, captions))), np.concatenate(captions)
        numbers = [number for row in rows for number in range(1, len(row) + 1)]
        position = np.arange(len(targets)) - np.repeat(lengths.cumsum() - lengths, lengths)
        inputs = np.where(position == 0, START, np.roll(targets, 1))
        filled = np.arange(width) < np.array([sum(map(len, row)) for row in rows])[:, None]
        values = inputs, targets, np.repeat(numbers, lengths), position
        for field, tokens in zip(text, values, strict=True):
            field[: len(rows)][filled] = tokens
    return text


def pack_lanes(
    rows: Sequence[Sequence[Int[np.ndarray, " tokens"]]], slots: int, lanes: int, width: int
) -> PackedCaptions:
    """With several `lanes`, each slot has as many rows, along a second axis."""
    if lanes == 1:
        return pack_text(rows, slots, width)
    text = pack_text([lane for row in rows for lane in deal(row, lanes)], slots * lanes, width)
    return PackedCaptions(*(x.reshape(slots, lanes, width) for x in text))


def prefetch(
    make: Callable[[Any], T], items: Sequence[Any], workers: int = 1
) -> Generator[T, None, None]:
    """`make` of each item in order, computed a few items ahead on other threads."""
    import grain  # Slow to import, and captioning a photo does without it.

    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=2 + 2 * workers)
    batches = iter(grain.MapDataset.source(items).map(make).to_iter_dataset(options))
    with contextlib.closing(batches):
        yield from batches
