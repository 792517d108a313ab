"""A scripted model that would rather say "The dog dog dog" for ever, under each rule."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dgcn_jax.config.schema import DecodeConfig
from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.rules import Rules, with_rules
from dgcn_jax.decoding.search import beam_search, sample
from dgcn_jax.errors import DgcnError
from dgcn_jax.text.banned import DEAD, automaton
from dgcn_jax.text.lengths import Limit
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.text.vocabulary import Vocabulary
from dgcn_jax.types import END, START, SearchState

SUBWORDS = Subwords.learn(["The Dog dog dogs do hot, cat. 狗"], 1)
WORDS = Vocabulary(["the", "dog", "dogs", "do", "n't", "hot", "cat", "狗"])
LIMIT = Limit(10, 12)


def logits_of(tokenizer):
    logits = np.full(len(tokenizer), -9.0, np.float32)
    logits[tokenizer.encode("The Dog dogs do hot, cat. og")] = 0
    logits[tokenizer.encode("dog")[0]], logits[END] = 2, -0.5
    return logits


@functools.partial(jax.jit, static_argnums=2)
def searches(logits, rules, length):
    def start(beams):
        step = lambda state, tokens, _: (jnp.broadcast_to(logits, (1, beams, len(logits))), state)  # noqa: E731
        return with_rules(step, SearchState(jnp.zeros((1, beams))), rules, length)

    found = (
        beam_search(*start(4), length, 0.0, 4),
        sample(*start(60), length, jax.random.key(0)),
        sample(*start(1), length),
    )
    return [jnp.concatenate(part, axis=1)[0] for part in zip(*found, strict=True)]


def run(tokenizer, **options):
    rules, length = Rules.of(SearchOptions.of(DecodeConfig(), **options), tokenizer, LIMIT)
    rows, scores, _ = map(np.asarray, searches(logits_of(tokenizer), rules, length))
    return [row[row > 0] if END in row else row[:-1] for row in rows], scores


@pytest.mark.parametrize("tokenizer", [SUBWORDS, WORDS], ids=lambda one: one.kind)
def test_every_search_keeps_all_rules_at_once_and_the_models_own_scores(tokenizer):
    banned = ["DOG", "hot cat"]
    rows, scores = run(
        tokenizer, min_words=4, max_words=6, prefix="The cat", banned=banned, no_repeat=2
    )
    own = np.asarray(jax.nn.log_softmax(logits_of(tokenizer)))
    np.testing.assert_allclose(scores, [own[row].sum() for row in rows], rtol=1e-4)
    assert {int(tokenizer.starts_word[row].sum()) for row in rows} == {4, 5, 6}
    for words in (tokenize(tokenizer.text(row).replace(".", " ")) for row in rows):
        assert words[:2] == ["the", "cat"]
        assert "dog" not in words
        assert "hot cat " not in " ".join([*words, ""])
    assert any("dogs" in tokenizer.ptb_tokens(row) for row in rows)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_words_are_repeated_and_shorter_repeats_are(size):
    def repeats(words, n):
        grams = [tuple(words[i : i + n]) for i in range(len(words) - n + 1)]
        return len(set(grams)) < len(grams)

    captions = list(map(WORDS.ptb_tokens, run(WORDS, no_repeat=size)[0]))
    assert not any(repeats(words, size) for words in captions)
    assert size == 1 or any(repeats(words, size - 1) for words in captions)
    assert not any("dog dog dog " in " ".join([*words, ""]) for words in captions)


@pytest.mark.parametrize(
    ("phrase", "caught", "passed"),
    [
        ("dog", ["a Dog.", "DOG", '"dog"', "hot-dog", "dog's"], ["dogs", "hotdog", "do g"]),
        ("hot  dog", ["a hot dog", "Hot, dog"], ["hot dogs", "shot dog", "hot"]),
        ("École", ["l'école", "ÉCOLE", "École"], ["ecole"]),
        ("狗", ["一狗在", "狗"], ["一只"]),
    ],
)
def test_a_banned_word_is_caught_however_it_is_spelled(phrase, caught, passed):
    table = automaton(SUBWORDS, [phrase])

    def is_caught(text):
        states = [0]
        for token in SUBWORDS.encode(text):
            states.append(table.after(states[-1], token))
        return DEAD in states

    assert [text for text in (*caught, *passed) if is_caught(text)] == caught


@pytest.mark.parametrize(("plural", "written"), [(0.9, "dogs"), (0.01, "cat")])
def test_a_ban_leaves_a_longer_word_that_begins_with_its_tokens(plural, written):
    tokenizer = Subwords.learn(["dog cat"], 1)
    (dog, s, _), (cat, _) = tokenizer.encode("dogs"), tokenizer.encode("cat")
    chances = np.full((len(tokenizer), len(tokenizer)), 1e-9)
    chances[:, END] = 1
    chances[START, [dog, cat, END]], chances[dog, [s, END]] = (0.8, 0.2, 1e-9), (plural, 1 - plural)
    options = SearchOptions.of(DecodeConfig(), banned="dog")
    rules, length = Rules.of(options, tokenizer, Limit(2, 3))

    def start(beams):
        step = lambda state, tokens, _: (jnp.log(chances)[tokens], state)  # noqa: E731
        return with_rules(step, SearchState(jnp.zeros((1, beams))), rules, length)

    for rows, scores, _ in (sample(*start(1), length), beam_search(*start(2), length)):
        assert tokenizer.text(rows[0, 0]) == written
        assert np.exp(scores[0, 0]) == pytest.approx(max(0.8 * plural, 0.2), rel=1e-3)
    drawn = list(map(tokenizer.text, sample(*start(400), length, jax.random.key(0))[0][0]))
    assert set(drawn) == {"dogs", "cat"}
    assert drawn.count("cat") / 400 == pytest.approx(0.2 / (0.2 + 0.8 * plural), abs=0.06)


def test_a_bans_table_does_not_grow_with_the_vocabulary():
    large = Vocabulary(["dog", *(f"w{n}" for n in range(5000))])
    assert automaton(large, ["dog"]).following.size < 50


def test_top_p_samples_only_the_likeliest():
    logits = jnp.log(jnp.array([0, 0, 0, 0, 0.1, 0.5, 0.15, 0.25]) + 1e-9)
    step, state = (
        (lambda s, *_: (jnp.tile(logits, (1, 500, 1)), s)),
        SearchState(jnp.zeros((1, 500))),
    )
    draw = jax.jit(lambda p: sample(step, state, 1, jax.random.key(0), 1.0, p)[0])
    assert [np.unique(draw(p)).tolist() for p in (0.01, 0.7, 0.8)] == [[5], [5, 7], [5, 6, 7]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prefix": "the zebra"}, "does not know 'zebra'"),
        ({"prefix": "the dog", "banned": "dog"}, "holds a banned word"),
        ({"prefix": "the dog", "max_words": 1}, "`prefix` asks for 2"),
        ({"min_words": 11}, "Raise `max_words`"),
        ({"banned": ["?"]}, "holds no word"),
        ({"banned": WORDS.entries}, "Every word"),
        ({"banned": ["a" * 10_001]}, "at most 10,000 bytes"),
        ({"top_p": 0}, "`top_p` is 0"),
        ({"temperature": float("nan")}, "`temperature` is nan"),
        ({"temperature": 1, "beam": 2}, "are for `search=sample`"),
    ],
)
def test_rules_that_cannot_be_kept_are_refused(options, cause):
    with pytest.raises(DgcnError, match=cause):
        run(WORDS, **options)
