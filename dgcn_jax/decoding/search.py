"""Greedy search, sampling and beam search, each one `while_loop` over a step function.

All return tokens that end with END, if the caption ended within the length, and then PAD. None
waits for an image that is not `used`, whose result means nothing.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dgcn_jax.types import END, PAD, START, UNKNOWN, SearchState, Step

IMPOSSIBLE = -1e9


class Hypotheses(NamedTuple):
    tokens: Int[Array, "images captions length"]
    scores: Float[Array, "images captions"]
    log_probabilities: Float[Array, "images captions length"]
    """The model's own, of each token."""


def allowed(
    logits: Float[Array, "... words"], position: Int[Array, "..."]
) -> Float[Array, "... words"]:
    """Rules out the tokens that are no words, and an end before the first word."""
    token = jnp.arange(logits.shape[-1])
    is_allowed = (token > UNKNOWN) | ((token == END) & (position[..., None] > 0))
    return jnp.where(is_allowed, logits, IMPOSSIBLE)


def _previous(tokens: Int[Array, "... length"], position: Int[Array, ""]) -> Int[Array, "..."]:
    return jnp.where(position == 0, START, tokens[..., position - 1])


def _by_weight(key: PRNGKeyArray, weights: Float[Array, "... options"]) -> Int[Array, "..."]:
    """Samples by the inverse distribution function: one random number a row, not one an option."""
    total = weights.cumsum(axis=-1)
    point = jax.random.uniform(key, (*weights.shape[:-1], 1)) * total[..., -1:]
    # Sums are rounded, so the last option that has any weight takes what is left.
    option = jnp.arange(weights.shape[-1])
    last = jnp.where(weights > 0, option, 0).max(axis=-1, keepdims=True)
    return (((total > point) & (weights > 0)) | (option == last)).argmax(axis=-1)


def _blocks(values: Float[Array, "... n"]) -> Float[Array, "... blocks size"]:
    """A square, since a running sum over all of a vocabulary is slow."""
    *rows, count = values.shape
    size = math.isqrt(count)
    edges = [(0, 0)] * len(rows) + [(0, -count % size)]
    return jnp.pad(values, edges).reshape(*rows, -1, size)


def _draw(key: PRNGKeyArray, logits: Float[Array, "... words"]) -> Int[Array, "..."]:
    """A block of words, and then one of its words."""
    blocks, (first, second) = _blocks(jax.nn.softmax(logits)), jax.random.split(key)
    block = _by_weight(first, blocks.sum(axis=-1))
    within = jnp.take_along_axis(blocks, block[..., None, None], axis=-2)[..., 0, :]
    return block * blocks.shape[-1] + _by_weight(second, within)


def _nucleus(logits: Float[Array, "... words"], top_p: float | Array) -> Float[Array, "... words"]:
    """Keeps the fewest likeliest tokens whose probabilities reach `top_p`."""
    ordered = jnp.sort(logits, descending=True)
    chances = jax.nn.softmax(ordered)
    least = jnp.where(chances.cumsum(axis=-1) - chances < top_p, ordered, jnp.inf).min(axis=-1)
    return jnp.where(logits >= least[..., None], logits, -jnp.inf)


def sample(
    step: Step,
    state: SearchState,
    length: int,
    key: PRNGKeyArray | None = None,
    temperature: float | Array = 1.0,
    top_p: float | Array | None = None,
    used: Bool[Array, " images"] | bool = True,
) -> Hypotheses:
    """Takes the likeliest token at each step or, given a key, samples one.

    With a key for each image, no sample depends on its batch. A score is the caption's
    log-probability, which like beam search's leaves out a last token but END.
    """
    shape = jax.tree.leaves(state.own)[0].shape[:2]

    def draw(key: PRNGKeyArray, logits: Array, position: Array) -> Array:
        logits = logits / temperature
        logits = logits if top_p is None else _nucleus(logits, top_p)
        return _draw(jax.random.fold_in(key, position), logits)

    def extend(carry: tuple) -> tuple:
        position, tokens, each, ended, state = carry
        raw, state = step(state, _previous(tokens, position), position)
        logits = allowed(raw, position)
        if key is None:
            token = logits.argmax(axis=-1)
        else:
            token = (jax.vmap(draw, (0, 0, None)) if key.ndim else draw)(key, logits, position)
        own = jnp.take_along_axis(raw, token[..., None], -1)[..., 0] - jax.nn.logsumexp(raw, -1)
        own = jnp.where(ended | ((position == length - 1) & (token != END)), 0, own)
        tokens = tokens.at[..., position].set(jnp.where(ended, PAD, token))
        return position + 1, tokens, each.at[..., position].set(own), ended | (token == END), state

    tokens, ended = jnp.full((*shape, length), PAD), jnp.zeros(shape, bool)
    first = jnp.int32(0), tokens, jnp.zeros(tokens.shape), ended, state

    def goes_on(carry: tuple) -> Array:
        return (carry[0] < length) & (used & ~carry[3].all(axis=1)).any()

    tokens, each = jax.lax.while_loop(goes_on, extend, first)[1:3]
    return Hypotheses(tokens, each.sum(axis=-1), each)


class _Beams(NamedTuple):
    position: Int[Array, ""]
    live: Hypotheses
    """Scored by their log-probability, the best first."""
    state: SearchState
    best: Hypotheses


def _take(tree: Any, index: Int[Array, "images ..."]) -> Any:
    return jax.tree.map(lambda x: jax.vmap(lambda row, i: row[i])(x, index), tree)


def _joined(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), first, second)


def _best(found: Hypotheses, count: int) -> Hypotheses:
    return _take(found, jax.lax.top_k(found.scores, count)[1])


def beam_search(
    step: Step,
    state: SearchState,
    length: int,
    length_penalty: float = 0.0,
    kept: int = 1,
    used: Bool[Array, " images"] | bool = True,
    horizon: int | None = None,
) -> Hypotheses:
    """The finished captions with the best score: log-probability / tokens ** length_penalty.

    A caption finishes when its END is among the step's best `beams` candidates. The likeliest
    beams that used up the length fill the places that are left, and any still left score -inf.
    An image is done once no beam could win, even with no more cost for all further tokens, or for
    `horizon` of them.
    """
    images, beams = jax.tree.leaves(state.own)[0].shape[:2]

    def can_improve(now: _Beams) -> Array:
        longest = jnp.minimum(now.position + (horizon or length), length)
        bound = now.live.scores[:, 0] / longest**length_penalty
        return used & (bound > now.best.scores[:, -1])

    def extend(now: _Beams) -> _Beams:
        logits, state = step(now.state, _previous(now.live.tokens, now.position), now.position)
        own = allowed(jax.nn.log_softmax(logits), now.position)
        # An image that is done takes no more candidates, so that its batch has no say.
        totals = jnp.where(can_improve(now)[:, None], now.live.scores, -jnp.inf)[..., None] + own
        # At most `beams` candidates end here, so twice as many leave enough that go on.
        total, flat = jax.lax.top_k(totals.reshape(images, -1), 2 * beams)
        parent, token = jnp.divmod(flat, logits.shape[-1])
        tokens, _, each = _take(now.live, parent)
        tokens = tokens.at[..., now.position].set(token)
        each = each.at[..., now.position].set(_take(own.reshape(images, -1), flat))

        ends = (token == END) & (jnp.arange(2 * beams) < beams) & (total > IMPOSSIBLE / 2)
        score = jnp.where(ends, total / (now.position + 1.0) ** length_penalty, -jnp.inf)
        best = _best(_joined(now.best, Hypotheses(tokens, score, each)), kept)

        going_on = Hypotheses(tokens, jnp.where(token == END, -jnp.inf, total), each)
        order = jax.lax.top_k(going_on.scores, beams)[1]
        # The last position is for END alone, so a beam that does not end there stays as it was.
        ended = (ends[:, None] & (parent[:, None] == jnp.arange(beams)[:, None])).any(axis=-1)
        stayed = now.live._replace(scores=jnp.where(ended, -jnp.inf, now.live.scores))
        at_last = functools.partial(jnp.where, now.position == length - 1)
        live = jax.tree.map(at_last, stayed, _take(going_on, order))
        state = state._replace(own=_take(state.own, _take(parent, order)))
        return _Beams(now.position + 1, live, state, best)

    def empty(scores: Float[Array, "images captions"]) -> Hypotheses:
        shape = *scores.shape, length
        return Hypotheses(jnp.full(shape, PAD), scores, jnp.zeros(shape))

    one_live = empty(jnp.full((images, beams), IMPOSSIBLE).at[:, 0].set(0.0))
    first = _Beams(jnp.int32(0), one_live, state, empty(jnp.full((images, kept), -jnp.inf)))
    last = jax.lax.while_loop(
        lambda now: (now.position < length) & can_improve(now).any(), extend, first
    )
    cut = _best(last.live, kept)
    scores = cut.scores / (length - 1) ** length_penalty
    cut = cut._replace(scores=jnp.where(cut.scores > IMPOSSIBLE / 2, scores, -jnp.inf))
    found = _joined(last.best, cut)
    return _take(found, jnp.argsort(jnp.isinf(found.scores), axis=1, stable=True)[:, :kept])
