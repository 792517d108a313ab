import jax
import numpy as np
import pytest

from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.rules import Rules, with_rules
from dgcn_jax.decoding.search import sample
from dgcn_jax.pretrained.smolvlm.family import LIMIT, SEARCH
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.types import END, SearchState

WHOLE = [
    "The dog runs, and barks.",
    "In the snow, two dogs play!",
    'A sign says "Stop. Go." on a wall.',
    'A sign says "Go."',
    "A pie is $3.50 at 4 p.m. in St. Ives.",
    'A 12" pie is in Ft. Worth.',
    "A flag of the U.S. Navy.",
]
TOKENIZER = Subwords.learn([*WHOLE, "Two run. The image shows **it** # in this picture A"], 1)


def written(wanted, second="A", **options):
    """By a model that would write `wanted`, and else `second`. Also gives END's probability."""
    rules, length = Rules.of(
        SearchOptions.of(SEARCH, no_repeat=0, any_first_word=True, **options), TOKENIZER, LIMIT
    )
    logits = 12 * jax.nn.one_hot(TOKENIZER.encode(wanted), len(TOKENIZER))
    logits = logits.at[:, TOKENIZER.encode(second)[-2]].add(3)

    def step(state, tokens, position):
        return logits[position][None, None], state

    found = sample(*with_rules(step, SearchState(np.zeros((1, 1))), rules, length), length)
    tokens, each = np.array(found.tokens[0, 0]), np.array(found.log_probabilities[0, 0])
    return TOKENIZER.text(tokens), np.exp(each[tokens == END].sum())


@pytest.mark.parametrize("sentence", WHOLE)
def test_a_model_that_would_ramble_ends_after_one_whole_sentence_at_no_cost(sentence):
    text, end = written(f"{sentence} Two run.")
    assert text == sentence and end > 0.99


def test_a_sentence_does_not_stop_short_of_the_fewest_words():
    assert written("The dog runs. Two run.", min_words=4)[0] == "The dog runs A Two run."


def test_a_caption_does_not_talk_of_the_image_unless_the_user_asks():
    talk = "The image shows a dog in this picture."
    assert written(talk)[0] == "The A shows a dog in this A."
    assert written(talk, prompt="Describe it.")[0] == talk


@pytest.mark.parametrize("options", [{}, {"style": "long"}, {"prompt": "Describe it."}])
def test_no_answer_holds_markdown(options):
    text = written("The dog **runs** in # the snow. Two run.", **options)[0]
    assert "dog" in text and "*" not in text and "# " not in text


def test_the_long_style_has_no_preamble():
    assert written("In the snow. Two run.", style="long")[0] == "A the snow. Two run."


def test_the_long_style_has_two_to_four_sentences():
    assert written("Two run. " * 6, style="long")[0] == " ".join(["Two run."] * 4)
    assert written("Two run.", style="long")[0].startswith("Two run. A")


def test_an_answer_is_cut_at_the_limit_and_not_drawn_out_into_a_long_word():
    assert written("Two run and barks.", "xx", prompt="Describe it.", max_words=2)[0] == "Two run"
