"""Ours: the words of the nearest training images' captions, mixed into any decoder's next word.

It has no weights. A decoder fits its training photos so well that, left to learn how far to trust
the neighbours, it trusts them less than new photos deserve.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dgcn_jax.types import PAD, START, Retrieved, SearchState, Step

LIFT = 0.3
"""The power of a word's `Retrieved.lift` that multiplies its probability, until it is used."""
AFTER_ONE, AFTER_TWO = 0.06, 0.6
"""What a caption of weight 1 adds to the probability of the word with which it goes on from the
last word written, and adds again if the word before that is the same too."""


def with_neighbour_words(
    step: Step, state: SearchState, retrieved: Retrieved
) -> tuple[Step, SearchState]:
    captions, weights, lift = map(jnp.asarray, retrieved)
    images, beams = jax.tree.leaves(state.own)[0].shape[:2]
    length, vocabulary = captions.shape[2], jnp.arange(lift.shape[1])
    led = jnp.pad(captions, [(0, 0), (0, 0), (2, 0)], constant_values=START)
    two_back, one_back, words = (led[..., n : n + length].reshape(images, 1, -1) for n in range(3))
    weights = jnp.where(captions == PAD, 0, weights[..., None]).reshape(images, 1, -1)

    def mixed(state: SearchState, tokens: Array, position: Array) -> tuple[Array, SearchState]:
        own, before, used = state.own
        logits, state = step(state._replace(own=own), tokens, position)
        used |= vocabulary == tokens[..., None]
        chances = jax.nn.softmax(logits + LIFT * jnp.where(used, 0, lift[:, None]))
        votes = weights * (one_back == tokens[..., None])
        votes *= AFTER_ONE + AFTER_TWO * (two_back == before[..., None])
        chances = jax.vmap(lambda p, word, vote: p.at[:, word[0]].add(vote))(chances, words, votes)
        logits = jnp.log(jnp.maximum(chances, jnp.finfo(jnp.float32).tiny))
        return logits, state._replace(own=(state.own, tokens, used))

    first = jnp.full((images, beams), START), jnp.zeros((images, beams, len(vocabulary)), bool)
    return mixed, state._replace(own=(state.own, *first))
