"""Paper 2's decoder: context-aware attention (eq. 14-19) and the visual-gated LSTM (eq. 20-26)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.decoders.recurrent import AdditiveAttention, Advance, Lstm, Vectors, Weights
from dgcn_jax.models.layers import Linear, mean_pool_weights
from dgcn_jax.types import Memory


class Context(NamedTuple):
    """What has been attended so far."""

    seen: Lstm
    weights: Weights


State = tuple[Lstm, Context | None]


class ContextAttention(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.blend = Linear(config.width, 1, rngs)
        self.remember = Linear(2 * config.width, 4 * config.width, rngs)

    def __call__(
        self, fresh: Weights, hidden: Vectors, before: Context, memory: Memory
    ) -> tuple[Vectors, Context]:
        gate = jax.nn.sigmoid(self.blend(hidden))  # Eq. 16
        weights = gate * fresh + (1 - gate) * before.weights  # Eq. 17
        visual = weights @ memory.features  # Eq. 18
        gates = self.remember(jnp.concatenate([visual, before.seen.hidden], axis=-1))
        return visual, Context(before.seen.update(gates), weights)  # Eq. 19


class VisualGatedCell(nnx.Module):
    """Without `config.context_attention`, it attends as the paper's Baseline does."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        width = config.width
        self.attention = AdditiveAttention((1 + config.context_attention) * width, config, rngs)
        self.context = ContextAttention(config, rngs) if config.context_attention else None
        # The visual gate comes first, and then the LSTM's four parts. Gates begin mostly open.
        self.word = Linear(config.embedding, 5 * width, rngs, start=(2.0, 1.0, 1.0, 1.0, 0.0))
        self.hidden = Linear(width, 5 * width, rngs, bias=False)
        self.visual = Linear(width, 4 * width, rngs, bias=False)

    def start(self, memory: Memory) -> tuple[Advance, State]:
        attend = self.attention.over(memory)

        def advance(state: State, word: Array) -> tuple[State, tuple[Vectors, Weights]]:
            language, context = state
            if self.context is None or context is None:
                weights = attend(language.hidden)
                visual = weights @ memory.features
            else:
                fresh = attend(jnp.concatenate([language.hidden, context.seen.hidden], axis=-1))
                visual, context = self.context(fresh, language.hidden, context, memory)
                weights = context.weights
            gate, gates = jnp.split(word + self.hidden(language.hidden), [visual.shape[-1]], -1)
            admitted = jnp.tile(jax.nn.sigmoid(gate), 4) * self.visual(visual)  # Eq. 20
            language = language.update(gates + admitted)  # Eq. 21-26
            return (language, context), (language.hidden, weights)

        empty = Lstm.empty(memory)
        return advance, (
            empty,
            None if self.context is None else Context(empty, mean_pool_weights(memory)),
        )
