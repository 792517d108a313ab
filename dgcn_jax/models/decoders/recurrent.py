"""What the two LSTM decoders share: the LSTM, additive attention, and the walk along a caption."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.layers import Linear, TokenEmbedding, masked_softmax
from dgcn_jax.types import DecoderOutput, Dropout, Memory, PackedCaptions, SearchState, Step

Vectors = Float[Array, "images beams width"]
Weights = Float[Array, "images beams regions"]

Advance = Callable[[Any, Array], tuple[Any, tuple[Vectors, Weights]]]
"""From a state and a word's input to the next state, its output and the attention weights."""


class Lstm(NamedTuple):
    hidden: Vectors
    cell: Vectors

    @classmethod
    def empty(cls, memory: Memory) -> "Lstm":
        zeros = jnp.zeros_like(memory.features[:, :1])
        return cls(zeros, zeros)

    def update(self, gates: Float[Array, "images beams 4*width"]) -> "Lstm":
        """Takes the input, forget and output gates and the candidate, before their activations."""
        input_gate, forget_gate, output_gate, candidate = jnp.split(gates, 4, axis=-1)
        new = jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        cell = new + jax.nn.sigmoid(forget_gate) * self.cell
        return Lstm(jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell)


class AdditiveAttention(nnx.Module):
    """Weights from one hidden layer over each region and a query: paper 2's eq. 14 and 15."""

    def __init__(self, query_width: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.key = Linear(config.width, config.attention_width, rngs)
        self.query = Linear(query_width, config.attention_width, rngs, bias=False)
        self.score = Linear(config.attention_width, 1, rngs, bias=False)

    def over(self, memory: Memory) -> Callable[[Array], Weights]:
        keys, direction = self.key(memory.features)[:, None], self.score.kernel[0]

        # Recomputed for the gradient: kept for every token, the layer would take gigabytes.
        @jax.checkpoint
        def scores(query: Array) -> Array:
            return (jnp.tanh(keys + query[:, :, None]) * direction).sum(axis=-1)

        return lambda query: masked_softmax(scores(self.query(query)), memory.mask[:, None])


class Cell(Protocol):
    word: Linear
    """All that a step needs of its word, which training computes for every token at once."""

    def start(self, memory: Memory) -> tuple[Advance, Any]:
        """The first state has one beam."""


class RecurrentDecoder(nnx.Module):
    def __init__(
        self,
        cell: Callable[[ModelConfig, nnx.Rngs], Cell],
        vocab_size: int,
        config: ModelConfig,
        rngs: nnx.Rngs,
    ) -> None:
        self.cell = cell(config, rngs)
        self.words = TokenEmbedding(vocab_size, config, rngs)

    def __call__(self, memory: Memory, text: PackedCaptions, drop: Dropout) -> DecoderOutput:
        """Walks along each row, and begins anew wherever a caption does.

        `text` may be [images, lanes, tokens]. An image's lanes then go side by side, as beams do.
        """
        images, *_, tokens = shape = text.inputs.shape
        inputs, position = (
            jnp.reshape(x, (images, -1, tokens)) for x in (text.inputs, text.position)
        )
        advance, first = self._start(memory, inputs.shape[1])

        def walk(state: Any, token: tuple[Array, ...]) -> tuple[Any, tuple[Vectors, Weights]]:
            word, begins = token
            state = jax.tree.map(lambda new, old: jnp.where(begins, new, old), first, state)
            return advance(state, word)

        words = self.cell.word(drop(self.words.embed(inputs)))
        by_step = tuple(jnp.moveaxis(x, 2, 0) for x in (words, position[..., None] == 0))
        _, outputs = jax.lax.scan(walk, first, by_step)
        hidden, weights = (jnp.moveaxis(x, 0, 2).reshape(*shape, -1) for x in outputs)
        return DecoderOutput(self.words.logits(drop(hidden)), weights)

    def _start(self, memory: Memory, beams: int) -> tuple[Advance, Any]:
        advance, first = self.cell.start(memory)
        return advance, jax.tree.map(lambda x: x.repeat(beams, axis=1), first)

    def start(self, memory: Memory, beams: int, length: int) -> tuple[Step, SearchState]:
        advance, first = self._start(memory, beams)

        def step(state: SearchState, tokens: Array, position: Array) -> tuple[Array, SearchState]:
            own, (hidden, _) = advance(state.own, self.cell.word(self.words.embed(tokens)))
            return self.words.logits(hidden), SearchState(own)

        return step, SearchState(first)
