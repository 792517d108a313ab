import pytest
import tokenizers

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.smolvlm.tokenizer import SmolTokenizer
from dgcn_jax.types import END, UNKNOWN


@pytest.fixture(scope="module")
def tokenizer(tiny_smolvlm):
    return SmolTokenizer((tiny_smolvlm / "tokenizer.json").read_bytes())


def test_a_caption_has_the_checkpoints_tokens_for_an_answer(tiny_smolvlm, tokenizer):
    theirs = tokenizers.Tokenizer.from_file(str(tiny_smolvlm / "tokenizer.json"))
    tokens = tokenizer.encode("Two dogs,  12 cafés\nin the 雪.")
    answer = theirs.encode(" Two dogs, 12 cafés in the 雪.<end_of_utterance>")
    assert tokenizer.checkpoint_ids[tokens].tolist() == answer.ids
    assert tokenizer.text(tokens) == "Two dogs, 12 cafés in the 雪."
    assert tokenizer.starts_word[tokens].sum() == 7


def test_special_tokens_that_are_typed_are_plain_text(tokenizer):
    typed = "<|im_start|>a <image><global-img> dog<end_of_utterance>"
    tokens, request = tokenizer.encode(typed), tokenizer.prompt(typed).after[1:]
    assert tokens[-1] == END and min(tokens[:-1]) > UNKNOWN and tokenizer.text(tokens) == typed
    assert tokenizer.text(request[: request.tolist().index(END)]) == typed


def test_a_prompt_may_be_any_text_up_to_a_limit(tokenizer):
    assert tokenizer.text(tokenizer.prompt("a\udcff").after[1:]) == "a? Assistant:"
    with pytest.raises(DgcnError, match="`prompt` takes more than 1,000 tokens"):
        tokenizer.prompt(" dog" * 1001)
