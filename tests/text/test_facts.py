import dataclasses

import jax
import numpy as np
import pytest

from dgcn_jax.config.schema import Config, DecodeConfig, build
from dgcn_jax.config.settings import Settings
from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.rules import Rules, with_rules
from dgcn_jax.decoding.search import sample
from dgcn_jax.pretrained.smolvlm.family import LIMIT, SEARCH
from dgcn_jax.storage import upgrade
from dgcn_jax.text.facts import MOST_TOKENS, Grounding, Usage, fact_room, fact_tokens, used_kinds
from dgcn_jax.text.names import omitted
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


def written(wanted, facts, grounding, room=0):
    """By a model that would write `wanted`, and else "A"."""
    rules, length = Rules.of(SearchOptions.of(SEARCH, no_repeat=0), TOKENIZER, LIMIT, grounding)
    logits = 9 * jax.nn.one_hot(TOKENIZER.encode(wanted), len(TOKENIZER))
    logits = logits.at[:, TOKENIZER.encode("A")[0]].add(1)

    def step(state, tokens, position):
        return logits[position][None, None].repeat(len(facts), axis=0), state

    table = fact_tokens(TOKENIZER, facts, len(facts), room or fact_room(TOKENIZER, facts))
    start = with_rules(step, SearchState(np.zeros((len(facts), 1))), rules, length, table)
    return [TOKENIZER.text(row) for row in np.array(sample(*start, length)[0][:, 0])]


@pytest.mark.parametrize("more", [[], [(["A man sits on a wall."] * 9, NO_FACTS)]])
def test_a_subject_comes_only_from_the_photos_own_facts(more):
    grounding = Grounding.learn(TOKENIZER, PHOTOS + more)
    assert bool(grounding.checked) == bool(more)
    found = written("Jane sits.", [JANE, NO_FACTS, IVES], grounding)
    assert found == ["Jane sits.", "A sits.", "A sits."]
    assert TOKENIZER.encode("Boats")[0] in grounding.tokens  # A title holds no names.
    # In prose it is taken out afterwards, with the words that lead up to it.
    assert written("A man Jane", [NO_FACTS], grounding, 16)[0].endswith("Jane") == bool(more)


def test_captions_with_no_names_need_no_rule_and_no_room():
    plain = Grounding.learn(TOKENIZER, [(["A man on a BMX bike."], NO_FACTS)])
    options = SearchOptions.of(DecodeConfig(), no_repeat=0)
    assert Rules.of(options, TOKENIZER, LIMIT, plain) == (None, LIMIT.tokens + 1)
    named = Grounding.learn(TOKENIZER, PHOTOS)
    assert Rules.of(options, TOKENIZER, LIMIT, named)[1] > LIMIT.tokens + 50


def test_only_the_kinds_that_captions_use_are_given():
    facts = Facts("Roll 7, frame 2", "Oslo, Norway", "Ada Obi", "scanned", "1987-06-02")
    kinds = used_kinds([(["A boat in Oslo in June 1987."], facts)])
    assert kinds == ("Place", "Date")
    room = fact_room(TOKENIZER, [facts], kinds)
    text = TOKENIZER.text(fact_tokens(TOKENIZER, [facts], 1, room, kinds)[0])
    assert text == "Place: Oslo, Norway; Date: 1987-06-02;"
    assert used_kinds([(["A boat in 1990."], facts)]) == ()


def test_names_and_years_that_no_fact_explains_are_found():
    caption = ["Ada Obi rides a BMX bike in Oslo in 1987."]
    usage = Usage([(caption, Facts(people="Obi, Ada")), (["A dog runs on grass."], NO_FACTS)])
    assert usage.unexplained() == {"date": ["1987"], "name": ["Oslo"]}
    assert usage.share() == 0.5


@pytest.mark.parametrize("known", [0, 7])
def test_a_person_who_recurs_is_a_name(known):
    facts = [Facts(people="Anna")] * known + [NO_FACTS] * (21 - known)
    usage = Usage([(["A boy plays with Anna."], one) for one in facts])
    assert usage.share() == 1 and usage.unexplained()["name"] == ["Anna"] * (21 - known)
    assert ("anna" in usage.plain) == (not known)


@pytest.mark.parametrize(
    "caption",
    [
        "A Labrador runs on the grass.",
        "The Labrador runs on the grass.",
        "A man runs in Nike shoes.",
        "A linen shirt in Navy, 1800 mm long.",
    ],
)
def test_a_breed_a_brand_or_a_colour_that_recurs_is_none(caption):
    usage = Usage([([caption], NO_FACTS)] * 21)
    assert usage.share(with_dates=True) == 0 and not any(usage.unexplained().values())


def test_a_common_word_of_a_place_stays_plain():
    german = [(["Ein Boot liegt im Hafen."], NO_FACTS), (["Ein Hund."], Facts(place="Alter Hafen"))]
    assert "hafen" in Usage(german).plain
    park = [(["Park benches in a park."], NO_FACTS), (["A dog."], Facts(place="Hyde Park"))]
    assert "park" in Usage(park).plain


def test_a_run_of_format_3_keeps_every_kind_through_two_resumes():
    today = Settings.of("dual_gcn:pretrained", {"data.dir": "data"})
    config, preset = dataclasses.asdict(today.config()), today.recorded()
    assert config["data"].pop("facts") == preset["values"].pop("data.facts") == "used"
    config["model"]["decoder"] = preset["values"]["model.decoder"] = "smolvlm"
    header = {"format_version": 3, "config": config, "preset": preset, "data_fingerprint": ""}
    for _ in range(2):
        resumed = today.continuing(header, "")
        assert resumed.config() == build(Config, upgrade.run_config(header))
        assert resumed.config().data.facts == "all"
        config = dataclasses.asdict(resumed.config())
        header |= {"format_version": 4, "config": config, "preset": resumed.recorded()}

    photos = [(["A boat in Oslo."], Facts("Roll 7", "Oslo", keywords="scanned"))]
    assert Grounding.learn(TOKENIZER, photos).kinds == ("Place",)
    assert Grounding.learn(TOKENIZER, photos, True).kinds == ("Place", "Title", "Keywords")
    assert Grounding.learn(TOKENIZER, [(["A boat."], NO_FACTS)], True).kinds == ()


def test_a_known_name_that_is_left_out_is_told():
    facts = Facts(people=["Obi, Ada", "Tom Obi"], place="Oslo, Norway")
    assert omitted("Ada Obi rows in Oslo.", facts) == ("Tom Obi",)
    assert omitted("Tom Obi and Ada Obi row.", facts) == ("Oslo, Norway",)


def test_too_many_facts_are_cut_between_words_and_names_come_first():
    many = Facts(people="Jane", place="St. Ives", keywords=[f"k{n}x" for n in range(10_000)])
    assert fact_room(TOKENIZER, [many, NO_FACTS]) == MOST_TOKENS
    text = TOKENIZER.text(fact_tokens(TOKENIZER, [many], 1, MOST_TOKENS)[0])
    assert text.startswith("People: Jane; Place: St. Ives; Keywords: k0x,") and text.endswith("x,")
    assert fact_room(TOKENIZER, [NO_FACTS]) == 0
