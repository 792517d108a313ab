"""Paper 1's LSTM decoder, which is GCN-LSTM's (Yao et al., 2018, after Anderson et al., 2018)."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.decoders.recurrent import AdditiveAttention, Advance, Lstm, Vectors, Weights
from dgcn_jax.models.layers import Linear, mean_pool_weights
from dgcn_jax.types import Memory


class TopDownCell(nnx.Module):
    """One LSTM chooses where to look, and a second turns what was seen into the next word."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        width = config.width
        self.word = Linear(config.embedding, 4 * width, rngs)
        self.image = Linear(width, 4 * width, rngs, bias=False)
        self.attention_lstm = Linear(2 * width, 4 * width, rngs, bias=False)
        self.attention = AdditiveAttention(width, config, rngs)
        self.language_lstm = Linear(3 * width, 4 * width, rngs)

    def start(self, memory: Memory) -> tuple[Advance, tuple[Lstm, Lstm]]:
        image = self.image(mean_pool_weights(memory) @ memory.features)
        attend = self.attention.over(memory)

        def advance(
            state: tuple[Lstm, Lstm], word: Array
        ) -> tuple[tuple[Lstm, Lstm], tuple[Vectors, Weights]]:
            attention, language = state
            before = jnp.concatenate([language.hidden, attention.hidden], axis=-1)
            attention = attention.update(word + image + self.attention_lstm(before))
            weights = attend(attention.hidden)
            seen = [weights @ memory.features, attention.hidden, language.hidden]
            language = language.update(self.language_lstm(jnp.concatenate(seen, axis=-1)))
            return (attention, language), (language.hidden, weights)

        return advance, (Lstm.empty(memory), Lstm.empty(memory))
