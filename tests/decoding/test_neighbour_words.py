import jax
import jax.numpy as jnp
import numpy as np

from dgcn_jax.decoding.neighbour_words import AFTER_ONE, AFTER_TWO, LIFT, with_neighbour_words
from dgcn_jax.types import END, PAD, START, Retrieved, SearchState

CAPTIONS, WEIGHTS = [[4, 5, 6, END], [7, 5, 4, END], [5, END, PAD, PAD]], [0.5, 0.3, 0.2]


def expected(logits, lift, written):
    chances = np.exp(logits + LIFT * lift * ~np.isin(np.arange(8), written))
    chances /= chances.sum()
    for caption, weight in zip(CAPTIONS, WEIGHTS, strict=True):
        led = [START, START, *(token for token in caption if token != PAD)]
        for two_back, one_back, word in zip(led, led[1:], led[2:], strict=False):
            if one_back == written[-1]:
                chances[word] += weight * (AFTER_ONE + AFTER_TWO * (two_back == written[-2]))
    return chances / chances.sum()


def test_each_beams_next_word_follows_the_formula():
    logits, lift = np.random.default_rng(0).normal(size=(2, 8)).astype(np.float32)
    retrieved = Retrieved(np.array([CAPTIONS]), np.array([WEIGHTS], np.float32), lift[None])
    step, state = with_neighbour_words(
        lambda state, *_: (jnp.tile(logits, (1, 2, 1)), state),
        SearchState(jnp.zeros((1, 2))),
        retrieved,
    )
    beams = np.array([[START, START, 4, 5, 6], [START, START, 7, 5, 7]])
    for position in range(4):
        found, state = step(state, beams[None, :, position + 1], position)
        for beam, chances in zip(beams, jax.nn.softmax(found[0]), strict=True):
            np.testing.assert_allclose(chances, expected(logits, lift, beam[: position + 2]), 1e-5)
