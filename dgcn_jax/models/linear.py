"""A linear layer that is one flat matrix product."""

import functools

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

Kernel = Float[Array, "outputs inputs"]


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
