import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dgcn_jax.pretrained.smolvlm.products import BITS, frozen_product, low_rank_product
from tests.tiny import assert_trees_close

SHAPES = (2, 5, 8), (8, 3), (3, 6), (8, 6)
X, A, B, W = (np.random.default_rng(0).normal(size=s).astype(np.float32) for s in SHAPES)


def value_and_gradient(product, *arrays):
    return jax.value_and_grad(lambda arrays: jnp.sin(product(*arrays) / 4).sum())(arrays)


def test_the_low_rank_gradient_is_that_of_the_plain_product():
    plain = value_and_gradient(lambda x, a, b: x @ a @ b, X, A, B)
    assert_trees_close(value_and_gradient(low_rank_product, X, A, B), plain)


@pytest.mark.parametrize(("narrow", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_a_frozen_product_passes_the_gradient_to_its_input(narrow, tolerance):
    held = W.astype(jnp.bfloat16).view(BITS) if narrow else W
    ours = value_and_gradient(lambda x: frozen_product(x, held), X)
    assert_trees_close(ours, value_and_gradient(lambda x: x @ W, X), tolerance)
