import copy
import dataclasses

import jax
import numpy as np
import pytest

from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.text.vocabulary import DANGLING_WORDS
from dgcn_jax.training.phases.self_critical import self_critical_phase
from dgcn_jax.types import END, PAD, START, UNKNOWN
from tests.tiny import SEED
from tests.training.phases import PAPERS, tiny_setup


@pytest.fixture(scope="module")
def params(setup):
    params = setup.architecture.init(jax.random.key(SEED), setup.data.scale, setup.data.node_scale)
    bias = params["decoder.words.bias"].at[END].set(1.5)
    return params | {"decoder.words.bias": bias}


def drawn(setup, params):
    """The phase, and its first batch with the samples."""
    phase = self_critical_phase(setup, params, (0,))
    state = phase.mesh.place(phase.first_state())
    return phase, jax.device_get(phase.arguments(state, phase.batch(0)[0], 0)[1])


@pytest.mark.parametrize(("paper", "words"), [(1, "all"), (2, "all"), (1, "subwords")])
def test_the_loss_is_reinforce_on_the_scorers_cider_with_the_end_token(scenes, paper, words):
    setup = tiny_setup(scenes, PAPERS[paper], words=words)
    params, tokenizer = setup.first_params(0), setup.data.tokenizer
    common = np.bincount(np.concatenate(setup.data.pairs.tokens), minlength=len(tokenizer))
    params["decoder.words.bias"] = np.log1p(common, dtype=np.float32)
    phase, batch = drawn(setup, params)
    value, metrics = jax.jit(phase.loss)(params, batch, jax.random.key(1))

    model, text = setup.architecture.bind(params), batch.text
    forward = jax.jit(lambda images: model.decoder(model.encode(images), text, no_dropout).logits)
    logits = np.array(forward(batch.images)) / 0.8
    logits[..., [PAD, START, UNKNOWN]] = -np.inf
    logits[text.position == 0, END] = -np.inf
    chosen = np.take_along_axis(np.asarray(jax.nn.log_softmax(logits)), text.targets[..., None], -1)

    references = {
        scenes.regions(i).boxes[0].tobytes(): [f"{c} stop" for c in scenes.examples[i].captions]
        for i in setup.data.images
    }
    total, rewards, dangling = 0.0, [], []
    for slot, boxes in enumerate(batch.images.boxes):
        places = [text.caption[slot] == n for n in (1, 2, 3)]
        rows = [text.targets[slot][place] for place in places]
        texts = [tokenizer.text(row) + " stop" * (END in row) for row in rows]
        scorer = Scorer([references[boxes[0].tobytes()]] * 3, [*references.values()])
        reward = scorer.score(texts).per_image["CIDEr"] / 100
        for n, place in enumerate(places):
            total -= (reward[n] - np.delete(reward, n).mean()) * chosen[slot][place].sum()
        rewards += list(reward)
        dangling += [bool({*tokenizer.ptb_tokens(row)[-1:]} & DANGLING_WORDS) for row in rows]
    assert np.std(rewards) > 0
    assert value == pytest.approx(total / (text.targets != PAD).sum(), abs=1e-5)
    assert metrics["reward"] == pytest.approx(100 * np.mean(rewards), abs=1e-3)
    assert metrics["dangling_share"] == pytest.approx(np.mean(dangling))


@pytest.mark.parametrize(("decay_epochs", "shares"), [(0, [1, 1, 1]), (2, [0.56, 0.02, 0.02])])
def test_the_rate_decays_over_the_epochs_given(setup, params, decay_epochs, shares):
    changed = copy.copy(setup)
    stage = dataclasses.replace(setup.config.self_critical, epochs=3, decay_epochs=decay_epochs)
    changed.config = dataclasses.replace(setup.config, self_critical=stage)
    phase = self_critical_phase(changed, params, (0,))
    rates = [phase.optimiser.rate(span.end) / stage.learning_rate for span in phase.spans]
    np.testing.assert_allclose(rates, shares, atol=0.01)


def test_the_steps_raise_the_reward(setup, params):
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
