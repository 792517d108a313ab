"""Greedy search, sampling and beam search, each one `while_loop` over a step function.

All return tokens that end with END, if the caption ended within the length, and then PAD. None
waits for an image that is not `used`, whose result means nothing.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dgcn_jax.types import END, PAD, START, UNKNOWN, SearchState, Step

IMPOSSIBLE = -1e9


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
) -> tuple[Int[Array, "images beams length"], Float[Array, "images beams"]]:
    """Takes the likeliest token at each step or, given a key, samples one.

    With a key for each image, no sample depends on its batch. Also gives the model's own
    log-probability of each caption, which like beam search's leaves out a last token but END.
    """
    shape = jax.tree.leaves(state.own)[0].shape[:2]

    def draw(key: PRNGKeyArray, logits: Array, position: Array) -> Array:
        logits = logits / temperature
        logits = logits if top_p is None else _nucleus(logits, top_p)
        return _draw(jax.random.fold_in(key, position), logits)

    def extend(carry: tuple) -> tuple:
        position, tokens, total, ended, state = carry
        raw, state = step(state, _previous(tokens, position), position)
        logits = allowed(raw, position)
        if key is None:
            token = logits.argmax(axis=-1)
        else:
            token = (jax.vmap(draw, (0, 0, None)) if key.ndim else draw)(key, logits, position)
        own = jnp.take_along_axis(raw, token[..., None], -1)[..., 0] - jax.nn.logsumexp(raw, -1)
        total += jnp.where(ended | ((position == length - 1) & (token != END)), 0, own)
        tokens = tokens.at[..., position].set(jnp.where(ended, PAD, token))
        return position + 1, tokens, total, ended | (token == END), state

    tokens, ended = jnp.full((*shape, length), PAD), jnp.zeros(shape, bool)
    first = jnp.int32(0), tokens, jnp.zeros(shape), ended, state

    def goes_on(carry: tuple) -> Array:
        return (carry[0] < length) & (used & ~carry[3].all(axis=1)).any()

    return jax.lax.while_loop(goes_on, extend, first)[1:3]


class _Beams(NamedTuple):
    position: Int[Array, ""]
    tokens: Int[Array, "images beams length"]
    log_probability: Float[Array, "images beams"]
    state: SearchState
    best_tokens: Int[Array, "images kept length"]
    best_score: Float[Array, "images kept"]


def _take(tree: Any, index: Int[Array, "images ..."]) -> Any:
    return jax.tree.map(lambda x: jax.vmap(lambda row, i: row[i])(x, index), tree)


def beam_search(
    step: Step,
    state: SearchState,
    length: int,
    length_penalty: float = 0.0,
    kept: int = 1,
    used: Bool[Array, " images"] | bool = True,
    horizon: int | None = None,
) -> tuple[Int[Array, "images kept length"], Float[Array, "images kept"]]:
    """The finished captions with the best log-probability / tokens ** length_penalty, and that.

    A caption finishes when its END is among the step's best `beams` candidates. The likeliest
    beams that used up the length fill the places that are left, and any still left score -inf.
    An image is done once no beam could win, even with no more cost for all further tokens, or for
    `horizon` of them.
    """
    images, beams = jax.tree.leaves(state.own)[0].shape[:2]

    def can_improve(now: _Beams) -> Array:
        longest = jnp.minimum(now.position + (horizon or length), length)
        bound = now.log_probability[:, 0] / longest**length_penalty
        return used & (bound > now.best_score[:, -1])

    def extend(now: _Beams) -> _Beams:
        logits, state = step(now.state, _previous(now.tokens, now.position), now.position)
        # An image that is done takes no more candidates, so that its batch has no say.
        totals = jnp.where(can_improve(now)[:, None], now.log_probability, -jnp.inf)[..., None]
        totals += allowed(jax.nn.log_softmax(logits), now.position)
        # At most `beams` candidates end here, so twice as many leave enough that go on.
        total, flat = jax.lax.top_k(totals.reshape(images, -1), 2 * beams)
        parent, token = jnp.divmod(flat, logits.shape[-1])
        tokens = _take(now.tokens, parent).at[..., now.position].set(token)

        ends = (token == END) & (jnp.arange(2 * beams) < beams) & (total > IMPOSSIBLE / 2)
        score = jnp.where(ends, total / (now.position + 1.0) ** length_penalty, -jnp.inf)
        best_score, best = jax.lax.top_k(jnp.concatenate([now.best_score, score], axis=1), kept)

        log_probability, live = jax.lax.top_k(jnp.where(token == END, -jnp.inf, total), beams)
        # The last position is for END alone, so a beam that does not end there stays as it was.
        is_last = now.position == length - 1
        ended = (ends[:, None] & (parent[:, None] == jnp.arange(beams)[:, None])).any(axis=-1)
        return _Beams(
            now.position + 1,
            jnp.where(is_last, now.tokens, _take(tokens, live)),
            jnp.where(is_last, jnp.where(ended, -jnp.inf, now.log_probability), log_probability),
            state._replace(own=_take(state.own, _take(parent, live))),
            _take(jnp.concatenate([now.best_tokens, tokens], axis=1), best),
            best_score,
        )

    first = _Beams(
        jnp.int32(0),
        jnp.full((images, beams, length), PAD),
        jnp.full((images, beams), IMPOSSIBLE).at[:, 0].set(0.0),
        state,
        jnp.full((images, kept, length), PAD),
        jnp.full((images, kept), -jnp.inf),
    )
    last = jax.lax.while_loop(
        lambda now: (now.position < length) & can_improve(now).any(), extend, first
    )
    live, order = jax.lax.top_k(last.log_probability, kept)
    live = jnp.where(live > IMPOSSIBLE / 2, live / (length - 1) ** length_penalty, -jnp.inf)
    scores = jnp.concatenate([last.best_score, live], axis=1)
    tokens = jnp.concatenate([last.best_tokens, _take(last.tokens, order)], axis=1)
    return _take((tokens, scores), jnp.argsort(jnp.isinf(scores), axis=1, stable=True)[:, :kept])
