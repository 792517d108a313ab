import jax
import numpy as np
import pytest

from dgcn_jax.config.schema import ModelConfig, TrainConfig
from dgcn_jax.data.batches import pack_text
from dgcn_jax.models.dropout import dropout, no_dropout
from dgcn_jax.models.model import FeatureScale, Sizes
from dgcn_jax.models.scratch import DECODERS
from dgcn_jax.training.cross_entropy import cross_entropy
from dgcn_jax.types import END, START, Batch
from tests.models import paper
from tests.tiny import architecture_of, assert_trees_close, random_images, random_model

CAPTIONS = [[[4, 5, 6, END], [7, END]], [[8, 9, 10, 11, 4, END]]]
COUNTS = [7, 4]


def one_image(images, slot):
    count = images.mask[slot].sum()
    regions = images.features[slot, :count], images.boxes[slot, :count]
    return *regions, images.size[slot], images.neighbours[slot]


def teacher_forced(architecture, params, images, text):
    def run(params):
        model = architecture.bind(params)
        return model.decoder(model.encode(images), text, no_dropout).logits

    return np.asarray(jax.jit(run)(params))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"aggregation": "sum", "label_weights": "matrices"},
        {"object_input": "features", "image_input": "none"},
        {"image_input": "features"},
        {"object_input": "none"},
        {"residual_graphs": True},
    ],
    ids=str,
)
def test_encoder_equals_equations_1_to_7(changes):
    architecture, params = random_model(**changes)
    images = random_images(COUNTS, 7)
    memory = jax.jit(lambda p, x: architecture.bind(p).encode(x))(params, images)
    for slot in range(2):
        expected = paper.encode(params, architecture.config, *one_image(images, slot))
        found = np.asarray(memory.features[slot])[np.asarray(memory.mask[slot])]
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("tied", [False, True])
def test_decoder_and_loss_equal_equations_8_to_11(tied):
    architecture, params = random_model(tied_embeddings=tied)
    images, text = random_images(COUNTS, 7), pack_text(CAPTIONS, 2, 8)
    found = np.asarray(jax.nn.softmax(teacher_forced(architecture, params, images, text)))
    losses = []
    for slot, captions in enumerate(CAPTIONS):
        memory = paper.encode(params, architecture.config, *one_image(images, slot))
        for number, tokens in enumerate(captions, 1):
            expected = paper.decode(params, architecture.config, memory, [START, *tokens[:-1]])
            np.testing.assert_allclose(
                found[slot, text.caption[slot] == number], expected, atol=1e-5
            )
            for row, token in zip(np.log(expected), tokens, strict=True):
                losses.append(-0.9 * row[token] - 0.1 * row.mean())
    loss = jax.jit(cross_entropy(architecture, TrainConfig()))
    assert loss(params, Batch(images, text), jax.random.key(0))[0] == pytest.approx(
        np.mean(losses), abs=1e-5
    )


@pytest.mark.parametrize("decoder", DECODERS)
def test_stepwise_decoding_equals_teacher_forcing(decoder):
    architecture, params = random_model(decoder=decoder)
    images = random_images(COUNTS, 7)
    tokens = np.random.default_rng(0).integers(4, 12, (2, 3, 5))
    text = pack_text(tokens, 2, 15)

    @jax.jit
    def stepwise(params):
        model = architecture.bind(params)
        step, state = model.decoder.start(model.encode(images), 3, 5)
        inputs = text.inputs.reshape(2, 3, 5).transpose(2, 0, 1), np.arange(5)
        return jax.lax.scan(lambda state, x: step(state, *x)[::-1], state, inputs)[1]

    expected = teacher_forced(architecture, params, images, text).reshape(2, 3, 5, -1)
    np.testing.assert_allclose(stepwise(params).transpose(1, 2, 0, 3), expected, atol=1e-5)


@pytest.mark.parametrize(
    "changes", [{}, {"encoder": "gated_graph", "decoder": "gated_lstm", "graph_steps": 1}], ids=str
)
def test_padding_changes_neither_loss_nor_gradient(changes):
    architecture, params = random_model(decoder_layers=1, **changes)
    padded = random_images([*COUNTS, 0], 9)  # The padding holds noise, not zeros.
    tight = jax.tree.map(lambda x: x[:2], padded)
    tight = tight._replace(**{n: getattr(tight, n)[:, :7] for n in ("features", "boxes", "mask")})
    step = jax.jit(jax.value_and_grad(cross_entropy(architecture, TrainConfig()), has_aux=True))
    key = jax.random.key(0)
    expected = step(params, Batch(tight, pack_text(CAPTIONS, 2, 6)), key)
    assert_trees_close(step(params, Batch(padded, pack_text(CAPTIONS, 3, 12)), key), expected)
    untrained = [name for name, gradient in expected[1].items() if not np.any(gradient)]
    assert untrained == ["feature_mean", "feature_spread"]


def test_dropout_masks_are_fair_fresh_and_repeatable():
    @jax.jit
    def masks(seed):
        drop = dropout(0.25, jax.random.key(seed))
        return drop(np.ones((400, 256))), drop(np.ones((400, 256)))

    (first, second), (other, _) = np.asarray(masks(0)), np.asarray(masks(1))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.01)
    for unrelated in (second, other, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)):
        assert abs(np.corrcoef(first.ravel(), unrelated.ravel())[0, 1]) < 0.015
    np.testing.assert_array_equal(masks(0)[0], first)


def test_a_silent_channel_is_not_blown_up():
    regions = np.random.default_rng(0).normal(5, 2, (1000, 3)) * [1, 1, 1e-6]
    scale = FeatureScale.of(np.split(regions.astype(np.float16), 10))
    spread = ((regions - scale.mean) / scale.std).std(axis=0)
    np.testing.assert_allclose(spread, [1, 1, 0], atol=0.05)


def test_the_defaults_have_the_papers_shapes():
    shapes = architecture_of(ModelConfig(), Sizes(2048, 36, 9488)).shapes
    assert shapes["decoder.words.table"] == (9488, 1000)
    assert shapes["decoder.project.kernel"] == (512, 1000)
    for part in ("encoder", "decoder"):
        assert shapes[f"{part}.layers.5.feedforward.expand.kernel"] == (2048, 512)
        assert f"{part}.layers.6.feedforward.expand.kernel" not in shapes


def test_weights_keep_the_names_that_releases_stored_them_under():
    for decoder, layers in [
        ("transformer", ("layers.0.words.key", "layers.0.regions.key")),
        ("lstm", ("cell.looking", "cell.speaking")),
    ]:
        architecture, params = random_model(decoder=decoder)
        model = architecture.bind(params).decoder
        found = (
            (model.cell.attention_lstm, model.cell.language_lstm)
            if decoder == "lstm"
            else (model.layers[0].self_attention.key, model.layers[0].cross_attention.key)
        )
        for name, layer in zip(layers, found, strict=True):
            np.testing.assert_array_equal(layer.kernel[...], params[f"decoder.{name}.kernel"])


def test_the_images_embedding_is_added_to_every_region():
    architecture, params = random_model(image_embedding=True, image_input="none")
    plain, images = random_model(image_input="none")[0], random_images(COUNTS, 7)
    found = [
        jax.jit(lambda p, a=a: a.bind(p).encode(images))(params) for a in (architecture, plain)
    ]
    embedding = (images.embedding - params["node_mean"]) / params["node_spread"]
    hidden = paper.relu(paper.linear(params, "embed.project", embedding))
    expected = found[1].features + paper.linear(params, "embed.output", hidden)[:, None]
    np.testing.assert_allclose(found[0].features, expected, atol=1e-4)


def test_dropping_regions_spares_padding_and_an_images_last_region():
    images = random_images([1] * 50 + [8] * 50 + [0], 9)
    architecture, params = random_model(image_input="none")
    encode = architecture.bind(params).encode_some_regions
    mask = np.asarray(encode(images, 0.5, jax.random.key(0), no_dropout, no_dropout).mask)
    assert not (mask & ~images.mask).any()
    assert mask[:50, 0].all()
    assert mask[50:100, :8].mean() == pytest.approx(0.5, abs=0.1)
