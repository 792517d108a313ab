"""Several models as one step function, of which search knows nothing."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dgcn_jax.types import SearchState, Step


def ensemble(members: Sequence[tuple[Step, SearchState]]) -> tuple[Step, SearchState]:
    """The next word's probability is the mean of the members'."""
    if len(members) == 1:
        return members[0]
    steps, states = zip(*members, strict=True)

    def step(state: SearchState, tokens: Array, position: Array) -> tuple[Array, SearchState]:
        parts = zip(steps, map(SearchState, *state), strict=True)
        logits, states = zip(*(one(own, tokens, position) for one, own in parts), strict=True)
        total = jax.nn.logsumexp(jax.nn.log_softmax(jnp.stack(logits)), axis=0)
        return total, SearchState(*zip(*states, strict=True))

    return step, SearchState(*zip(*states, strict=True))
