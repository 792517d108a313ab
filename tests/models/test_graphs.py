import jax
import numpy as np
import pytest

from dgcn_jax.models.model import FeatureScale
from tests.tiny import FEATURES, assert_trees_close, random_images, random_model


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"aggregation": "sum", "residual_graphs": True, "label_weights": "matrices"},
        {"encoder": "gated_graph", "graph_steps": 2},
    ],
    ids=str,
)
def test_message_passing_equals_the_dense_form_in_values_and_gradients(changes):
    images, probe = random_images([9, 4, 0], 9), np.random.default_rng(0).normal(size=(3, 9, 8))

    def encoded(form):
        architecture, params = random_model(graph_form=form, image_input="none", **changes)

        def loss(params):
            memory = architecture.bind(params).encode(images).features
            return (memory * probe).sum(), memory

        program = str(jax.make_jaxpr(loss)(params))
        assert ("scatter-add" in program) == (form == "message_passing")
        return jax.jit(jax.grad(loss, has_aux=True))(params)

    assert_trees_close(encoded("message_passing"), encoded("dense"), 1e-4)


@pytest.mark.parametrize(
    ("graph", "without"),
    [
        ({"image_input": "none"}, {"object_input": "features"}),
        ({"encoder": "gated_graph", "graph_steps": 1}, {"edges": "none"}),
    ],
    ids=["object graph", "gated graph"],
)
def test_a_residual_graph_starts_as_no_graph_and_can_leave_it(graph, without):
    (full, _), (plain, _) = (random_model(residual_graphs=True, **graph | x) for x in ({}, without))
    unit, images = FeatureScale(*np.ones((2, FEATURES), np.float32)), random_images([9, 4], 9)
    params = jax.jit(lambda key: full.init(key, unit, unit))(jax.random.key(0))

    def encoded(params, architecture=full):
        return architecture.bind(params).encode(images).features

    assert_trees_close(jax.jit(encoded)(params), jax.jit(encoded, static_argnums=1)(params, plain))
    gradient = jax.jit(jax.grad(lambda params: (encoded(params) ** 3).sum()))(params)
    assert all(gradient[name].any() for name in params if name.endswith("gate.gain"))
