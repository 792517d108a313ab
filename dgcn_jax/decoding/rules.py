"""Least and most words, a prefix, banned words and repeats, around any step function."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.search import IMPOSSIBLE
from dgcn_jax.errors import DgcnError
from dgcn_jax.text.banned import DEAD, automaton
from dgcn_jax.text.lengths import MOST_TOKENS, Limit
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import END, PAD, UNKNOWN, SearchState, Step, Tensor


class Rules(NamedTuple):
    """A rule that is off is None, and costs nothing."""

    starts_word: Bool[Tensor, " ids"]
    joins_word: Bool[Tensor, " ids"]
    """Tokens that would lengthen the word before them."""
    prefix: Int[Tensor, " tokens"] | None
    min_words: int | None
    max_words: int | None
    no_repeat: int | None
    banned: Int[Tensor, "states ids"] | None

    @classmethod
    def of(
        cls, options: SearchOptions, tokenizer: Tokenizer, limit: Limit
    ) -> tuple[Self | None, int]:
        """Also gives the most tokens of a caption, with END."""
        most, prefix = options.max_words or limit.words, tokenizer.encode(options.prefix)[:-1]
        tokens = min(max(-(-most * limit.tokens // limit.words), limit.tokens), MOST_TOKENS)
        if UNKNOWN in prefix:
            word = next(w for w in options.prefix.split() if UNKNOWN in tokenizer.encode(w))
            raise DgcnError(f"The model does not know {word!r}. Leave it out of --prefix.")
        for flag, words in (
            ("--min-words", options.min_words),
            ("--prefix", tokenizer.starts_word[prefix].sum()),
        ):
            if words > most:
                raise DgcnError(
                    f"{flag} asks for {words} words, and a caption may have {most}. "
                    "Raise --max-words."
                )
        if len(prefix) > MOST_TOKENS:
            raise DgcnError(f"--prefix takes more than {MOST_TOKENS:,} tokens. Shorten it.")
        banned = automaton(tokenizer, options.banned) if options.banned else None
        if banned is not None:
            state = 0
            for token in prefix:
                if (state := banned[state, token]) == DEAD:
                    raise DgcnError("--prefix holds a banned word. Leave it out of either.")
            if (banned[0, UNKNOWN + 1 :] == DEAD).all():
                raise DgcnError("Every word that the model knows is banned. Ban fewer.")
        letters = [one[:1].isalnum() for one in tokenizer.spellings()]
        rules = cls(
            tokenizer.starts_word,
            np.array(letters) & ~tokenizer.starts_word,
            prefix if len(prefix) else None,
            options.min_words or None,
            options.max_words or None,
            options.no_repeat or None,
            banned,
        )
        # A rare word of the prefix may take many subwords, which are not the caption's to pay for.
        extra = len(prefix) - int(tokenizer.starts_word[prefix].sum())
        return rules if any(rule is not None for rule in rules[2:]) else None, tokens + extra + 1


class _Written(NamedTuple):
    tokens: Int[Array, "images beams length"]
    """From START on."""
    alike: Int[Array, "images beams length"]
    """How many words up to each earlier place are the same as the last ones written."""
    words: Int[Array, "images beams"]
    ban_state: Int[Array, "images beams"]


def _repeats(now: _Written, position: Array, starts_word: Array, size: int) -> Array:
    """The tokens that begin the last of `size` repeated words, or a word's third use in a row."""
    place, following = jnp.arange(now.tokens.shape[-1]), jnp.roll(now.tokens, -1, axis=-1)
    twice = (place == position - 1) & (now.alike > 0)
    repeats = (place < position) & starts_word[following] & ((now.alike >= size - 1) | twice)
    none = jnp.zeros(len(starts_word), bool)
    return jax.vmap(jax.vmap(lambda ids: none.at[ids].set(True)))(
        jnp.where(repeats, following, PAD)
    )


def with_rules(
    step: Step, state: SearchState, rules: Rules, length: int
) -> tuple[Step, SearchState]:
    """What a rule forbids gives its probability to PAD, which no search takes.

    So the other tokens keep the model's own, and an end that is forced is not free.
    """
    starts_word, ids = jnp.asarray(rules.starts_word), jnp.arange(len(rules.starts_word))
    shape, place = jax.tree.leaves(state.own)[0].shape[:2], jnp.arange(length)

    def advance(before: _Written, tokens: Array, position: Array) -> _Written:
        same, starts = (
            (before.tokens == tokens[..., None]) & (place < position),
            starts_word[tokens],
        )
        return _Written(
            before.tokens.at[..., position].set(tokens),
            jnp.where(same, jnp.roll(before.alike, 1, axis=-1) + starts[..., None], 0),
            before.words + starts,
            before.ban_state
            if rules.banned is None
            else jnp.asarray(rules.banned)[before.ban_state, tokens].astype(int).clip(0),
        )

    def forbidden(now: _Written, position: Array) -> Array:
        found, words = jnp.broadcast_to(ids == PAD, (*shape, len(ids))), now.words[..., None]
        if rules.no_repeat is not None:
            found |= _repeats(now, position, starts_word, rules.no_repeat)
        if rules.banned is not None:
            found |= jnp.asarray(rules.banned)[now.ban_state] == DEAD
        if rules.max_words is not None:
            found |= starts_word & (words >= rules.max_words)
        if rules.min_words is not None:
            lacking = rules.min_words - words
            no_time_to_lose = lacking >= length - 1 - position
            found |= (lacking > 0) & ((ids == END) | (no_time_to_lose & ~starts_word))
        if rules.prefix is not None:
            prefix = jnp.asarray(rules.prefix)
            found |= (position == len(prefix)) & rules.joins_word
            wanted = prefix[jnp.minimum(position, len(prefix) - 1)]
            found = jnp.where(position < len(prefix), ids != wanted, found)
        # A caption that cannot go on may end, whatever it lacks.
        return found & ~((ids == END) & found[..., UNKNOWN + 1 :].all(axis=-1, keepdims=True))

    def ruled(state: SearchState, tokens: Array, position: Array) -> tuple[Array, SearchState]:
        own, written = state.own
        logits, state = step(state._replace(own=own), tokens, position)
        written = advance(written, tokens, position)
        banned = forbidden(written, position)
        lost = jax.nn.logsumexp(logits, axis=-1, keepdims=True, where=banned)
        logits = jnp.where(ids == PAD, lost, jnp.where(banned, IMPOSSIBLE, logits))
        return logits, state._replace(own=(state.own, written))

    rows, counts = jnp.zeros((*shape, length), int), jnp.zeros(shape, int)
    return ruled, state._replace(own=(state.own, _Written(rows, rows, counts, counts)))
