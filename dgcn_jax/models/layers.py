"""The layers that several encoders and decoders share."""

import functools
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.types import Dropout, Memory, Tensor

Kernel = Float[Array, "outputs inputs"]
MASKED = -1e9
"""Finite, so that the rows of an unused image slot give numbers and no NaN."""

Heads = Float[Array, "images heads _ _"]
"""Tokens by depth or, for keys, depth by tokens."""


def project(inputs: Float[Array, "... inputs"], kernel: Kernel) -> Float[Array, "... outputs"]:
    """One flat product, whatever the input's leading axes."""
    return (inputs.reshape(-1, inputs.shape[-1]) @ kernel.T).reshape(*inputs.shape[:-1], -1)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _first_kernel(key: PRNGKeyArray, inputs: int, outputs: int) -> Kernel:
    """Compiled once for each shape. One program for a whole model takes three times as long."""
    return nnx.initializers.variance_scaling(1.0, "fan_avg", "uniform")(key, (inputs, outputs)).T


class Linear(nnx.Module):
    """The kernel has a row for each output, as the stored models have it."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rngs: nnx.Rngs,
        bias: bool = True,
        start: tuple[float, ...] = (0.0,),
    ) -> None:
        """`start` has the first bias of each equal part of the outputs, such as a cell's gates."""
        self.kernel = nnx.Param(_first_kernel(rngs.params(), inputs, outputs))
        parts = nnx.initializers.constant(np.repeat(start, outputs // len(start)))
        self.bias = nnx.Param(parts(rngs.params(), (outputs,))) if bias else None

    def __call__(self, inputs: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        return self.add_bias(project(inputs, self.kernel[...]))

    def add_bias(self, outputs: Float[Array, "... outputs"]) -> Float[Array, "... outputs"]:
        return outputs if self.bias is None else outputs + self.bias[...]


class Frozen(nnx.Variable):
    """An array that comes with a pretrained base, and is never trained or saved."""

    @classmethod
    def blank(cls, *shape: int, dtype: type = np.float32) -> Self:
        """It takes no memory, and holds the place of what is read from the checkpoint."""
        return cls(np.broadcast_to(dtype(0), shape))


def masked_softmax(scores: Array, mask: Array) -> Array:
    return jax.nn.softmax(jnp.where(mask, scores, MASKED).astype(jnp.float32)).astype(scores.dtype)


def mean_pool_weights(memory: Memory) -> Float[Array, "images 1 regions"]:
    """Equal weights on each image's valid regions."""
    count = jnp.maximum(memory.mask.sum(axis=1, keepdims=True), 1)
    return (memory.mask / count).astype(memory.features.dtype)[:, None]


class TokenEmbedding(nnx.Module):
    """A decoder's two ends: tokens to vectors, and vectors to logits."""

    def __init__(self, vocab_size: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        # Stored small and scaled up on use, so that Adam moves words as fast as other weights.
        self.scale = config.embedding**0.5
        table = jax.random.normal(rngs.params(), (vocab_size, config.embedding)) / self.scale
        self.table = nnx.Param(table)
        tied, same = config.tied_embeddings, config.width == config.embedding
        self.output = None if tied else Linear(config.width, vocab_size, rngs, bias=False)
        self.fit = Linear(config.width, config.embedding, rngs) if tied and not same else None
        self.bias = nnx.Param(jnp.zeros(vocab_size))

    def embed(self, tokens: Int[Tensor, "..."]) -> Float[Array, "... embedding"]:
        return self.table[...][tokens] * self.scale

    def logits(self, x: Float[Array, "... width"]) -> Float[Array, "... words"]:
        kernel = self.table if self.output is None else self.output.kernel
        x = x if self.fit is None else self.fit(x)
        return project(x, kernel[...]).astype(jnp.float32) + self.bias[...]


class ZeroGate(nnx.Module):
    """A gain on each channel that starts at zero, so what it gates at first changes nothing."""

    def __init__(self, width: int) -> None:
        self.gain = nnx.Param(jnp.zeros(width))

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        return self.gain[...] * x


class Attention(nnx.Module):
    """Eq. 6: multi-head attention."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.heads = config.heads
        self.query = Linear(config.width, config.width, rngs)
        # A bias on the keys would shift all of a query's scores alike, and so do nothing.
        self.key = Linear(config.width, config.width, rngs, bias=False)
        self.value = Linear(config.width, config.width, rngs)
        self.output = Linear(config.width, config.width, rngs)

    def _split(self, x: Float[Array, "images tokens width"]) -> Heads:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

    def keys_and_values(self, source: Float[Array, "images keys width"]) -> tuple[Heads, Heads]:
        """The keys come transposed, so that a search does not transpose them at every step."""
        return self._split(self.key(source)).swapaxes(2, 3), self._split(self.value(source))

    def all_at_once(self) -> Callable[[Array], tuple[Array, tuple[Heads, Heads]]]:
        """Queries, keys and values from one product, which is faster for a search's few rows."""
        kernel = jnp.concatenate([part.kernel[...] for part in (self.query, self.key, self.value)])

        def projections(
            x: Float[Array, "images tokens width"],
        ) -> tuple[Array, tuple[Heads, Heads]]:
            queries, keys, values = jnp.split(project(x, kernel), 3, axis=-1)
            source = self._split(keys).swapaxes(2, 3), self._split(self.value.add_bias(values))
            return self.query.add_bias(queries), source

        return projections

    def attend(
        self,
        queries: Float[Array, "images queries width"],
        source: tuple[Heads, Heads],
        mask: Bool[Array, "images queries_or_1 keys"],
    ) -> tuple[Float[Array, "images queries width"], Float[Array, "images heads queries keys"]]:
        keys, values = source
        scores = self._split(queries) * values.shape[-1] ** -0.5 @ keys
        weights = masked_softmax(scores, mask[:, None])
        return self.output((weights @ values).swapaxes(1, 2).reshape(queries.shape)), weights

    def __call__(self, x: Array, source: tuple[Heads, Heads], mask: Array) -> tuple[Array, Array]:
        return self.attend(self.query(x), source, mask)


class AddNorm(nnx.LayerNorm):
    """Eq. 7 and 9: add a sublayer's output to its input, then normalise."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config.width, epsilon=1e-5, rngs=rngs)

    def add(self, x: Array, update: Array, drop: Dropout) -> Array:
        return self(x + drop(update))


class FeedForward(nnx.Module):
    """The position-wise network that ends each layer, with its add-then-norm."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.expand = Linear(config.width, config.feedforward, rngs)
        self.contract = Linear(config.feedforward, config.width, rngs)
        self.norm = AddNorm(config, rngs)

    def __call__(self, x: Float[Array, "... width"], drop: Dropout) -> Float[Array, "... width"]:
        return self.norm.add(x, self.contract(jax.nn.relu(self.expand(x))), drop)
