import copy
import dataclasses

import jax
import numpy as np
import pytest

from dgcn_jax.data.batches import pack_text
from dgcn_jax.decoding.search import roll_out
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.text.vocabulary import DANGLING_WORDS
from dgcn_jax.training.phases.self_critical import self_critical_loss, self_critical_phase
from dgcn_jax.types import END, PAD, UNKNOWN
from tests.tiny import SEED
from tests.training.phases import PAPERS, tiny_setup


@pytest.fixture(scope="module")
def params(setup):
    params = setup.architecture.init(jax.random.key(SEED), setup.data.scale, setup.data.node_scale)
    bias = params["decoder.words.bias"].at[END].set(1.5)
    return params | {"decoder.words.bias": bias}


def make_loss(setup):
    config = setup.config.self_critical
    return self_critical_loss(setup.architecture, setup.data.vocabulary, config, 14)


def test_the_gradient_is_the_losss_slope(setup, params):
    phase, key = self_critical_phase(setup, params, (0,)), jax.random.key(1)
    inputs = phase.batch(0)[0], key, *phase.shared
    loss = jax.jit(jax.value_and_grad(make_loss(setup), has_aux=True))
    weights = params | {"decoder.words.bias": params["decoder.words.bias"].at[END].set(3.0)}
    expected = loss(weights, *inputs)

    # A step this small draws the same samples.
    for name in ("encoder.join.kernel", "decoder.words.output.kernel"):
        gradient = expected[1][name]
        slope = np.linalg.norm(gradient)
        up, down = (
            loss(weights | {name: weights[name] + size * gradient / slope}, *inputs)[0][0]
            for size in (1e-4, -1e-4)
        )
        assert slope > 0
        assert (up - down) / 2e-4 == pytest.approx(slope, rel=0.05)


@pytest.mark.parametrize("paper", PAPERS)
def test_the_loss_is_reinforce_on_the_hosts_cider_with_the_end_token(scenes, paper):
    setup = tiny_setup(scenes, PAPERS[paper])
    params = setup.first_params(0)
    params["decoder.words.bias"] = 1.5 * (np.arange(len(setup.data.vocabulary)) == END).astype("f4")
    assert any(UNKNOWN in tokens for tokens in setup.data.pairs.tokens)
    phase = self_critical_phase(setup, params, (0,))
    batch = jax.device_get(phase.batch(0)[0])
    used = 3
    mask = batch.images.mask & (np.arange(len(batch.images.mask)) < used)[:, None]
    batch, key = batch._replace(images=batch.images._replace(mask=mask)), jax.random.key(1)
    loss = make_loss(setup)
    value, metrics = jax.jit(loss)(params, batch, key, *phase.shared)

    model = setup.architecture.bind(params)
    memory = jax.jit(model.encode)(batch.images)
    samples = np.asarray(
        jax.jit(lambda m: roll_out(*model.decoder.start(m, 3, 14), 14, key, 0.8)[0])(memory)
    )
    rows = [[sample[sample != PAD] for sample in row] for row in samples[:used]]
    text = pack_text(rows, len(mask), 42)
    logits = np.array(jax.jit(lambda m: model.decoder(m, text, no_dropout).logits)(memory)) / 0.8
    logits[..., [0, 1, UNKNOWN]] = -np.inf
    logits[text.position == 0, END] = -np.inf
    chosen = np.take_along_axis(np.asarray(jax.nn.log_softmax(logits)), text.targets[..., None], 2)

    documents = [
        [f"{c} stop" for c in setup.data.dataset.examples[i].captions] for i in setup.data.images
    ]
    by_box = {
        setup.data.dataset.regions(i).boxes[0].tobytes(): n for n, i in enumerate(setup.data.images)
    }
    total, rewards, dangling = 0.0, [], []
    for slot, row in enumerate(rows):
        references = documents[by_box[batch.images.boxes[slot, 0].tobytes()]]
        words = [setup.data.vocabulary.official(sample) for sample in row]
        texts = [" ".join(w + ["stop"] * (END in s)) for w, s in zip(words, row, strict=True)]
        reward = Scorer([references] * 3, documents).score(texts).per_image["CIDEr"] / 100
        for n in range(3):
            advantage = reward[n] - np.delete(reward, n).mean()
            total -= advantage * chosen[slot, text.caption[slot] == n + 1].sum()
        rewards += list(reward)
        dangling += [w[-1] in DANGLING_WORDS for w in words]
    assert np.std(rewards) > 0
    assert value == pytest.approx(total / (text.targets != PAD).sum(), abs=1e-5)
    assert metrics["reward"] == pytest.approx(100 * np.mean(rewards), abs=1e-3)
    assert metrics["dangling_share"] == pytest.approx(np.mean(dangling))


def test_subwords_are_rewarded_on_the_official_words_of_their_text(scenes):
    setup = tiny_setup(scenes, words="subwords")
    params, tokenizer = setup.first_params(0), setup.data.vocabulary
    common = np.bincount(np.concatenate(setup.data.pairs.tokens), minlength=len(tokenizer))
    params["decoder.words.bias"] = np.log1p(common, dtype=np.float32)
    phase = self_critical_phase(setup, params, (0,))
    state, batch = phase.mesh.place(phase.first_state()), phase.batch(0)[0]
    text = jax.device_get(phase.arguments(state, batch, 0)[1].text)
    _, metrics = phase.step(state, batch, 0)

    references = {
        scenes.regions(i).boxes[0].tobytes(): [f"{c} stop" for c in scenes.examples[i].captions]
        for i in setup.data.images
    }
    own = [references[boxes[0].tobytes()] for boxes in np.asarray(batch.images.boxes)]
    rows = [
        row[of == n] for row, of in zip(text.targets, text.caption, strict=True) for n in (1, 2, 3)
    ]
    texts = [tokenizer.text(row) + " stop" * (END in row) for row in rows]
    expected = Scorer([one for one in own for _ in range(3)], [*references.values()]).cider(texts)
    assert any(len(tokenizer.official(row)) < (row > END).sum() for row in rows)
    assert 0 < metrics["reward"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("decay_epochs", "shares"), [(0, [1, 1, 1]), (2, [0.56, 0.02, 0.02])])
def test_the_rate_decays_over_the_epochs_given(setup, params, decay_epochs, shares):
    changed = copy.copy(setup)
    stage = dataclasses.replace(setup.config.self_critical, epochs=3, decay_epochs=decay_epochs)
    changed.config = dataclasses.replace(setup.config, self_critical=stage)
    phase = self_critical_phase(changed, params, (0,))
    rates = [phase.optimiser.rate(span.end) / stage.learning_rate for span in phase.spans]
    np.testing.assert_allclose(rates, shares, atol=0.01)


def test_one_compiled_step_raises_the_reward(setup, params):
    phase = self_critical_phase(setup, params, (0,))
    state = phase.mesh.place(phase.first_state())
    before, after = [], []
    for step in range(400):
        batch = phase.batch(step)[0]
        state, metrics = phase.step(state, batch, step)
        if step >= 320:
            untrained = phase.step(phase.mesh.place(phase.first_state()), batch, step)[1]
            before.append(float(untrained["reward"]))
            after.append(float(metrics["reward"]))
    assert np.mean(after) > 1.2 * np.mean(before)
