import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dgcn_jax.text import lengths
from dgcn_jax.text.protocol import word_spans
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.text.vocabulary import Vocabulary
from dgcn_jax.types import END, UNKNOWN

CAPTIONS = [
    "No effusion. Heart is normal.",
    "NASA's t-shirt, in İzmir",
    "一只狗在跑。",
    "एक कुत्ता",
] * 2
SUBWORDS = Subwords.learn([*CAPTIONS, "Xylophone"], 2)


@settings(max_examples=300)
@given(st.text() | st.text("aA .,'İıĠ狗्\n<s>") | st.sampled_from(CAPTIONS))
@example("<unk> </s> [PAD] e\u0301 é \x00 \ufffd ﬁ 👩‍🔬")
def test_decoding_an_encoding_gives_the_caption_back(caption):
    tokens = SUBWORDS.encode(caption)
    assert SUBWORDS.text(tokens) == " ".join(caption.split())
    assert (tokens[:-1] > UNKNOWN).all()
    assert SUBWORDS.ptb_tokens(tokens) == tokenize(caption)


def test_common_words_are_whole_and_rare_ones_are_spelled():
    assert [len(SUBWORDS.encode(text)) - 1 for text in CAPTIONS[:4]] == [7, 5, 6, 2]
    assert len(SUBWORDS.encode("Xylophone")) > 5
    assert Subwords.learn([*CAPTIONS, "Xylophone"][::-1], 2).entries == SUBWORDS.entries


def test_tokens_group_into_words_with_their_punctuation():
    tokens = SUBWORDS.encode("No xylophone. 一只")
    words = [SUBWORDS.text(tokens[span]) for span in word_spans(SUBWORDS, tokens)]
    assert words == ["No", "xylophone.", "一", "只"]


def test_case_and_punctuation_do_not_change_the_ptb_ids():
    first, second, third = (
        SUBWORDS.ptb_ids(SUBWORDS.encode(text)).tolist()
        for text in ("No effusion.", "no  EFFUSION", "no effusions")
    )
    assert first == second != third


def test_added_subwords_leave_the_old_ids():
    larger, tokens = SUBWORDS.extended(["ĠXylophone"]), SUBWORDS.encode(CAPTIONS[0])
    assert larger.encode(CAPTIONS[0]).tolist() == tokens.tolist()
    assert larger.encode("Xylophone").tolist() == [len(SUBWORDS), END]


@pytest.mark.parametrize("tokenizer", [SUBWORDS, Vocabulary(["heart"])])
def test_the_limit_follows_the_data_or_the_config(tokenizer):
    whole = [tokenizer.encode("Heart " * n) for n in [3] * 100 + [60] * 99 + [700]]
    limit, kept = lengths.cut(tokenizer, whole, 0)
    assert (limit, lengths.count_cut(kept), len(kept[-1])) == ((60, 60), 1, 60)
    assert lengths.count_cut(lengths.cut(tokenizer, whole, 3)[1]) == 100
    assert lengths.cut(tokenizer, whole[-1:], 0)[0].words == lengths.MOST_WORDS


def test_a_caption_is_cut_between_words():
    limit, (kept,) = lengths.cut(SUBWORDS, [SUBWORDS.encode("No xylophone. Heart")], 2)
    assert (SUBWORDS.text(kept), limit.tokens) == ("No xylophone.", len(kept))
    assert END not in kept


def test_repeats_that_the_data_has_stay_allowed():
    plain, repeated = tokenize("a b c d"), tokenize("the left lung is x and the left lung is y")
    assert lengths.unusual_repeat([plain] * 300 + [repeated]) == 3
    assert lengths.unusual_repeat([plain, repeated, []]) == 5
    assert lengths.unusual_repeat([np.array(["a"] * 9)]) == 9
