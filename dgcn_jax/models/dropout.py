"""Dropout whose randomness is an argument, since modules hold parameters only."""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, UInt32

from dgcn_jax.types import Dropout


def no_dropout(x: Array) -> Array:
    return x


def _scramble(bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class _Keyed:
    """Draws a fresh mask at each call within one forward pass.

    A mask is a keyed hash of each element's index. That takes a few integer operations where
    `jax.random` takes twenty rounds, and it is the same however the array is sharded.
    """

    def __init__(self, rate: float, first: Array, second: Array) -> None:
        self._rate, self._first, self._second, self._calls = rate, first, second, itertools.count()

    def _salt(self) -> Array:
        return _scramble(self._second + jnp.uint32(next(self._calls)))

    def __call__(self, x: Array) -> Array:
        index = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape)
        bits = _scramble((index + self._first) * jnp.uint32(0x9E3779B1) ^ self._salt())
        return jnp.where(bits >= jnp.uint32(int(self._rate * 2**32)), x / (1 - self._rate), 0)

    def in_round(self, number: Array) -> "_Keyed":
        return _Keyed(self._rate, self._first, _scramble(self._salt() + number))


def dropout(rate: float, key: PRNGKeyArray) -> Dropout:
    return _Keyed(rate, *jax.random.bits(key, (2,), jnp.uint32)) if rate else no_dropout


def by_round(drop: Dropout) -> Callable[[UInt32[Array, ""]], Dropout] | None:
    """For a loop's body, which is traced once and would repeat its masks. None if not ours."""
    return (lambda _: drop) if drop is no_dropout else getattr(drop, "in_round", None)
