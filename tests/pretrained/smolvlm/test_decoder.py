import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from dgcn_jax.decoding.search import beam_search
from dgcn_jax.errors import DgcnError
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.layers import Frozen
from dgcn_jax.pretrained.family import Prompted
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.pretrained.smolvlm.products import BITS
from dgcn_jax.text.facts import fact_tokens
from dgcn_jax.types import END, PAD, START, Memory, PackedCaptions
from dgcn_jax.values import Facts
from tests.smolvlm_fixtures import SENTENCES, WIDTH, bound

FEATURES = np.random.default_rng(0).normal(size=(3, 5, WIDTH)).astype(np.float16)
MEMORY = Memory(FEATURES, np.array([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0], [0, 0, 0, 0, 0]], bool))


@pytest.fixture(scope="module")
def base(tiny_smolvlm):
    return PretrainedModel.named(tiny_smolvlm).family


@pytest.fixture(scope="module")
def decoder(base):
    """With adapters that change it."""
    decoder = bound(base.decoder(2, nnx.Rngs(0)), base.weights() | base.prompt("Describe it."))
    draw = np.random.default_rng(1).normal
    adapters = nnx.state(decoder, nnx.Param)
    nnx.update(decoder, jax.tree.map(lambda x: jnp.asarray(draw(0, 0.2, x.shape)), adapters))
    return decoder


def packed(rows, length=24):
    arrays = np.zeros((4, len(rows), length), np.int32)
    for row, captions in enumerate(rows):
        parts = [
            [[START, *one[:-1]], one, [n] * len(one), range(len(one))]
            for n, one in enumerate(captions, 1)
        ]
        arrays[:, row, : sum(map(len, captions))] = np.concatenate(parts, axis=1)
    return PackedCaptions(*arrays)


@jax.jit
def forced(decoder, memory, text):
    return decoder(memory, text, no_dropout)


def test_a_packed_caption_has_the_logits_that_it_has_alone(base, decoder):
    captions = list(map(base.tokenizer.encode, SENTENCES))
    text = packed([captions] * 3)
    together = forced(decoder, MEMORY, text).logits
    assert together.shape == (3, 24, len(base.tokenizer)) and np.isfinite(together).all()
    for n, caption in enumerate(captions, 1):
        alone = forced(decoder, MEMORY, packed([[caption]] * 3)).logits[:, : len(caption)]
        np.testing.assert_allclose(together[:, text.caption[0] == n], alone, atol=1e-4)


def test_facts_are_read_as_the_start_of_the_request_and_none_as_nothing(base, decoder):
    text = packed([[base.tokenizer.encode(SENTENCES[0])]] * 3)
    facts = fact_tokens(base.tokenizer, [Facts(people="Åsa"), Facts()], 3, 32)
    told = jax.jit(lambda own: own(Prompted(*MEMORY, facts=facts), text, no_dropout))(decoder)
    plain = forced(decoder, MEMORY, text)
    after = np.insert(decoder.after_image[...], 1, facts[0][facts[0] != PAD])
    asked = forced(bound(decoder, {"after_image": after}), MEMORY, text)
    np.testing.assert_allclose(told.logits[0], asked.logits[0], atol=1e-4)
    np.testing.assert_allclose(told.logits[1:], plain.logits[1:], atol=1e-4)
    assert not np.allclose(told.logits[0], plain.logits[0], atol=1e-2)


def test_masked_visual_tokens_are_as_if_left_out(base, decoder):
    captions, kept = [base.tokenizer.encode(SENTENCES[0])], MEMORY.mask[1]
    masked = forced(decoder, MEMORY, packed([captions] * 3))
    fewer = forced(decoder, Memory(FEATURES[1:2, kept], np.ones((1, 3), bool)), packed([captions]))
    np.testing.assert_allclose(masked.logits[1], fewer.logits[0], atol=1e-4)
    np.testing.assert_allclose(masked.attention[1][:, kept], fewer.attention[0], atol=1e-5)
    np.testing.assert_allclose(masked.attention.sum(axis=-1), 1, atol=1e-5)


def test_a_sample_has_a_token_of_each_run_which_counts_for_the_run():
    numbers = np.tile(np.arange(7.0)[:, None], (200, 1, 1))
    sample = Prompted(numbers, np.ones((200, 7), bool)).sampled(0.4, jax.random.key(0))
    assert [set(run.tolist()) for run in sample.features[..., 0].T] == [{0, 1}, {2, 3}, {4, 5, 6}]
    assert (sample.mask == np.array([2, 2, 3])).all()


def test_a_token_that_counts_twice_is_read_as_two_like_it(decoder):
    x, position = jnp.asarray(FEATURES[:1, :3], jnp.float32), np.array([[0, 1, 2]])
    twice = decoder.layers(x, position, np.tri(3)[None] * [2, 1, 1])[0]
    both = np.array([0, 0, 1, 2])
    expected = decoder.layers(x[:, both], position[:, both], np.tri(4, dtype=bool)[None])[0]
    np.testing.assert_allclose(twice, expected[:, 1:], atol=1e-4)


def test_each_beam_has_the_log_probability_of_teacher_forcing(decoder):
    search = jax.jit(lambda own: beam_search(*own.start(MEMORY, 3, 7), 7, kept=3))
    tokens, scores, _ = jax.device_get(search(decoder))
    text = packed([[beam[beam != PAD] for beam in image] for image in tokens])
    every = jax.nn.log_softmax(forced(decoder, MEMORY, text).logits)
    own = np.take_along_axis(np.asarray(every), text.targets[..., None], axis=-1)[..., 0]
    totals = [(own * (text.caption == n)).sum(axis=1) for n in (1, 2, 3)]
    np.testing.assert_allclose(scores, np.transpose(totals), atol=1e-3)


def test_weights_held_as_bfloat16_give_nearly_the_same_logits(base, decoder):
    narrow = bound(decoder, base.weights(narrow=True))
    assert narrow.head.dtype == narrow.embedding.dtype == BITS
    text = packed([[base.tokenizer.encode(SENTENCES[0])]] * 3)

    @jax.jit
    def two_steps(own):
        step, state = own.start(MEMORY, 2, 2)
        for position in jnp.arange(2):
            logits, state = step(state, jnp.full((3, 2), 9), position)
        return logits

    for logits in (lambda own: forced(own, MEMORY, text).logits, two_steps):
        exact = logits(decoder)
        assert 0 < np.linalg.norm(logits(narrow) - exact) < 0.05 * np.linalg.norm(exact)


def test_only_adapters_are_trained_and_each_matrix_of_each_layer_has_one(base, decoder):
    graph, adapters, frozen = nnx.split(decoder, nnx.Param, Frozen)
    text = packed([[base.tokenizer.encode(SENTENCES[0])]] * 3)

    def loss(adapters, frozen):
        return nnx.merge(graph, adapters, frozen)(MEMORY, text, no_dropout).logits[..., END].sum()

    gradients = jax.tree.leaves(jax.jit(jax.grad(loss))(adapters, frozen))
    assert len(gradients) == 2 * 7
    assert all((np.abs(one).max(axis=(1, 2)) > 0).tolist() == [True] * 3 for one in gradients)
    assert not nnx.state(base.decoder(0, nnx.Rngs(0)), nnx.Param)


def test_a_prompt_that_takes_no_gradient_gives_the_same_logits_and_lora_still_learns(base, decoder):
    graph, adapters, frozen = nnx.split(decoder, nnx.Param, Frozen)
    text = packed([[base.tokenizer.encode(SENTENCES[0])]] * 3)

    def loss(adapters, tokens, takes_gradient):
        memory = Prompted(tokens, MEMORY.mask, takes_gradient=takes_gradient)
        return nnx.merge(graph, adapters, frozen)(memory, text, no_dropout).logits[..., END].sum()

    run = jax.jit(jax.value_and_grad(loss, (0, 1)), static_argnums=2)
    tokens = FEATURES.astype(np.float32)
    (whole, (_, to_tokens)), (short, (to_lora, none)) = (run(adapters, tokens, x) for x in (1, 0))
    np.testing.assert_allclose(short, whole, rtol=1e-5)
    assert to_tokens.any() and not none.any()
    assert all(one.any() for one in jax.tree.leaves(to_lora))


def test_the_arrays_that_are_read_fit_a_decoder_built_from_shapes(base):
    abstract = nnx.state(nnx.eval_shape(lambda: base.decoder(4, nnx.Rngs(0))), Frozen)
    shapes = {".".join(path): array.shape for path, array in nnx.to_flat_state(abstract)}
    read = {name: array.shape for name, array in base.weights().items()}
    assert shapes == read | dict.fromkeys(base.prompt(""), (1,))


def test_bfloat16_gives_nearly_the_same_logits(base, decoder):
    text = packed([[base.tokenizer.encode(SENTENCES[0])]] * 3)
    exact = forced(decoder, MEMORY, text).logits
    rounded = forced(bound(decoder, base.weights(jnp.bfloat16)), MEMORY, text).logits
    assert 0 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "siglip"}, "model_type 'siglip'"),
        ({"text_config": {"hidden_act": "gelu"}}, "its hidden_act is gelu"),
        ({"text_config": {"rope_parameters": {"rope_type": "llama3"}}}, "rope_type is llama3"),
        ({"text_config": {}}, "lacks the setting 'hidden_size'"),
    ],
)
def test_another_kind_of_checkpoint_is_refused(tiny_smolvlm, tmp_path, change, cause):
    config = shutil.copytree(tiny_smolvlm, tmp_path / "other") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(DgcnError, match=cause):
        PretrainedModel.named(config.parent)
