"""The transformer decoder (eq. 8-10), teacher-forced and step by step."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.layers import AddNorm, Attention, FeedForward, Heads, Linear, TokenEmbedding
from dgcn_jax.models.stack import through
from dgcn_jax.types import DecoderOutput, Dropout, Memory, PackedCaptions, SearchState, Step, Tensor


def sinusoids(position: Int[Tensor, "..."], width: int) -> Float[Array, "... width"]:
    channel = jnp.arange(width)
    angle = position[..., None] * 10_000.0 ** (-(channel // 2 * 2) / width)
    return jnp.where(channel % 2 == 0, jnp.sin(angle), jnp.cos(angle))


class DecoderLayer(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.self_attention = Attention(config, rngs)
        self.self_attention_norm = AddNorm(config, rngs)
        self.cross_attention = Attention(config, rngs)
        self.cross_attention_norm = AddNorm(config, rngs)
        self.feedforward = FeedForward(config, rngs)

    def __call__(
        self,
        x: Float[Array, "images tokens width"],
        attended: Float[Array, "images tokens width"],
        regions: tuple[Heads, Heads],
        mask: Bool[Array, "images regions"],
        drop: Dropout,
    ) -> tuple[Float[Array, "images tokens width"], Float[Array, "images heads tokens regions"]]:
        """Eq. 8 and 9, given the self-attention's output, the one part that a cache changes."""
        x = self.self_attention_norm.add(x, attended, drop)
        seen, weights = self.cross_attention(x, regions, mask[:, None])
        return self.feedforward(self.cross_attention_norm.add(x, seen, drop), drop), weights


class TransformerDecoder(nnx.Module):
    def __init__(self, vocab_size: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.width, self.heads = config.width, config.heads
        self.words = TokenEmbedding(vocab_size, config, rngs)
        same = config.embedding == config.width
        self.project = None if same else Linear(config.embedding, config.width, rngs, bias=False)
        self.layers = nnx.List(DecoderLayer(config, rngs) for _ in range(config.decoder_layers))

    def _embed(self, tokens: Int[Tensor, "images tokens"], position: Int[Tensor, "..."]) -> Array:
        x = self.words.embed(tokens)
        x = x if self.project is None else self.project(x)
        return x + sinusoids(position, self.width).astype(x.dtype)

    def __call__(self, memory: Memory, text: PackedCaptions, drop: Dropout) -> DecoderOutput:
        """The logits of eq. 10, and the last layer's attention, averaged over its heads.

        A token sees the earlier tokens of its own caption.
        """
        same_caption = text.caption[:, :, None] == text.caption[:, None, :]
        visible = same_caption & jnp.tri(text.caption.shape[1], dtype=bool)

        def apply(layer: DecoderLayer, before: tuple[Array, Array], drop: Dropout) -> tuple:
            x, _ = before
            attended, _ = layer.self_attention(x, layer.self_attention.keys_and_values(x), visible)
            regions = layer.cross_attention.keys_and_values(memory.features)
            x, weights = layer(x, attended, regions, memory.mask, drop)
            return x, weights.mean(axis=1)

        x = drop(self._embed(text.inputs, text.position))
        unseen = jnp.zeros((*x.shape[:2], memory.mask.shape[1]), x.dtype)
        x, weights = through(self.layers, apply, (x, unseen), drop)
        return DecoderOutput(self.words.logits(x), weights)

    def start(self, memory: Memory, beams: int, length: int) -> tuple[Step, SearchState]:
        """An image's beams share one cache, and each keeps a mask of the tokens that led to it.

        So a search reorders masks, and copies no keys or values.
        """
        prepared = [
            (
                layer.self_attention.all_at_once(),
                layer.cross_attention.keys_and_values(memory.features),
            )
            for layer in self.layers
        ]
        images, cached, depth = len(memory.mask), length * beams, self.width // self.heads

        def step(state: SearchState, tokens: Array, position: Array) -> tuple[Array, SearchState]:
            place = position * beams
            visible = state.own | (jnp.arange(cached) == place + jnp.arange(beams)[:, None])
            x, caches = self._embed(tokens, position), []
            for layer, (project, source), (keys, values) in zip(
                self.layers, prepared, state.shared, strict=True
            ):
                queries, new = project(x)
                keys = jax.lax.dynamic_update_slice_in_dim(keys, new[0], place, axis=3)
                values = jax.lax.dynamic_update_slice_in_dim(values, new[1], place, axis=2)
                attended, _ = layer.self_attention.attend(queries, (keys, values), visible)
                x, _ = layer(x, attended, source, memory.mask, no_dropout)
                caches.append((keys, values))
            return self.words.logits(x), SearchState(visible, caches)

        values = jnp.zeros((images, self.heads, cached, depth), memory.features.dtype)
        empty = [(values.swapaxes(2, 3), values) for _ in self.layers]
        return step, SearchState(jnp.zeros((images, beams, cached), bool), empty)
