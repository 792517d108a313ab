"""A model that is LoRA alone, in `transformers` and PEFT, by the code in its card."""

import dataclasses
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks.synthetic import write_dataset
from dgcn_jax import DgcnError
from dgcn_jax.config.schema import DecodeConfig
from dgcn_jax.evaluation.model_card import trained_card
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.model import Architecture
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.pretrained.model import ZERO_SHOT, PretrainedModel
from dgcn_jax.pretrained.smolvlm.family import NAME, REVISION
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.text.lengths import Limit
from dgcn_jax.types import END, START, Memory, PackedCaptions
from tests.pretrained.smolvlm.test_transformers import visual_tokens
from tests.smolvlm_fixtures import SENTENCES, save_smolvlm

FILES = {"adapter_config.json", "adapter_model.safetensors"}


def fine_tuned(base, **changes):
    """With random weights."""
    definition = PretrainedModel.named(base)
    tuned = definition.with_config(dataclasses.replace(ZERO_SHOT, adapter_rank=3, **changes))
    random, shapes = np.random.default_rng(0), Architecture(tuned).shapes
    params = {name: random.normal(0, 0.2, x).astype(np.float32) for name, x in shapes.items()}
    return dataclasses.replace(
        TrainedModel.zero_shot(definition),
        definition=tuned,
        params=params,
        decode=DecodeConfig(beam=1),
        limit=Limit(words=5, tokens=5),
    )


def script_in(markdown):
    return re.search(r"```python\n(import peft\n.*?)\n```", markdown, re.DOTALL)[1]


def our_logits(model, features, caption):
    parts = [START, *caption[:-1]], caption, [1] * len(caption), range(len(caption))
    text = PackedCaptions(*(np.array([part]) for part in parts))
    memory = Memory(features, np.ones(features.shape[:2], bool))
    architecture, family = Architecture(model.definition), model.definition.family
    frozen = {f"decoder.{name}": x for name, x in (family.weights() | family.prompt("")).items()}
    forward = jax.jit(lambda x: architecture.bind(x).decoder(memory, text, no_dropout).logits[0])
    return np.asarray(forward(model.params | frozen))


@pytest.mark.filterwarnings("error:.*(missing adapter keys|Unexpected keyword)")
@pytest.mark.parametrize("kind", ["SmolVLM", pytest.param("Idefics3", marks=pytest.mark.slow)])
def test_the_cards_code_gives_our_logits(kind, picture, tmp_path, monkeypatch, capsys):
    import torch

    monkeypatch.chdir(tmp_path)
    picture(90, 61).save("photo.jpg")
    model = fine_tuned(base := save_smolvlm(tmp_path / "BASE", kind=kind))
    model.save(tmp_path / "MODEL")
    card, theirs = trained_card(model, write_dataset(tmp_path / "data", 2, 10), {}), {}
    exec(script_in(card), theirs)
    assert not [x for x, _ in theirs["model"].named_parameters() if "vision" in x and "lora" in x]
    held = b"".join(file.read_bytes() for file in Path("MODEL").iterdir())
    assert str(tmp_path).encode() not in held + card.encode()

    tokenizer, inputs = model.tokenizer, theirs["inputs"]
    rows, start = tokenizer.checkpoint_ids[: len(tokenizer)], inputs.input_ids.shape[1]
    features = visual_tokens(Checkpoint(str(base)), open_photo(Path("photo.jpg")))
    written = np.array([rows.tolist().index(row) for row in theirs["ids"][0, start:]])
    assert capsys.readouterr().out.split() and written[0] != END
    assert our_logits(model, features, written).argmax(axis=1).tolist() == written.tolist()

    answer = theirs["tokenizer"].encode(f" {SENTENCES[0]}", add_special_tokens=False)
    ids = torch.cat([inputs.input_ids, torch.tensor([answer])], dim=1)
    with torch.no_grad():
        logits = theirs["model"](ids, pixel_values=inputs.pixel_values).logits[0, start - 1 :]
    ours = our_logits(model, features, tokenizer.encode(SENTENCES[0]))
    np.testing.assert_allclose(ours, logits[:, rows], atol=1e-4)


def test_the_manual_has_the_cards_code_and_the_config_names_the_published_base(tiny_smolvlm):
    model = fine_tuned(tiny_smolvlm)
    base = dataclasses.replace(model.definition.base, weights=NAME, revision=REVISION, grid=8)
    adapter = dataclasses.replace(model.definition, base=base).peft_adapter(
        model.params, DecodeConfig(beam=3, length_penalty=0.7), Limit(words=42, tokens=63)
    )
    manual = Path(__file__).parents[2] / "docs/how-to/transformers.md"
    assert script_in(manual.read_text()) == adapter.script
    assert [adapter.config[x] for x in ("base_model_name_or_path", "revision")] == [NAME, REVISION]


def test_only_lora_alone_has_an_adapter_and_a_users_own_stays(tiny_smolvlm, tmp_path):
    alone, folder = fine_tuned(tiny_smolvlm), tmp_path / "model"
    with_graph = fine_tuned(tiny_smolvlm, object_input="graph", width=8)
    for other in (with_graph, TrainedModel.zero_shot(alone.definition)):
        alone.save(folder)
        assert json.loads((folder / "model.json").read_text())["files"].keys() >= FILES
        other.save(folder)
        assert not FILES & {file.name for file in folder.iterdir()}
    (folder / "adapter_config.json").write_text("mine")
    with pytest.raises(DgcnError, match="adapter_config.json is not ours"):
        alone.save(folder)
    assert (folder / "adapter_config.json").read_text() == "mine"
    assert not TrainedModel.load(folder).params
