import dataclasses

import jax
import numpy as np
import pytest

from dgcn_jax.config.schema import ModelConfig, TrainConfig
from dgcn_jax.data.batches import pack_text
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.encoders.gated_graph import weighted_distances
from dgcn_jax.models.model import Sizes
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.text.vocabulary import alphabetic
from dgcn_jax.training.cross_entropy import cross_entropy
from dgcn_jax.types import END, START, Batch, Memory
from tests.models import second_paper as paper
from tests.tiny import architecture_of, assert_trees_close, random_images, random_model

CAPTIONS = [[[4, 5, 6, END], [7, END]], [[8, 9, 10, 11, 4, END]]]
METHOD = {"encoder": "gated_graph", "decoder": "gated_lstm", "graph_steps": 2}


def encoded(architecture, params, images):
    return jax.jit(lambda p, x: architecture.bind(p).encode(x))(params, images)


@pytest.mark.parametrize(
    "changes",
    [{}, {"aggregation": "sum"}, {"edges": "uniform", "raw_features": True}]
    + [{"edges": edges} for edges in ("grid4", "grid8", "none")],
    ids=str,
)
def test_encoder_equals_equations_6_to_13(changes):
    architecture, params = random_model(**METHOD | changes)
    counts = [9, 9 if architecture.config.needs_grid else 5, 0]
    images = random_images(counts, 9)
    memory = encoded(architecture, params, images)
    for slot, count in enumerate(counts[:2]):
        expected = paper.encode(params, architecture.config, images.features[slot, :count])
        np.testing.assert_allclose(memory.features[slot, :count], expected, atol=1e-4)
    assert np.isfinite(memory.features).all()


def test_learned_edges_are_symmetric_and_leave_out_self_and_padding():
    architecture, params = random_model(**METHOD)
    images, encoder = random_images([6], 7), architecture.bind(params).encoder
    nodes = paper.first_hidden(params, images.features).astype(np.float32)
    edges = np.asarray(jax.jit(encoder.relate.edges)(nodes, images.mask)[0][0])
    np.testing.assert_allclose(edges, edges.T, atol=1e-7)
    expected = np.pad(paper.adjacency(params, nodes[0, :6], "learned"), (0, 1))
    np.testing.assert_allclose(edges, expected, atol=1e-6)
    assert edges[:6, :6][~np.eye(6, dtype=bool)].std() > 0.01


def test_the_distances_gradient_is_that_of_their_formula():
    random = np.random.default_rng(0)
    nodes, direction, weights = (
        random.normal(size=shape).astype(np.float32) for shape in ((2, 7, 5), (5,), (2, 7, 7))
    )

    def formula(nodes, direction):
        return abs(nodes[:, :, None] - nodes[:, None]) @ direction

    ours, expected = (
        jax.vjp(f, nodes, direction)[1](weights) for f in (weighted_distances, formula)
    )
    assert_trees_close(ours, expected)


def test_a_smaller_grid_is_the_mean_of_its_cells():
    pooled, params = random_model(**METHOD, grid=2)
    images = random_images([16], 16)
    cells = images.features.astype(np.float32).reshape(2, 2, 2, 2, -1).mean(axis=(1, 3))
    expected = paper.encode(params, pooled.config, cells.reshape(4, -1))
    np.testing.assert_allclose(encoded(pooled, params, images).features[0], expected, atol=1e-4)


def read(architecture, params):
    regions = np.random.default_rng(1).normal(size=(2, 5, 8)).astype(np.float32)
    memory, text = Memory(regions, np.arange(5) < np.array([[5], [3]])), pack_text(CAPTIONS, 2, 8)
    reading = jax.jit(lambda p, m: architecture.bind(p).decoder(m, text, no_dropout))(
        params, memory
    )
    for slot, captions in enumerate(CAPTIONS):
        valid = regions[slot, memory.mask[slot]]
        for number, tokens in enumerate(captions, 1):
            own = text.caption[slot] == number
            found = (
                jax.nn.softmax(reading.logits[slot, own]),
                reading.attention[slot, own, : len(valid)],
            )
            yield found, valid, [START, *tokens[:-1]]


@pytest.mark.parametrize(
    ("changes", "reference"),
    [
        ({}, paper.visual_gated),
        ({"context_attention": False}, paper.visual_gated),
        ({"decoder": "lstm"}, paper.top_down),
    ],
)
def test_decoders_equal_equations_14_to_27(changes, reference):
    architecture, params = random_model(**METHOD | changes)
    for (probabilities, attention), *inputs in read(architecture, params):
        expected, weights, _ = reference(params, architecture.config, *inputs)
        np.testing.assert_allclose(probabilities, expected, atol=1e-5)
        np.testing.assert_allclose(attention, weights, atol=1e-5)


@pytest.mark.parametrize("gate", [0, 1])
def test_the_blend_gate_keeps_the_old_weights_at_0_and_takes_the_new_at_1(gate):
    architecture, params = random_model(**METHOD)
    params["decoder.cell.context.blend.bias"][:] = 60 if gate else -60
    for (_, attention), regions, tokens in read(architecture, params):
        *_, fresh = paper.visual_gated(params, architecture.config, regions, tokens)
        assert fresh.std() > 0.01
        np.testing.assert_allclose(attention, fresh if gate else 1 / len(regions), atol=1e-5)


def test_the_loss_is_equation_28():
    architecture, params = random_model(**METHOD)
    images, losses = random_images([4, 3], 4), []
    for slot, captions in enumerate(CAPTIONS):
        regions = paper.encode(
            params, architecture.config, images.features[slot, images.mask[slot]]
        )
        for tokens in captions:
            chances, *_ = paper.visual_gated(
                params, architecture.config, regions, [START, *tokens[:-1]]
            )
            losses += list(-np.log(chances[np.arange(len(tokens)), tokens]))
    squares = sum((array**2).sum() for array in params.values() if array.ndim > 1)
    loss = jax.jit(cross_entropy(architecture, TrainConfig(label_smoothing=0, l2=1e-3)))
    value, _ = loss(params, Batch(images, pack_text(CAPTIONS, 2, 8)), jax.random.key(0))
    assert value == pytest.approx(np.mean(losses) + 1e-3 * squares, abs=1e-4)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU adds 32 MiB of workspace")
def test_no_array_of_the_gradient_holds_every_pairs_difference():
    config = dataclasses.replace(ModelConfig(**METHOD), width=64, embedding=8, graph_steps=1)
    architecture, images = (
        architecture_of(config, Sizes(10, 100, 12)),
        random_images([100] * 8, 100),
    )
    params = {name: np.ones(shape, np.float32) for name, shape in architecture.shapes.items()}
    gradient = jax.grad(lambda p, x: architecture.bind(p).encode(x).features.sum())
    memory = jax.jit(gradient).lower(params, images).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8 * 100 * 100 * 64 * 4 / 2


def test_alphabetic_words():
    words = alphabetic(tokenize("Two (2) T-shirts, a café's 3rd. हरी घास"))
    assert words == ["two", "tshirts", "a", "café", "s", "rd", "हरी", "घास"]
