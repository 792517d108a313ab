"""Rules on length, a prefix, bans, repeats, names and plain sentences, around any step function."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.prose import (
    MARKDOWN,
    PREAMBLE,
    THE_IMAGE,
    Pairs,
    Progress,
    Sentences,
    full_stops,
    spelled,
)
from dgcn_jax.decoding.search import IMPOSSIBLE
from dgcn_jax.errors import DgcnError
from dgcn_jax.text.banned import DEAD, Automaton, automaton, matcher
from dgcn_jax.text.facts import Grounding, capitals
from dgcn_jax.text.lengths import MOST_TOKENS, Limit
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import END, PAD, UNKNOWN, SearchState, Step, Tensor

_SLACK = 8
"""A prefix is given room in steps of so many subwords, since each length is compiled anew."""
_NAME_ROOM = 64
"""Tokens, for facts that are longer than any in training."""
_ANSWER_WORDS = 256
_LONG = Limit(words=100, tokens=144)


class Rules(NamedTuple):
    """A rule that is off is None, and costs nothing."""

    starts_word: Bool[Tensor, " ids"]
    joins_word: Bool[Tensor, " ids"]
    """Tokens that would lengthen the word before them."""
    past_limit: Bool[Tensor, " ids"]
    """Tokens that may not follow the start of the last word."""
    prefix: Int[Tensor, " length"] | None
    """And then PAD, so that one compiled search serves prefixes of any length."""
    min_words: int | None
    max_words: int | None
    no_repeat: int | None
    banned: Automaton | None
    sentences: Sentences | None
    pairs: Pairs | None
    cut_at: int | None
    """The answer to a prompt is cut off at this word, since no search could plan so far ahead."""
    names: Pairs | None
    """Where a token would begin a name, which it may only if the image's facts have it."""

    @classmethod
    def of(
        cls,
        options: SearchOptions,
        tokenizer: Tokenizer,
        limit: Limit,
        grounding: Grounding | None = None,
    ) -> tuple[Self | None, int]:
        """Also gives the most tokens of a caption, with END."""
        if options.request:
            limit = _LONG if options.style == "long" else _answer_limit(options.max_words)
        most, prefix = options.max_words or limit.words, tokenizer.encode(options.prefix)[:-1]
        tokens = min(max(-(-most * limit.tokens // limit.words), limit.tokens), MOST_TOKENS)
        if UNKNOWN in prefix:
            word = next(w for w in options.prefix.split() if UNKNOWN in tokenizer.encode(w))
            raise DgcnError(f"The model does not know {word!r}. Leave it out of `prefix`.")
        for name, words in (
            ("min_words", options.min_words),
            ("prefix", tokenizer.starts_word[prefix].sum()),
        ):
            if words > most:
                raise DgcnError(
                    f"`{name}` asks for {words} words, and a caption may have {most}. "
                    "Raise `max_words`."
                )
        if len(prefix) > MOST_TOKENS:
            raise DgcnError(f"`prefix` takes more than {MOST_TOKENS:,} tokens. Shorten it.")
        banned = automaton(tokenizer, options.banned) if options.banned else None
        if banned is not None:
            if matcher(options.banned)(tokenizer.text(prefix)):
                raise DgcnError("`prefix` holds a banned word. Leave it out of either.")
            first = banned.following[0, banned.column[UNKNOWN + 1 :]]
            if ((first == DEAD) | banned.pending[first]).all():
                raise DgcnError("Every word that the model knows is banned. Ban fewer.")
        joins = spelled(tokenizer, r"[\p{L}\p{M}\p{N}].*") & ~tokenizer.starts_word
        past_limit = tokenizer.starts_word
        if tokenizer.is_pretrained:  # It would go on, with dashes in place of spaces.
            past_limit = past_limit | ~(joins | full_stops(tokenizer))
            past_limit[END] = False
        # A rare word of the prefix may take many subwords, which are not the caption's to pay for.
        extra = len(prefix) - int(tokenizer.starts_word[prefix].sum())
        if len(prefix):
            tokens += extra if tokenizer.kind == "words" else (extra // _SLACK + 1) * _SLACK
        if grounding and grounding.kinds:
            tokens += _NAME_ROOM
        counts = options.sentences
        pairs = MARKDOWN * bool(counts or options.request) + THE_IMAGE * bool(counts)
        pairs += PREAMBLE * bool(counts and (options.style == "long" or not options.any_first_word))
        rules = cls(
            tokenizer.starts_word,
            joins,
            past_limit,
            np.pad(prefix, (0, tokens + 1 - len(prefix))) if len(prefix) else None,
            options.min_words or None,
            options.max_words or None,
            options.no_repeat or None,
            banned,
            Sentences.of(tokenizer, *counts) if counts else None,
            Pairs.of(tokenizer, pairs) if pairs else None,
            options.max_words if options.max_words and options.request else None,
            _names(tokenizer, grounding) if grounding and not options.request else None,
        )
        return rules if any(rule is not None for rule in rules[3:]) else None, tokens + 1


def _names(tokenizer: Tokenizer, grounding: Grounding) -> Pairs | None:
    """In prose, only as a sentence's subject. Any other name is better taken out afterwards."""
    if grounding.tokens is None:
        return None
    before = spelled(tokenizer, "|.*[.!?]| An?| The" if grounding.checked else ".*")
    names = capitals(tokenizer) & ~np.isin(np.arange(len(tokenizer)), grounding.tokens)
    return Pairs(before[None], names[None])


def _answer_limit(max_words: int) -> Limit:
    """For a user's own prompt."""
    words = max_words or _ANSWER_WORDS
    return Limit(words, words * 3 // 2 + 2)


class _Written(NamedTuple):
    tokens: Int[Array, "images beams length"]
    """From START on."""
    alike: Int[Array, "images beams length"]
    """How many words up to each earlier place are the same as the last ones written."""
    words: Int[Array, "images beams"]
    ban_state: Int[Array, "images beams"]
    progress: Progress


def _repeats(now: _Written, position: Array, starts_word: Array, size: int) -> Array:
    """The tokens that begin the last of `size` repeated words, or a word's third use in a row."""
    place, following = jnp.arange(now.tokens.shape[-1]), jnp.roll(now.tokens, -1, axis=-1)
    twice = (place == position - 1) & (now.alike > 0)
    repeats = (place < position) & starts_word[following] & ((now.alike >= size - 1) | twice)
    return _among(jnp.where(repeats, following, PAD), len(starts_word))


def _among(
    tokens: Int[Array, "images beams n"], vocab_size: int
) -> Bool[Array, "images beams ids"]:
    none = jnp.zeros(vocab_size, bool)
    return jax.vmap(jax.vmap(lambda own: none.at[own].set(True)))(tokens)


def with_rules(
    step: Step,
    state: SearchState,
    rules: Rules,
    length: int,
    facts: Int[Tensor, "images tokens"] | None = None,
) -> tuple[Step, SearchState]:
    """What a rule forbids gives its probability to PAD, which no search takes.

    So the other tokens keep the model's own, and an end that is forced is not free.
    """
    starts_word, ids = jnp.asarray(rules.starts_word), jnp.arange(len(rules.starts_word))
    shape, place = jax.tree.leaves(state.own)[0].shape[:2], jnp.arange(length)

    bans, sentences = jax.tree.map(jnp.asarray, rules.banned), rules.sentences
    given = 0 if rules.prefix is None else jnp.sum(rules.prefix != PAD)
    known = jnp.full((shape[0], 1, 1), PAD) if facts is None else jnp.asarray(facts)[:, None]

    def advance(before: _Written, tokens: Array, position: Array) -> _Written:
        same, starts = (
            (before.tokens == tokens[..., None]) & (place < position),
            starts_word[tokens],
        )
        last = before.tokens[..., position - 1]
        return _Written(
            before.tokens.at[..., position].set(tokens),
            jnp.where(same, jnp.roll(before.alike, 1, axis=-1) + starts[..., None], 0),
            before.words + starts,
            bans.after(before.ban_state, tokens).astype(int).clip(0) if bans else before.ban_state,
            sentences.after(before.progress, last, tokens) if sentences else before.progress,
        )

    def one_too_many(now: _Written) -> Array:
        """The tokens that would begin a sentence past the last."""
        assert sentences
        is_full = now.progress.is_between & (now.progress.begun >= sentences.most)
        return is_full[..., None] & sentences.openers

    def forbidden(now: _Written, position: Array) -> Array:
        found, words = jnp.broadcast_to(ids == PAD, (*shape, len(ids))), now.words[..., None]
        if rules.no_repeat is not None:
            found |= _repeats(now, position, starts_word, rules.no_repeat)
        if bans:
            found |= bans.after(now.ban_state[..., None], ids) == DEAD
            found |= bans.pending[now.ban_state][..., None] & ~rules.joins_word
        if rules.max_words is not None:
            found |= rules.past_limit & (words >= rules.max_words)
        if rules.min_words is not None:
            lacking = rules.min_words - words
            no_time_to_lose = lacking >= length - 1 - position
            found |= (lacking > 0) & ((ids == END) | (no_time_to_lose & ~starts_word))
        if sentences:
            begun = now.progress.begun[..., None]
            found |= one_too_many(now) | ((begun < sentences.least) & (ids == END))
            if rules.min_words is not None:
                found |= (
                    (begun >= sentences.most)
                    & (words < rules.min_words)
                    & jnp.array(sentences.stops)
                )
        if rules.pairs:
            found |= rules.pairs.forbidden(now.tokens[..., position])
        if rules.names:
            found |= rules.names.forbidden(now.tokens[..., position]) & ~_among(known, len(ids))
        if rules.prefix is not None:
            found |= (position == given) & rules.joins_word
            found = jnp.where(position < given, ids != jnp.asarray(rules.prefix)[position], found)
        return found

    def kept_shares(logits: Array, state: SearchState, now: _Written, position: Array) -> Array:
        """Of each token's probability, the log of the share that leads to no banned word.

        A banned word's last token is kept as far as the model would go on to a longer word, which
        takes one step ahead to learn. So only the likeliest of such tokens is kept at all.
        """
        after = bans.after(now.ban_state[..., None], ids)
        is_pending = bans.pending[after] & (after != DEAD)
        token = jnp.where(is_pending, logits, -jnp.inf).argmax(axis=-1)
        ahead, later = step(state, token, position + 1)[0], advance(now, token, position + 1)
        goes_on = ~forbidden(later, position + 1) & rules.joins_word & (position + 2 < length)
        share = jax.nn.logsumexp(jax.nn.log_softmax(ahead), axis=-1, keepdims=True, where=goes_on)
        return jnp.where(is_pending, jnp.where(ids == token[..., None], share, -jnp.inf), 0)

    def ruled(state: SearchState, tokens: Array, position: Array) -> tuple[Array, SearchState]:
        own, written = state.own
        logits, state = step(state._replace(own=own), tokens, position)
        written = advance(written, tokens, position)
        chances = jax.nn.log_softmax(logits)
        kept = jnp.where(forbidden(written, position), -jnp.inf, chances)
        if bans:
            kept += jnp.where(position < given, 0, kept_shares(kept, state, written, position))
        if sentences:  # A model that would say more is no less sure of what it has said.
            done = jax.nn.logsumexp(chances, axis=-1, where=one_too_many(written) | (ids == END))
            kept = kept.at[..., END].set(jnp.where(jnp.isneginf(kept[..., END]), -jnp.inf, done))
        if rules.cut_at is not None:
            ending = rules.past_limit | (ids == END)
            cut = jax.nn.logsumexp(chances, axis=-1, keepdims=True, where=ending)
            kept = jnp.where((written.words[..., None] >= rules.cut_at) & (ids == END), cut, kept)
        # A caption that cannot go on may end, whatever it lacks.
        is_stuck = jnp.isneginf(kept[..., UNKNOWN + 1 :]).all(axis=-1, keepdims=True)
        kept = jnp.where(is_stuck & (ids == END), chances, kept)
        if bans:  # The step before has paid for going on from a banned word.
            has_paid = bans.pending[written.ban_state][..., None]
            kept = jnp.where(has_paid, jax.nn.log_softmax(kept), kept)
        lost = jnp.log(jnp.maximum(1 - jnp.exp(kept).sum(axis=-1, keepdims=True), 0))
        logits = jnp.maximum(jnp.where(ids == PAD, lost, kept), IMPOSSIBLE)
        return logits, state._replace(own=(state.own, written))

    rows, counts = jnp.zeros((*shape, length), int), jnp.zeros(shape, int)
    nothing = _Written(rows, rows, counts, counts, Progress.at_start(shape))
    return ruled, state._replace(own=(state.own, nothing))
