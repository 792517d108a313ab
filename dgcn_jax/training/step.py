"""The one training step: a loss, its gradient and an update, for one model or a stack of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from dgcn_jax.config.schema import TrainConfig
from dgcn_jax.runtime.mesh import Mesh, compiler_options, compute_type, computing_in
from dgcn_jax.runtime.stacking import unstacked
from dgcn_jax.types import Params

FINAL_RATE = 0.02
"""The share of the peak learning rate that is left after the decay."""
RECENCY = 3
"""In the average of the weights, a step counts as about this power of its number."""
_PROJECTIONS = ("encoder.project.", "embed.project.", "objects.ends.", "image.ends.")
"""Where features enter a model, and where the graphs join a pretrained decoder."""

Metrics = dict[str, Array]
Loss = Callable[..., tuple[Array, Metrics]]
"""From weights, a batch, a key and the frozen weights to a mean over `metrics["tokens"]` tokens."""


class State(NamedTuple):
    params: Params
    optimiser: Any

    @property
    def model(self) -> Params:
        """The weights to validate and to keep: their average, if the optimiser has one."""
        return optax.tree.get(self.optimiser, "average", self.params)


class Optimiser(NamedTuple):
    rate: optax.Schedule
    transform: optax.GradientTransformation


def warm_up_and_decay(peak: float, warmup_steps: float, total_steps: float) -> optax.Schedule:
    """With `total_steps` of 0, the rate stays at its peak."""
    warmup = max(round(warmup_steps), 1)
    total, end = max(round(total_steps), warmup + 1), peak * FINAL_RATE if total_steps else peak
    return optax.warmup_cosine_decay_schedule(peak / warmup, peak, warmup, total, end)


def scaled_rate(prefix: str | tuple[str, ...], factor: float) -> optax.GradientTransformation:
    """Multiplies the learning rate of the weights whose names begin with `prefix`."""
    return optax.masked(
        optax.scale(factor), lambda params: {name: name.startswith(prefix) for name in params}
    )


class _Averaged(NamedTuple):
    steps: Array
    average: Params


def averaging() -> optax.GradientTransformation:
    """Keeps a mean of the weights in which late steps count most (Shamir and Zhang, 2013).

    It takes the place of a decay, so that any epoch may be the last.
    """

    def update(changes: Params, state: _Averaged, params: Params) -> tuple[Params, _Averaged]:
        share = (RECENCY + 1) / (RECENCY + 1 + state.steps)
        now = optax.apply_updates(params, changes)
        average = optax.incremental_update(now, state.average, share)
        return changes, _Averaged(state.steps + 1, average)

    return optax.GradientTransformation(lambda params: _Averaged(jnp.int32(0), params), update)


def make_optimiser(config: TrainConfig, rate: optax.Schedule) -> Optimiser:
    def decayed(params: Params) -> dict[str, bool]:
        return {name: name.endswith(".kernel") for name in params}

    adam = optax.adamw(rate, b2=0.98, weight_decay=config.weight_decay, mask=decayed)
    slower = scaled_rate(_PROJECTIONS, config.projection_rate)
    parts = optax.clip_by_global_norm(config.clip_norm), adam, slower
    return Optimiser(rate, optax.chain(*parts, *[averaging()] * config.average_weights))


def gradient_of(loss: Loss, micro_batches: int) -> Callable[..., tuple[Params, Metrics]]:
    """Each micro-batch counts by its tokens, so their sum is the whole batch's gradient."""

    def at_once(
        params: Params, batch: Any, key: PRNGKeyArray, *frozen: Any
    ) -> tuple[Params, Metrics]:
        (value, metrics), gradient = jax.value_and_grad(loss, has_aux=True)(
            params, batch, key, *frozen
        )
        return gradient, {"loss": value, **metrics}

    def in_turn(
        params: Params, batch: Any, key: PRNGKeyArray, *frozen: Any
    ) -> tuple[Params, Metrics]:
        def add(total: Params, part: tuple[Any, PRNGKeyArray]) -> tuple[Params, Metrics]:
            gradient, metrics = at_once(params, *part, *frozen)
            return optax.tree.add_scale(total, metrics["tokens"], gradient), metrics

        # Every nth slot, so that each device has a part in each micro-batch.
        parts = jax.tree.map(
            lambda x: x.reshape(len(x) // micro_batches, micro_batches, *x.shape[1:]).swapaxes(
                0, 1
            ),
            batch,
        )
        keys = jax.random.split(key, micro_batches)
        total, metrics = jax.lax.scan(add, optax.tree.zeros_like(params), (parts, keys))
        tokens = metrics.pop("tokens")
        count = jnp.maximum(tokens.sum(), 1)
        means = {name: (values * tokens).sum() / count for name, values in metrics.items()}
        return optax.tree.scale(1 / count, total), means | {"tokens": tokens.sum()}

    return at_once if micro_batches == 1 else in_turn


def make_update(loss: Loss, optimiser: Optimiser, mesh: Mesh) -> jax.stages.Wrapped:
    """The compiled step, from (state, batch, seed, step, frozen) to a new state and its figures.

    If the mesh has a stack of models, then state, batch and seed each have that leading axis.
    """
    gradient_at = gradient_of(
        lambda params, *rest: loss(unstacked(params), *rest), mesh.config.micro_batches
    )

    def one_model(
        state: State, whole: Params, batch: Any, seed: Array, step: Array, frozen: Params
    ) -> tuple[State, Metrics]:
        key = jax.random.fold_in(jax.random.wrap_key_data(seed), step)
        gradient, metrics = gradient_at(whole, batch, key, frozen)
        changes, moments = optimiser.transform.update(gradient, state.optimiser, state.params)
        metrics["gradient_norm"] = optax.tree.norm(gradient)
        metrics["learning_rate"] = jnp.asarray(optimiser.rate(step))
        return State(optax.apply_updates(state.params, changes), moments), metrics

    def update(state: State, *inputs: Any) -> tuple[State, Metrics]:
        whole = jax.lax.with_sharding_constraint(state.params, mesh.whole)
        if mesh.models:
            state, metrics = jax.vmap(one_model, (0, 0, 0, 0, None, None))(state, whole, *inputs)
            metrics = {name: values[: mesh.models].mean() for name, values in metrics.items()}
        else:
            state, metrics = one_model(state, whole, *inputs)
        places = mesh.shardings(state), mesh.replicated
        return jax.lax.with_sharding_constraint((state, metrics), places)

    return jax.jit(
        computing_in(compute_type(mesh.config.precision), update),
        donate_argnums=0,
        compiler_options=compiler_options(),
    )
