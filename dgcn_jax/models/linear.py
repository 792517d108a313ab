"""A linear layer, laid out for the matrix products that XLA does fastest."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

MOST_COPIED = 4096
"""Outputs. A vocabulary's gradient is too large for its copy to pay."""

Rows = Float[Array, "rows _"]
Kernel = Float[Array, "outputs inputs"]


@jax.custom_vjp
def _product(x: Rows, kernel: Kernel) -> Rows:
    return jnp.einsum("ri,oi->ro", x, kernel)


def _gradients(inputs: tuple[Rows, Kernel], gradient: Rows) -> tuple[Rows, Kernel]:
    x, kernel = inputs
    flipped = gradient.T
    # On a CPU, a product that sums over rows takes a slower library, so a transposed copy pays.
    if jax.default_backend() == "cpu" and len(kernel) <= MOST_COPIED:
        flipped = jax.lax.optimization_barrier(flipped)
    return gradient @ kernel, flipped @ x


_product.defvjp(lambda x, kernel: (_product(x, kernel), (x, kernel)), _gradients)


class Linear(nnx.Module):
    """One flat product, whatever the input's leading axes.

    The kernel has a row for each output, which a search's few rows read about 1.5 times as fast.
    """

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, bias: bool = True) -> None:
        init = nnx.initializers.variance_scaling(1.0, "fan_avg", "uniform")
        self.kernel = nnx.Param(init(rngs.params(), (inputs, outputs)).T)
        self.bias = nnx.Param(nnx.initializers.zeros(rngs.params(), (outputs,))) if bias else None

    def __call__(self, inputs: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        flat = _product(inputs.reshape(-1, inputs.shape[-1]), self.kernel[...])
        flat = flat if self.bias is None else flat + self.bias[...]
        return flat.reshape(*inputs.shape[:-1], -1)
