"""SmolVLM's language model as a `Decoder`, whose memory is the visual tokens in its prompt."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, Shaped

from dgcn_jax.models.layers import Frozen, masked_softmax
from dgcn_jax.pretrained.smolvlm.llama import Cache, Hidden, Layers, LlamaConfig, RmsNorm
from dgcn_jax.pretrained.smolvlm.products import as_numbers, frozen_product, stored_like
from dgcn_jax.types import (
    PAD,
    DecoderOutput,
    Dropout,
    Memory,
    PackedCaptions,
    SearchState,
    Step,
    Tensor,
)

_IMAGE_MARKS = 2
"""Tokens that a prompt holds and no caption does."""


class SmolDecoder(nnx.Module):
    """The prompt's last token takes START's place. A masked visual token is as if left out."""

    def __init__(self, vocab_size: int, config: LlamaConfig, rank: int, rngs: nnx.Rngs) -> None:
        """Only LoRA's weights are made. The prompt's two parts may be given at any lengths."""
        self.before_image = Frozen.blank(1, dtype=np.int32)
        self.after_image = Frozen.blank(1, dtype=np.int32)
        self.embedding = Frozen.blank(vocab_size + _IMAGE_MARKS, config.width)
        self.layers = Layers(config, rank, rngs)
        self.norm = RmsNorm(config)
        self.head = Frozen.blank(config.width, vocab_size)

    def _read_prompt(self, memory: Memory) -> tuple[Cache, Shaped[Array, "images tokens"]]:
        """The keys and values of all but its last token, and their mask."""
        before, after = (
            jnp.tile(ids, (len(memory.mask), 1))
            for ids in (self.before_image[...], self.after_image[...][:-1])
        )
        if (facts := getattr(memory, "facts", None)) is not None:
            after = jnp.concatenate([after[:, :1], facts, after[:, 1:]], axis=1)
        parts = (
            self._rows(before),
            memory.features.astype(self.norm.weight.dtype),
            self._rows(after),
        )
        mask = jnp.concatenate([before != PAD, memory.mask, after != PAD], axis=1)
        layers, x = self.layers, jnp.concatenate(parts, axis=1)
        if not getattr(memory, "takes_gradient", True):
            layers, x = jax.lax.stop_gradient((layers, x))
        visible = mask[:, None] * jnp.tri(mask.shape[1], dtype=bool)
        return layers(x, mask.cumsum(axis=1) - 1, visible)[1], mask

    def _rows(self, tokens: Int[Tensor, "images tokens"]) -> Hidden:
        return as_numbers(self.embedding[...][tokens]).astype(self.norm.weight.dtype)

    def _embed(self, tokens: Int[Tensor, "images tokens"], position: Int[Tensor, "..."]) -> Hidden:
        return self._rows(jnp.where(position == 0, self.after_image[...][-1], tokens))

    def _logits(self, x: Hidden, memory: Memory) -> Float[Array, "images tokens words"]:
        x = self.norm(x) + getattr(memory, "output_bias", 0)
        return frozen_product(x, self.head[...]).astype(jnp.float32)

    def __call__(self, memory: Memory, text: PackedCaptions, drop: Dropout) -> DecoderOutput:
        """A row is the prompt, and then captions that each see the prompt and themselves.

        The attention is each visual token's share of what they all get. Llama has no dropout.
        """
        (cache, mask), length = self._read_prompt(memory), text.caption.shape[1]
        own = (text.caption[:, :, None] == text.caption[:, None]) & jnp.tri(length, dtype=bool)
        visible = jnp.concatenate([mask[:, None].repeat(length, axis=1), own], axis=2)
        position = mask.sum(axis=1, keepdims=True) + text.position
        x = self._embed(text.inputs, text.position)
        x, _, weights = self.layers(x, position, visible, cache)
        first = len(self.before_image[...])
        weights = weights[..., first : first + memory.mask.shape[1]]
        shares = masked_softmax(jnp.log(weights), memory.mask[:, None] > 0)
        return DecoderOutput(self._logits(x, memory), shares)

    def start(self, memory: Memory, beams: int, length: int) -> tuple[Step, SearchState]:
        """An image's beams share one cache: the prompt, and then every beam's token of each step.

        Each beam keeps a mask of what led to it, so a search reorders masks and copies no keys.
        """
        cache, mask = self._read_prompt(memory)
        first, room = mask.sum(axis=1, keepdims=True), (0, length * beams)
        itself = jnp.tile(jnp.eye(beams, dtype=bool), (len(mask), 1, 1))

        def step(state: SearchState, tokens: Array, position: Array) -> tuple[Array, SearchState]:
            x, visible = self._embed(tokens, position), jnp.concatenate([state.own, itself], axis=2)
            x, new, _ = self.layers(x, first + position, visible, state.shared)
            place, write = mask.shape[1] + position * beams, jax.lax.dynamic_update_slice_in_dim
            keys, values = (stored_like(self.head[...], part) for part in new)
            return self._logits(x, memory), SearchState(
                write(state.own, itself, place, axis=2),
                Cache(
                    write(state.shared.keys, keys, place, axis=4),
                    write(state.shared.values, values, place, axis=3),
                ),
            )

        seen = jnp.pad(mask, ((0, 0), room))[:, None].repeat(beams, axis=1)
        keys, values = (stored_like(self.head[...], part) for part in cache)
        whole = [(0, 0)] * 3
        cache = Cache(
            jnp.pad(keys, [*whole, (0, 0), room]), jnp.pad(values, [*whole, room, (0, 0)])
        )
        return step, SearchState(seen, cache)
