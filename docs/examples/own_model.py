"""An encoder and a decoder of one's own. `docs/how-to/own-models.md` says how to train them."""

import jax
import jax.numpy as jnp
from flax import nnx

from dgcn_jax.models import (
    DecoderOutput,
    Dropout,
    Images,
    Memory,
    ModelConfig,
    PackedCaptions,
    SearchState,
    Step,
    TokenEmbedding,
)


class RegionEncoder(nnx.Module):
    """Each region by itself, through two layers."""

    settings = {"hidden": 128}
    """Fields that it adds to `config.model`, with their defaults."""

    def __init__(self, features: int, regions: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.hide = nnx.Linear(features, config.hidden, rngs=rngs)
        self.project = nnx.Linear(config.hidden, config.width, rngs=rngs)

    def __call__(self, images: Images, drop: Dropout) -> Memory:
        regions = self.project(jax.nn.relu(self.hide(jnp.asarray(images.features))))
        return Memory(drop(regions), jnp.asarray(images.mask))


class GatedDecoder(nnx.Module):
    """A gated recurrent layer whose state picks the regions that it reads with the next token."""

    def __init__(self, vocab_size: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.words = TokenEmbedding(vocab_size, config, rngs)
        self.gates = nnx.Linear(config.embedding + 2 * config.width, 2 * config.width, rngs=rngs)

    def _advance(
        self, memory: Memory, hidden: jax.Array, tokens: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """`hidden` is [images, beams, width], and `tokens` is [images, beams]."""
        scores = hidden @ memory.features.swapaxes(1, 2) * hidden.shape[-1] ** -0.5
        attention = jax.nn.softmax(jnp.where(memory.mask[:, None], scores, -1e9))
        inputs = [self.words.embed(tokens), attention @ memory.features, hidden]
        update, new = jnp.split(self.gates(jnp.concatenate(inputs, axis=-1)), 2, axis=-1)
        return hidden + jax.nn.sigmoid(update) * (jnp.tanh(new) - hidden), attention

    def __call__(self, memory: Memory, text: PackedCaptions, drop: Dropout) -> DecoderOutput:
        """A row holds several captions end to end, so the state is cleared at position 0."""

        def walk(hidden: jax.Array, column: tuple) -> tuple[jax.Array, tuple]:
            tokens, position = column
            hidden = jnp.where(position[:, None, None] == 0, 0, hidden)
            hidden, attention = self._advance(memory, hidden, tokens[:, None])
            return hidden, (hidden[:, 0], attention[:, 0])

        first = jnp.zeros_like(memory.features[:, :1])
        _, outputs = jax.lax.scan(walk, first, (text.inputs.T, text.position.T))
        hidden, attention = (x.swapaxes(0, 1) for x in outputs)
        return DecoderOutput(self.words.logits(drop(hidden)), attention)

    def start(self, memory: Memory, beams: int, length: int) -> tuple[Step, SearchState]:
        def step(
            state: SearchState, tokens: jax.Array, position: jax.Array
        ) -> tuple[jax.Array, SearchState]:
            hidden, _ = self._advance(memory, state.own, tokens)
            return self.words.logits(hidden), SearchState(hidden)

        return step, SearchState(jnp.zeros_like(memory.features[:, :1]).repeat(beams, axis=1))
