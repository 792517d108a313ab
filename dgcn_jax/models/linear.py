"""A linear layer, laid out for the matrix products that XLA does fastest."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.lax import optimization_barrier
from jaxtyping import Array, Float, PRNGKeyArray

MOST_COPIED = 4096
"""Outputs. A vocabulary's gradient is too large for its copy to pay."""

FEW_ROWS = range(16, 129, 16)
"""Counts of rows that fill a CPU's vectors, and are cheaper to rearrange than the kernel is."""

Rows = Float[Array, "rows _"]
Kernel = Float[Array, "outputs inputs"]


@jax.custom_vjp
def _product(x: Rows, kernel: Kernel) -> Rows:
    if jax.default_backend() == "cpu" and len(x) in FEW_ROWS:
        return optimization_barrier(kernel @ optimization_barrier(x.T)).T
    return jnp.einsum("ri,oi->ro", x, kernel)


def _gradients(inputs: tuple[Rows, Kernel], gradient: Rows) -> tuple[Rows, Kernel]:
    x, kernel = inputs
    flipped = gradient.T
    # On a CPU, a product that sums over rows takes a slower library, so a transposed copy pays.
    if jax.default_backend() == "cpu" and len(kernel) <= MOST_COPIED:
        flipped = optimization_barrier(flipped)
    return gradient @ kernel, flipped @ x


_product.defvjp(lambda x, kernel: (_product(x, kernel), (x, kernel)), _gradients)


def project(inputs: Float[Array, "... inputs"], kernel: Kernel) -> Float[Array, "... outputs"]:
    """One flat product, whatever the input's leading axes."""
    return _product(inputs.reshape(-1, inputs.shape[-1]), kernel).reshape(*inputs.shape[:-1], -1)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _first_kernel(key: PRNGKeyArray, inputs: int, outputs: int) -> Kernel:
    """Compiled once for each shape. One program for a whole model takes three times as long."""
    return nnx.initializers.variance_scaling(1.0, "fan_avg", "uniform")(key, (inputs, outputs)).T


class Linear(nnx.Module):
    """The kernel has a row for each output, which a search reads about 1.5 times as fast."""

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
