"""The arrays that pass between layers, and the interfaces of encoders and decoders."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int

PAD, START, END, UNKNOWN = range(4)

Params = dict[str, Any]
"""A model's weights by dotted name."""
Tensor = Array | np.ndarray
Tokens = Int[np.ndarray, " tokens"]
"""One caption."""
Dropout = Callable[[Array], Array]


class Retrieved(NamedTuple):
    """The captions of each image's nearest training images."""

    captions: Int[Tensor, "images captions length"]
    weights: Float[Tensor, "images captions"]
    """By similarity. They sum to 1, less the share of any copies of the image."""
    lift: Float[Tensor, "images words"]
    """The log of how much more often those captions use each word than all captions do."""


class Images(NamedTuple):
    """Image slots. An unused slot has no valid region."""

    features: Float[Tensor, "images regions feature"]
    boxes: Float[Tensor, "images regions 4"]
    mask: Bool[Tensor, "images regions"]
    size: Float[Tensor, "images 2"]
    neighbours: Float[Tensor, "images neighbours feature"]
    embedding: Float[Tensor, "images feature"] | None = None
    """The image's own vector, of the neighbours' kind, for a model that takes it."""
    retrieved: Retrieved | None = None
    """For search alone. Training does without it."""
    retrieved_mean: Float[Tensor, "images feature"] | None = None
    """The mean of the image's nearest sentences, for a model that learned from sentences."""
    facts: Int[Tensor, "images tokens"] | None = None
    """What is known of each image, and then PAD, for a pretrained decoder."""
    objects: Float[Tensor, "images objects 4"] | None = None
    """A detector's boxes, and then zeros, for a model that pools the regions under them."""


def empty_images(slots: int, regions: int, width: int) -> Images:
    return Images(
        features=np.zeros((slots, regions, width), np.float16),
        boxes=np.zeros((slots, regions, 4), np.float32),
        mask=np.zeros((slots, regions), bool),
        size=np.ones((slots, 2), np.float32),
        neighbours=np.zeros((slots, 0, width), np.float16),
    )


class PackedCaptions(NamedTuple):
    """Each slot's captions, packed end to end in its row. Padding has the target PAD."""

    inputs: Int[Tensor, "images tokens"]
    targets: Int[Tensor, "images tokens"]
    caption: Int[Tensor, "images tokens"]
    """Which of the row's captions a token belongs to, from 1. Padding has 0."""
    position: Int[Tensor, "images tokens"]


class Batch(NamedTuple):
    images: Images
    text: PackedCaptions


class Memory(NamedTuple):
    features: Float[Array, "images regions width"]
    mask: Bool[Array, "images regions"]


class DecoderOutput(NamedTuple):
    """A decoder's pass over given captions."""

    logits: Float[Array, "images tokens words"]
    attention: Float[Array, "images tokens regions"]


class Encoder(Protocol):
    def __call__(self, images: Images, drop: Dropout) -> Memory: ...

    def edges(self, images: Images) -> Array | None:
        """For the report: [images, receivers, senders] of spatial labels or weights, if any."""


class SearchState(NamedTuple):
    """What a decoder carries from one word to the next."""

    own: Any
    """Arrays that begin with the axes [images, beams], which search reorders with the beams."""
    shared: Any = None
    """Arrays that search leaves where they are."""


Step = Callable[
    [SearchState, Int[Array, "images beams"], Int[Array, ""]],
    tuple[Float[Array, "images beams words"], SearchState],
]
"""From a state, the last tokens and their position to the next tokens' logits and state."""


class Decoder(Protocol):
    def __call__(self, memory: Memory, text: PackedCaptions, drop: Dropout) -> DecoderOutput:
        """Teacher forcing."""

    def start(self, memory: Memory, beams: int, length: int) -> tuple[Step, SearchState]:
        """The step function and the first state.

        What depends on the image alone stays inside the step function, once for each image.
        """
