import jax
import numpy as np
import pytest

from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.rules import Rules, full_stops, openings, with_rules
from dgcn_jax.decoding.search import sample
from dgcn_jax.pretrained.smolvlm.family import LIMIT, SEARCH
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.types import SearchState

PLAIN = ["A dog runs, and barks.", "Two dogs play!", "Indian food on a plate."]
OTHERS = ["In this image we can see a dog.", "The image shows a dog.", "a dog runs."]
TOKENIZER = Subwords.learn(PLAIN + OTHERS, min_count=1)


def test_a_caption_begins_with_a_capital_and_no_preamble():
    allowed = openings(TOKENIZER)
    assert [one for one in PLAIN + OTHERS if allowed[TOKENIZER.encode(one)[0]]] == PLAIN


def test_only_the_last_token_of_a_sentence_is_a_full_stop():
    for tokens in map(TOKENIZER.encode, PLAIN):
        assert full_stops(TOKENIZER)[tokens].nonzero()[0].tolist() == [len(tokens) - 2]


@pytest.mark.parametrize("least", [0, 4])
def test_a_model_that_would_ramble_is_held_to_one_plain_sentence(least):
    options = SearchOptions.of(SEARCH, no_repeat=0, min_words=least)
    rules, length = Rules.of(options, TOKENIZER, LIMIT)
    wanted = TOKENIZER.encode("The dog runs. Two dogs play!")
    logits = 9 * jax.nn.one_hot(wanted, len(TOKENIZER))
    logits = logits.at[:, TOKENIZER.encode("A")[0]].add(1)

    def step(state, tokens, position):
        return logits[position][None, None], state

    start = with_rules(step, SearchState(np.zeros((1, 1))), rules, length)
    written = TOKENIZER.text(np.array(sample(*start, length)[0][0, 0]))
    assert written == ("A dog runs A Two dogs play!" if least else "A dog runs.")


def test_an_answer_is_cut_at_the_limit_and_not_drawn_out_into_a_long_word():
    options = SearchOptions.of(SEARCH, no_repeat=0, prompt="Describe it.", max_words=2)
    rules, length = Rules.of(options, TOKENIZER, LIMIT)
    logits = 9 * jax.nn.one_hot(TOKENIZER.encode("Two dogs play! A dog runs."), len(TOKENIZER))
    logits = logits.at[:, TOKENIZER.spellings().index(b"x")].add(3)

    def step(state, tokens, position):
        return logits[position][None, None], state

    start = with_rules(step, SearchState(np.zeros((1, 1))), rules, length)
    assert TOKENIZER.text(np.array(sample(*start, length)[0][0, 0])) == "Two dogs"
