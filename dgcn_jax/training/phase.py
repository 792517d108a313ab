"""A stretch of training with one optimiser, one step count and its own checkpoints."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dgcn_jax.runtime.mesh import Mesh
from dgcn_jax.training.step import Loss, Metrics, Optimiser, State, make_update
from dgcn_jax.training.validation import Validated
from dgcn_jax.types import Params
from dgcn_jax.values import PhaseId


@dataclasses.dataclass(frozen=True)
class Span:
    """Steps that end in a validation: a curriculum stage, or an epoch."""

    name: str
    end: int
    competes: bool = True
    """Whether its model may be kept as the best, and its score may stop the phase."""


@dataclasses.dataclass(frozen=True)
class Phase:
    name: PhaseId
    spans: Sequence[Span]
    batch: Callable[[int], tuple[Any, int]]
    """From a step to its batch, on the devices, and the number of images in it."""
    params: Params
    """The weights to start from, on the host."""
    loss: Loss
    optimiser: Optimiser
    mesh: Mesh
    seed: np.ndarray
    """The data of a random key, or of one for each stacked model."""
    validate: Callable[[Params], Validated | None] = lambda _: None
    patience: int = sys.maxsize
    frozen: Params = dataclasses.field(default_factory=dict)
    """Weights on the devices that all stacked models share. They are never trained or saved."""
    before: Callable[[], None] = lambda: None
    """Work that its batches need, and that a finished phase is spared."""
    complete: Callable[[Params, Any, Any, np.int32], Any] | None = None
    """From the weights, a batch, the seed and the step to the batch that the loss takes."""

    def first_state(self) -> State:
        """On the host. Adam's moments and counts all begin at zero."""
        init = self.optimiser.transform.init
        shapes = jax.eval_shape(jax.vmap(init) if self.mesh.models else init, self.params)
        return State(self.params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

    @functools.cached_property
    def update(self) -> jax.stages.Wrapped:
        return make_update(self.loss, self.optimiser, self.mesh)

    @functools.cached_property
    def _seed(self) -> Any:
        return self.mesh.place(self.seed)

    def arguments(self, state: State, batch: Any, step: int) -> tuple:
        if self.complete:
            batch = self.complete(state.params | self.frozen, batch, self._seed, np.int32(step))
        return state, batch, self._seed, np.int32(step), self.frozen

    def step(self, state: State, batch: Any, step: int) -> tuple[State, Metrics]:
        """Uses up `state`."""
        return self.update(*self.arguments(state, batch, step))
