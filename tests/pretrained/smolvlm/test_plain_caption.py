from dgcn_jax.pretrained.smolvlm.plain_caption import full_stops, openings
from dgcn_jax.text.subwords import Subwords

PLAIN = ["A dog runs, and barks.", "Two dogs play!", "Indian food on a plate."]
OTHERS = ["In this image we can see a dog.", "The image shows a dog.", "a dog runs."]
TOKENIZER = Subwords.learn(PLAIN + OTHERS, min_count=1)


def test_a_caption_begins_with_a_capital_and_no_preamble():
    allowed = openings(TOKENIZER)
    assert [one for one in PLAIN + OTHERS if allowed[TOKENIZER.encode(one)[0]]] == PLAIN


def test_only_the_last_token_of_a_sentence_is_a_full_stop():
    for tokens in map(TOKENIZER.encode, PLAIN):
        assert full_stops(TOKENIZER)[tokens].nonzero()[0].tolist() == [len(tokens) - 2]
