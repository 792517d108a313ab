"""The loss of supervised training: paper 1's eq. 11 and paper 2's eq. 28."""

import jax
import jax.numpy as jnp
from jax.random import fold_in
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dgcn_jax.config.schema import TrainConfig
from dgcn_jax.models.dropout import dropout
from dgcn_jax.models.model import Architecture
from dgcn_jax.training.step import Loss, Metrics
from dgcn_jax.types import PAD, Batch, Params, Tensor


def pick(values: Float[Array, "... words"], tokens: Int[Tensor, "..."]) -> Float[Array, "..."]:
    """Each token's value, by a comparison, whose gradient needs no scatter."""
    return jnp.where(jnp.arange(values.shape[-1]) == tokens[..., None], values, 0).sum(axis=-1)


def token_loss(
    logits: Float[Array, "... words"], targets: Int[Tensor, "..."], smoothing: float
) -> tuple[Array, Metrics]:
    wanted = (1 - smoothing) * pick(logits, targets) + smoothing * logits.mean(-1)
    real = jnp.asarray(targets != PAD)
    total = jnp.where(real, jax.nn.logsumexp(logits, axis=-1) - wanted, 0).sum()
    return total / jnp.maximum(real.sum(), 1), {"tokens": real.sum()}


def cross_entropy(architecture: Architecture, config: TrainConfig) -> Loss:
    """A mean over real tokens, plus `config.l2` times the squares of the model's matrices."""
    matrices = [name for name, shape in architecture.shapes.items() if len(shape) > 1]

    def loss(
        params: Params, batch: Batch, key: PRNGKeyArray, frozen: Params | None = None
    ) -> tuple[Array, Metrics]:
        model = architecture.bind(params | (frozen or {}))
        drop = dropout(architecture.config.dropout, key)
        drop_input, rate = dropout(config.feature_dropout, fold_in(key, 2)), config.region_dropout
        if rate:
            memory = model.encode_some_regions(
                batch.images, rate, fold_in(key, 1), drop, drop_input
            )
        else:
            memory = model.encode(batch.images, drop, drop_input)
        logits = model.decoder(memory, batch.text, drop).logits
        value, metrics = token_loss(logits, batch.text.targets, config.label_smoothing)
        if config.l2:
            value += config.l2 * sum(jnp.square(params[name]).sum() for name in matrices)
        return value, metrics

    return loss
