import numpy as np
import pytest
import torch
import transformers as hf

from dgcn_jax.features.sentences import sentence_vectors
from dgcn_jax.pretrained.siglip import token_ids
from dgcn_jax.pretrained.weights import Checkpoint

SENTENCES = [f"A w{n % 7} by the w{n // 7}." for n in range(30)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path


def theirs(weights, ids):
    model = hf.SiglipTextModel.from_pretrained(weights)
    with torch.no_grad():
        return torch.nn.functional.normalize(model(torch.tensor(ids)).pooler_output).numpy()


def test_the_tower_agrees_with_transformers(tiny):
    texts, ids = ["A w0.", "the " * 20], [[3, 7, 1, 1, 1, 1, 1, 1], [4] * 7 + [1]]
    ours = sentence_vectors(Checkpoint(str(tiny["siglip"])), texts)
    np.testing.assert_allclose(ours, theirs(tiny["siglip"], ids), atol=1e-3)
    assert abs(ours[0] - ours[1]).max() > 0.01


@pytest.mark.slow
def test_the_published_tower_agrees_with_transformers():
    name, texts = "google/siglip-base-patch16-224", ['A DOG, "running".', "Two cafés " * 40]
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_file=str(Checkpoint(name).file("tokenizer.json")), pad_token="</s>"
    )
    ids = tokenizer(texts, padding="max_length", truncation=True, max_length=64).input_ids
    assert token_ids(Checkpoint(name), texts).tolist() == ids
    ours = sentence_vectors(Checkpoint(name), texts)
    np.testing.assert_allclose(ours, theirs(name, ids), atol=5e-4)


def test_each_sentence_is_embedded_once_and_a_damaged_one_again(tiny, cache):
    def entries():
        return {file: file.stat().st_ino for file in cache.glob("*/features/*/*/*/*")}

    weights = Checkpoint(str(tiny["siglip"]))
    first = sentence_vectors(weights, [*SENTENCES[:20], SENTENCES[0].upper()])
    before = entries()
    whole = sentence_vectors(weights, SENTENCES)
    np.testing.assert_array_equal(first, whole[[*range(20), 0]])
    assert (len(before), len(entries())) == (20, 30) and before.items() < entries().items()
    damaged, before = next(iter(before)), entries()
    damaged.write_bytes(b"\xff" * 4 + damaged.read_bytes()[4:])
    np.testing.assert_allclose(sentence_vectors(weights, SENTENCES), whole, atol=1e-3)
    assert [file for file, node in entries().items() if node != before[file]] == [damaged]
