"""The language model's two kinds of matrix product, with gradients that are fast on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Inputs = Float[Array, "... inputs"]
Outputs = Float[Array, "... outputs"]
BITS = jnp.uint16
"""Holds bfloat16 weights on a CPU. XLA would widen all layers' before it took out one."""


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def stored_like(weight: Array, x: Array) -> Array:
    """`x` as the bits of bfloat16 too, if the weight is stored so."""
    is_narrow = weight.dtype == BITS
    return jax.lax.bitcast_convert_type(x.astype(jnp.bfloat16), BITS) if is_narrow else x


def as_numbers(held: Array) -> Array:
    return jax.lax.bitcast_convert_type(held, jnp.bfloat16) if held.dtype == BITS else held


def held_product(spec: str, x: Array, held: Array) -> Array:
    """It multiplies in the type that `held` is stored in, and sums in float32."""
    numbers = as_numbers(held)
    y = jnp.einsum(
        spec,
        x.astype(numbers.dtype),
        numbers,
        precision=None if numbers.dtype == jnp.float32 else "default",
        preferred_element_type=jnp.float32,
    )
    return y.astype(x.dtype)


def _product(spec: str, x: Array, weight: Array) -> Array:
    return held_product(spec, _rows(x), weight).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def frozen_product(x: Inputs, weight: Float[Array, "inputs outputs"]) -> Outputs:
    """Both passes multiply in the weight's type, which may be narrower than that of `x`.

    A CPU is a fifth faster with a row for each input, and most tokens only go forward.
    """
    return _product("ti,io->to", x, weight)


frozen_product.defvjp(
    lambda x, weight: (frozen_product(x, weight), weight),
    lambda weight, dy: (_product("to,io->ti", dy, weight), None),
)


@jax.custom_vjp
def low_rank_product(
    x: Inputs, a: Float[Array, "inputs rank"], b: Float[Array, "rank outputs"]
) -> Outputs:
    """Its gradient transposes only thin arrays. JAX's own spends half of a step on the others."""
    return x @ a @ b


def _low_rank_gradient(saved: tuple[Array, Array, Array], dy: Array) -> tuple[Array, Array, Array]:
    x, a, b = saved
    apart = jax.lax.optimization_barrier  # XLA would fold each transpose into a slow product.
    low, thin = apart((x @ a, dy @ b.T))
    down, up = apart((_rows(low).T, _rows(thin).T))
    return thin @ a.T, apart(up @ _rows(x)).T, down @ _rows(dy)


low_rank_product.defvjp(lambda *saved: (low_rank_product(*saved), saved), _low_rank_gradient)
