"""SmolVLM's language model as a `Decoder`, whose memory is the visual tokens in its prompt."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, Shaped

from dgcn_jax.models.layers import Frozen, masked_softmax
from dgcn_jax.pretrained.smolvlm.llama import Hidden, Layers, LlamaConfig, RmsNorm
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
        self.head = Frozen.blank(vocab_size, config.width)

    def _prompt(self, memory: Memory) -> tuple[Hidden, Shaped[Array, "images tokens"]]:
        """All but its last token, and their mask."""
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
        masks = before != PAD, memory.mask, after != PAD
        return jnp.concatenate(parts, axis=1), jnp.concatenate(masks, axis=1)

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
        prompt, mask = self._prompt(memory)
        x = jnp.concatenate([prompt, self._embed(text.inputs, text.position)], axis=1)
        position = [mask.cumsum(axis=1) - 1, mask.sum(axis=1, keepdims=True) + text.position]
        caption = jnp.concatenate([jnp.full(mask.shape, -1), text.caption], axis=1)
        in_prompt = jnp.pad(mask, ((0, 0), (0, text.caption.shape[1])))
        same_caption = (caption[:, :, None] == caption[:, None]) & (caption[:, None] >= 0)
        visible = (in_prompt[:, None] + same_caption) * jnp.tri(x.shape[1], dtype=bool)
        x, _, weights = self.layers(x, jnp.concatenate(position, axis=1), visible)
        first, length = len(self.before_image[...]), mask.shape[1]
        weights = weights[:, length:, first : first + memory.mask.shape[1]]
        shares = masked_softmax(jnp.log(weights), memory.mask[:, None] > 0)
        return DecoderOutput(self._logits(x[:, length:], memory), shares)

    def start(self, memory: Memory, beams: int, length: int) -> tuple[Step, SearchState]:
        """An image's beams share one cache: the prompt, and then every beam's token of each step.

        Each beam keeps a mask of what led to it, so a search reorders masks and copies no keys.
        """
        prompt, mask = self._prompt(memory)
        visible = mask[:, None] & jnp.tri(mask.shape[1], dtype=bool)
        _, cache, _ = self.layers(prompt, mask.cumsum(axis=1) - 1, visible)
        first, room = mask.sum(axis=1, keepdims=True), (0, length * beams)
        itself = jnp.tile(jnp.eye(beams, dtype=bool), (len(mask), 1, 1))

        def step(state: SearchState, tokens: Array, position: Array) -> tuple[Array, SearchState]:
            x, visible = self._embed(tokens, position), jnp.concatenate([state.own, itself], axis=2)
            x, new, _ = self.layers(x, first + position, visible, state.shared)
            new, place = stored_like(self.head[...], new), mask.shape[1] + position * beams
            return self._logits(x, memory), SearchState(
                jax.lax.dynamic_update_slice_in_dim(state.own, itself, place, axis=2),
                jax.lax.dynamic_update_slice_in_dim(state.shared, new, place, axis=4),
            )

        seen = jnp.pad(mask, ((0, 0), room))[:, None].repeat(beams, axis=1)
        cache = jnp.pad(stored_like(self.head[...], cache), [*[(0, 0)] * 4, room, (0, 0)])
        return step, SearchState(seen, cache)
