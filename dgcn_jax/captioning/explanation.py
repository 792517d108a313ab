"""What a model used for a caption: each word's regions, the graph's edges and similar images."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.data.batches import pack_text
from dgcn_jax.data.grid import grid_boxes
from dgcn_jax.saved.training_record import TrainingRecord
from dgcn_jax.text.protocol import word_spans
from dgcn_jax.types import Batch
from dgcn_jax.values import Objects, Regions


class Graph(NamedTuple):
    """The regions that the encoder saw."""

    boxes: Float[np.ndarray, "regions 4"]
    labels: Sequence[str]
    edges: np.ndarray | None
    """[receivers, senders]: spatial labels as integers, or a gated graph's weights."""


@dataclasses.dataclass(frozen=True)
class Explanation:
    """All boxes are in shares of the image's sides."""

    caption: str
    words: Sequence[str]
    attention: Float[np.ndarray, "words attended"]
    boxes: Float[np.ndarray, "attended 4"]
    """A pretrained decoder attends to its own tokens, whatever the graph's regions are."""
    size: tuple[float, float]
    graph: Graph
    neighbours: Sequence[int]
    """The `id_hash` of each, or 0 if the model has left its run."""
    placed: bool = True
    """False for features without boxes, whose cells stand in order and fit no photo."""


def _layout(image: Regions, count: int) -> tuple[np.ndarray, tuple[float, float]]:
    """A box for each of the `count` regions that the decoder saw, which may be pooled ones."""
    side = math.isqrt(count - 1) + 1
    if image.boxes is None:
        size = image.size or (1.0, 1.0)
        return grid_boxes((0, 0, *size), side)[:count], size
    area = (*image.boxes[:, :2].min(axis=0), *image.boxes[:, 2:].max(axis=0))
    boxes = image.boxes if count == len(image.boxes) else grid_boxes(area, side)
    width, height = image.size or area[2:]
    return boxes, (float(width) or 1.0, float(height) or 1.0)


def explain(
    captioner: RegionCaptioner, images: Sequence[Regions], texts: Sequence[str]
) -> list[Explanation]:
    """The model reads its own captions again while its attention is recorded."""
    model, generator = captioner.model, captioner.generator
    ((params, inputs), *_), rows = captioner.batch(images, len(images))
    tokenizer = model.tokenizer
    captions = list(map(tokenizer.encode, texts))
    width = max(model.limit.tokens + 2, *map(len, captions))
    text = pack_text([[tokens.tolist()] for tokens in captions], len(images), width)
    attention, mask, edges = jax.device_get(generator.inspect(params, Batch(inputs, text)))
    explanations, names = [], (model.record or TrainingRecord()).images.ids
    for slot, (image, caption) in enumerate(zip(images, captions, strict=True)):
        count, spans = int(mask[slot].sum()), word_spans(tokenizer, caption)
        seen = attention[slot, :, :count].astype(np.float32)
        boxes, size = _layout(image, count)
        labels = image.labels if count == len(image.labels) else ()
        nodes = image.objects or Objects(boxes, labels)
        if count == len(nodes.boxes) and not model.config.is_pretrained:
            boxes = nodes.boxes
        sides, real = np.tile(size, 2), slice(len(nodes.boxes))
        related = None if edges is None else edges[slot, real, real]
        explanation = Explanation(
            texts[slot],
            [tokenizer.text(caption[span]) for span in spans],
            np.array([seen[span].mean(axis=0) for span in spans]),
            boxes / sides,
            size,
            Graph(nodes.boxes / sides, nodes.labels, related),
            neighbours=names[rows[slot]].tolist() if len(names) else [0] * len(rows[slot]),
            placed=image.boxes is not None,
        )
        explanations.append(explanation)
    return explanations
