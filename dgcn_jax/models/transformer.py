"""The transformer decoder (eq. 8-10), teacher-forced and step by step."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from dgcn_jax.config import ModelConfig
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.layers import AddNorm, Attention, FeedForward, Heads, Words, masked_softmax
from dgcn_jax.models.linear import Linear
from dgcn_jax.types import Dropout, Memory, Reading, Step, Tensor, Text

Cache = tuple[Float[Array, "images beams heads length depth"], ...]
"""One layer's keys and values of the tokens so far."""


def sinusoids(position: Int[Tensor, "..."], width: int) -> Float[Array, "... width"]:
    channel = jnp.arange(width)
    angle = position[..., None] * 10_000.0 ** (-(channel // 2 * 2) / width)
    return jnp.where(channel % 2 == 0, jnp.sin(angle), jnp.cos(angle))


class DecoderLayer(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.words = Attention(config, rngs)
        self.words_norm = AddNorm(config, rngs)
        self.regions = Attention(config, rngs)
        self.regions_norm = AddNorm(config, rngs)
        self.feedforward = FeedForward(config, rngs)

    def __call__(
        self,
        x: Float[Array, "images tokens width"],
        from_words: Float[Array, "images tokens width"],
        regions: tuple[Heads, Heads],
        mask: Bool[Array, "images regions"],
        drop: Dropout,
    ) -> tuple[Float[Array, "images tokens width"], Float[Array, "images heads tokens regions"]]:
        """Eq. 8 and 9, given the self-attention's output, the one part that a cache changes."""
        x = self.words_norm.add(x, from_words, drop)
        seen, weights = self.regions(x, regions, mask[:, None])
        return self.feedforward(self.regions_norm.add(x, seen, drop), drop), weights

    def attend_to_cache(
        self, x: Float[Array, "images beams width"], cache: Cache, position: Int[Array, ""]
    ) -> tuple[Float[Array, "images beams width"], Cache]:
        """Self-attention for one new token of each beam."""
        query, key, value = (
            project(x).reshape(*x.shape[:2], self.words.heads, 1, -1)
            for project in (self.words.query, self.words.key, self.words.value)
        )
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(old, new, position, axis=3)
            for old, new in zip(cache, (key, value), strict=True)
        )
        scores = (keys @ query.swapaxes(3, 4)).swapaxes(3, 4) * keys.shape[-1] ** -0.5
        seen = jnp.arange(keys.shape[3]) <= position
        mixed = masked_softmax(scores, seen) @ values
        return self.words.output(mixed.reshape(x.shape)), (keys, values)


class TransformerDecoder(nnx.Module):
    def __init__(self, words: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.width, self.heads = config.width, config.heads
        self.words = Words(words, config, rngs)
        same = config.embedding == config.width
        self.project = None if same else Linear(config.embedding, config.width, rngs, bias=False)
        self.layers = nnx.List(DecoderLayer(config, rngs) for _ in range(config.decoder_layers))

    def _embed(self, tokens: Int[Tensor, "images tokens"], position: Int[Tensor, "..."]) -> Array:
        x = self.words.embed(tokens)
        x = x if self.project is None else self.project(x)
        return x + sinusoids(position, self.width).astype(x.dtype)

    def __call__(self, memory: Memory, text: Text, drop: Dropout) -> Reading:
        """The logits of eq. 10, and the last layer's attention, averaged over its heads.

        A token sees the earlier tokens of its own caption.
        """
        same_caption = text.caption[:, :, None] == text.caption[:, None, :]
        visible = same_caption & jnp.tri(text.caption.shape[1], dtype=bool)
        x = drop(self._embed(text.inputs, text.position))
        for layer in self.layers:
            from_words, _ = layer.words(x, layer.words.keys_and_values(x), visible)
            regions = layer.regions.keys_and_values(memory.features)
            x, weights = layer(x, from_words, regions, memory.mask, drop)
        return Reading(self.words.logits(x), weights.mean(axis=1))

    def start(self, memory: Memory, beams: int, length: int) -> tuple[Step, list[Cache]]:
        regions = [layer.regions.keys_and_values(memory.features) for layer in self.layers]

        def step(caches: list[Cache], tokens: Array, position: Array) -> tuple[Array, list[Cache]]:
            x, updated = self._embed(tokens, position), []
            for layer, cache, source in zip(self.layers, caches, regions, strict=True):
                from_words, cache = layer.attend_to_cache(x, cache, position)
                x, _ = layer(x, from_words, source, memory.mask, no_dropout)
                updated.append(cache)
            return self.words.logits(x), updated

        shape = len(memory.mask), beams, self.heads, length, self.width // self.heads
        empty = jnp.zeros(shape, memory.features.dtype)
        return step, [(empty, empty) for _ in self.layers]
