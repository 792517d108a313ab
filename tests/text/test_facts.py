import jax
import numpy as np

from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.rules import Rules, with_rules
from dgcn_jax.decoding.search import sample
from dgcn_jax.pretrained.smolvlm.family import LIMIT, SEARCH
from dgcn_jax.text.facts import MOST_TOKENS, fact_room, fact_tokens, plain_capitals, uses_names
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.types import SearchState
from dgcn_jax.values import NO_FACTS, Facts

JANE, IVES = Facts(people="Jane"), Facts(place="St. Ives", title="Boats")
PHOTOS = [
    (["Jane sits."], JANE),
    (["Jane waves."], JANE),
    (["Jane runs."], NO_FACTS),
    (["Boats in St. Ives."], IVES),
]
TOKENIZER = Subwords.learn([*(captions[0] for captions, _ in PHOTOS), "A man"], min_count=1)


def written(wanted, facts, plain):
    """By a model that would write `wanted`, and else "A"."""
    rules, length = Rules.of(SearchOptions.of(SEARCH, no_repeat=0), TOKENIZER, LIMIT, plain)
    logits = 9 * jax.nn.one_hot(TOKENIZER.encode(wanted), len(TOKENIZER))
    logits = logits.at[:, TOKENIZER.encode("A")[0]].add(1)

    def step(state, tokens, position):
        return logits[position][None, None].repeat(len(facts), axis=0), state

    table = fact_tokens(TOKENIZER, facts, len(facts), fact_room(TOKENIZER, facts))
    start = with_rules(step, SearchState(np.zeros((len(facts), 1))), rules, length, table)
    return [TOKENIZER.text(row) for row in np.array(sample(*start, length)[0][:, 0])]


def test_a_name_comes_only_from_the_photos_own_facts():
    plain = plain_capitals(TOKENIZER, PHOTOS)
    assert written("Jane sits.", [JANE, NO_FACTS, IVES], plain) == ["Jane sits.", *["A sits."] * 2]
    assert TOKENIZER.encode("Boats")[0] in plain  # A title holds no names.
    assert plain_capitals(TOKENIZER, [(["Jane sits."], NO_FACTS)]) is None
    assert [uses_names(*photo) for photo in PHOTOS] == [True, True, False, True]


def test_too_many_facts_are_cut_between_words_and_names_come_first():
    many = Facts(people="Jane", place="St. Ives", keywords=[f"k{n}x" for n in range(10_000)])
    assert fact_room(TOKENIZER, [many, NO_FACTS]) == MOST_TOKENS
    text = TOKENIZER.text(fact_tokens(TOKENIZER, [many], 1, MOST_TOKENS)[0])
    assert text.startswith("People: Jane; Place: St. Ives; Keywords: k0x,") and text.endswith("x,")
    assert fact_room(TOKENIZER, [NO_FACTS]) == 0
