import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dgcn_jax.decoding.ensemble import ensemble
from dgcn_jax.decoding.search import beam_search, sample
from dgcn_jax.types import END, PAD, START, UNKNOWN, SearchState
from tests.tiny import assert_trees_close

TOKENS, WORDS, LENGTH, IMAGES = 7, (4, 5, 6), 4, 24


def make_table(seed=0):
    """Logits for each image and each whole prefix, so that a state wrongly reordered shows."""
    size = IMAGES, TOKENS**LENGTH, TOKENS
    return np.random.default_rng(seed).normal(0, 1.5, size).astype(np.float32)


def decoder(table, beams):
    def step(state, tokens, position):
        prefix = state.own * TOKENS + tokens
        return table[jnp.arange(IMAGES)[:, None], prefix], SearchState(prefix)

    return step, SearchState(jnp.zeros((IMAGES, beams), int))


@functools.partial(jax.jit, static_argnums=(1, 2))
def search(table, beams, penalty=0.0):
    return beam_search(*decoder(table, beams), LENGTH, penalty)[0][:, 0]


@jax.jit
def greedy(table):
    return sample(*decoder(table, 1), LENGTH)[0][:, 0]


def log_probability(logits, caption, sampled=False):
    """The model's own, or that of a sample, which is drawn among the tokens that are allowed."""
    total, prefix = 0.0, START
    for position, token in enumerate(caption):
        choices = ([*WORDS, END] if position else list(WORDS)) if sampled else slice(None)
        total += logits[prefix, token] - np.log(np.exp(logits[prefix, choices]).sum())
        prefix = prefix * TOKENS + token
    return total


def padded(caption):
    return [*caption, *[PAD] * (LENGTH - len(caption))]


FINISHED = [(*words, END) for n in range(1, LENGTH) for words in itertools.product(WORDS, repeat=n)]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(penalty):
    table = make_table()
    expected = [
        padded(max(FINISHED, key=lambda c: log_probability(logits, c) / len(c) ** penalty))
        for logits in table
    ]
    assert search(table, 4 * 27, penalty).tolist() == expected
    assert greedy(table).tolist() != expected


def test_the_n_best_of_a_wide_beam_are_the_true_n_best_with_their_scores():
    table = make_table()
    tokens, scores, _ = jax.jit(lambda t: beam_search(*decoder(t, 4 * 27), LENGTH, 0.5, 4))(table)
    for logits, found, scored in zip(table, tokens.tolist(), scores, strict=True):
        every = {c: log_probability(logits, c) / len(c) ** 0.5 for c in FINISHED}
        best = sorted(every, key=every.get, reverse=True)[:4]
        assert found == list(map(padded, best))
        np.testing.assert_allclose(scored, [every[c] for c in best], atol=1e-5)


@pytest.mark.parametrize(("horizon", "words"), [(None, [5] * 7), (1, [4])])
def test_a_horizon_gives_up_on_a_distant_gain_whatever_else_is_in_the_batch(horizon, words):
    """Word 5 starts unlikely, and then costs nothing. The second image has no other way."""

    def step(state, tokens, position):
        chances = jnp.zeros((2, TOKENS)).at[0, 4].set(0.4).at[:, 5].set(0.1).at[:, PAD].set(0.5)
        then = jax.nn.one_hot(jnp.where((tokens == 4) | (position == 7), END, 5), TOKENS)
        return jnp.log(jnp.where(position == 0, chances[:, None], then) + 1e-20), state

    found, *_ = beam_search(step, SearchState(jnp.zeros((2, 2))), 8, 1.0, horizon=horizon)
    assert [row[row > END].tolist() for row in found[:, 0]] == [words, [5] * 7]


def test_greedy_takes_the_likeliest_word_and_equals_a_beam_of_one():
    table = make_table(1)
    for logits, found in zip(table, greedy(table).tolist(), strict=True):
        caption = ()
        while len(caption) < LENGTH and END not in caption:
            options = [(*caption, token) for token in ([*WORDS, END] if caption else WORDS)]
            caption = max(options, key=functools.partial(log_probability, logits))
        assert found == padded(caption)
    ended = (greedy(table) == END).any(axis=1)
    scores = [
        [log_probability(logits, row[row != PAD]) for logits, row in zip(table, rows, strict=True)]
        for rows in (np.asarray(search(table, 1)), np.asarray(greedy(table)))
    ]
    np.testing.assert_allclose(*np.array(scores)[:, ended])


def test_the_best_unfinished_beam_is_returned_when_none_finishes():
    table = make_table(2)
    table[..., END] = -60
    table[:, :, 4] += 8
    table[:, START, 5] += 20
    assert search(table, 2)[0].tolist() == [5, 4, 4, PAD]
    assert np.isin(search(table, 2)[:, :-1], WORDS).all()


def test_unfinished_beams_fill_the_places_that_finished_ones_leave():
    table = make_table(5)
    table[..., END] = -60
    table[:, START, 4] += 8
    table[:, START * TOKENS + 4, END] = 60
    tokens, scores, _ = jax.jit(lambda t: beam_search(*decoder(t, 3), LENGTH, 0.0, 3))(table)
    for logits, found, scored in zip(table, tokens.tolist(), scores, strict=True):
        assert found[0] == padded([4, END])
        assert found[1] != found[2]
        assert np.isin(np.array(found)[1:, :-1], WORDS).all()
        expected = [log_probability(logits, row[:-1]) for row in found[1:]]
        np.testing.assert_allclose(scored[1:], sorted(expected, reverse=True), atol=1e-4)


def test_no_caption_is_empty_or_holds_the_unknown_token():
    table = make_table(3)
    table[..., [PAD, START, UNKNOWN]] += 50
    table[..., END] += 30
    for found in (search(table, 2), greedy(table)):
        assert np.isin(found[:, 0], WORDS).all()
        assert found[:, 1:].tolist() == [[END, PAD, PAD]] * IMAGES


def test_samples_follow_the_models_distribution():
    table = make_table(4)
    draw = jax.jit(lambda table: sample(*decoder(table, 5000), LENGTH, jax.random.key(0))[0])
    samples = np.asarray(draw(table))
    assert np.isin(samples, [*WORDS, END, PAD]).all()
    for caption in FINISHED:
        share = (samples[0] == padded(caption)).all(axis=1).mean()
        assert share == pytest.approx(np.exp(log_probability(table[0], caption, True)), abs=0.02)


def test_with_a_key_for_each_image_a_sample_does_not_depend_on_its_slot():
    table, key = make_table(6), jax.vmap(jax.random.key)(np.zeros(IMAGES, int))
    draw = jax.jit(lambda table: sample(*decoder(table, 8), LENGTH, key)[0])
    np.testing.assert_array_equal(draw(table)[::-1], draw(table[::-1]))
    assert len(np.unique(draw(table)[0], axis=0)) > 1


def test_an_ensemble_searches_the_mean_of_its_members_probabilities():
    tables = make_table(7), make_table(8)
    mean = np.log(np.mean(jax.nn.softmax(np.array(tables)), axis=0))

    @jax.jit
    def together(tables):
        return beam_search(*ensemble([decoder(table, 3) for table in tables]), LENGTH)

    alone = jax.jit(lambda table: beam_search(*decoder(table, 3), LENGTH))
    assert_trees_close(together(tables), alone(mean))
    assert together(tables)[0].tolist() != alone(tables[0])[0].tolist()
