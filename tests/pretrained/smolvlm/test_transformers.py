"""Pixels, visual tokens, ids, logits and greedy captions, against those of `transformers`."""

import dataclasses
import json
import shutil

import huggingface_hub
import jax
import numpy as np
import pytest
from flax import nnx

from dgcn_jax.decoding.search import sample
from dgcn_jax.errors import DgcnError
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.pretrained import siglip
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.pretrained.networks import GridNetwork
from dgcn_jax.pretrained.smolvlm.family import NAME, REVISION, SmolVlm
from dgcn_jax.pretrained.smolvlm.vision import VisualTokens
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.types import END, PAD, START, UNKNOWN, Memory, PackedCaptions
from tests.smolvlm_fixtures import GRID, TEMPLATE, WIDTH, bound, save_smolvlm

REQUEST, LENGTH = "Describe it in 12 words.", 12


def tile(checkpoint, photo):
    return SmolVlm(checkpoint).vision_tower(int8=False).view(photo)


def visual_tokens(checkpoint, photo, rounds=False):
    backbone = VisualTokens(checkpoint, rounds)
    view = tile(checkpoint, photo)
    network = GridNetwork(checkpoint, backbone, backbone.grid)
    return np.asarray(network(view.pixels[None], None).features)


def assert_agrees(checkpoint, photo, tolerance):
    """Gives the caption."""
    import torch
    import transformers as hf

    folder, base = checkpoint.folder, SmolVlm(checkpoint)
    features, rows = visual_tokens(checkpoint, photo), base.tokenizer.checkpoint_ids
    model = hf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    images = hf.Idefics3ImageProcessorPil.from_pretrained(
        folder, do_image_splitting=False, do_resize=False
    )
    processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=features.shape[1])
    inputs = processor(text=TEMPLATE.format(REQUEST), images=[photo], return_tensors="pt")
    (before, after), ids = base.tokenizer.prompt(REQUEST), inputs.input_ids[0].tolist()
    image = [model.config.image_token_id] * features.shape[1]
    assert [*rows[before], *image, *rows[after]] == ids

    written = rows[: len(base.tokenizer)]
    theirs = model.generate(
        **inputs,
        max_new_tokens=LENGTH,
        do_sample=False,
        eos_token_id=int(rows[END]),
        begin_suppress_tokens=[int(rows[END])],
        suppress_tokens=sorted({*range(len(tokenizer))} - {rows[END], *written[UNKNOWN + 1 :]}),
        output_logits=True,
        return_dict_in_generate=True,
    )
    decoder = bound(base.decoder(2, nnx.Rngs(0)), base.weights() | base.prompt(REQUEST))
    memory = Memory(features, np.ones(features.shape[:2], bool))
    greedy = jax.jit(lambda decoder: sample(*decoder.start(memory, 1, LENGTH), LENGTH)[0])
    caption = np.asarray(greedy(decoder))[0, 0]
    caption = caption[caption != PAD]
    assert rows[caption].tolist() == theirs.sequences[0, len(ids) :].tolist()

    parts = [START, *caption[:-1]], caption, [1] * len(caption), range(len(caption))
    text = PackedCaptions(*(np.array([part]) for part in parts))
    logits = jax.jit(lambda decoder: decoder(memory, text, no_dropout).logits[0])(decoder)
    np.testing.assert_allclose(logits, torch.cat(theirs.logits)[:, written], atol=tolerance)
    return base.tokenizer.text(caption)


def test_a_tiny_checkpoint_gives_the_same_logits_and_greedy_caption(tiny_smolvlm, picture):
    assert assert_agrees(Checkpoint(str(tiny_smolvlm)), picture(90, 61), tolerance=1e-4)


def save_as_transformers_5_does(source, folder):
    """In shards, and with the image settings inside the processor's file."""
    import transformers as hf

    model = hf.AutoModelForImageTextToText.from_pretrained(source)
    model.save_pretrained(folder, max_shard_size="20KB")
    images = hf.Idefics3ImageProcessorPil.from_pretrained(source)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_file=str(source / "tokenizer.json"))
    hf.Idefics3Processor(images, tokenizer).save_pretrained(folder)
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert not (folder / "preprocessor_config.json").exists()
    return folder


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """A SmolVLM2 that ties its embeddings, and spells the mark of a whole image as plain text."""
    how = {"kind": "SmolVLM", "marks": (), "tie_word_embeddings": True}
    whole = save_smolvlm(tmp_path_factory.mktemp("whole"), **how)
    return save_as_transformers_5_does(whole, tmp_path_factory.mktemp("sharded"))


def test_a_sharded_smolvlm2_from_transformers_5_agrees_too(sharded, picture):
    checkpoint = Checkpoint(str(sharded))
    assert checkpoint.config["model_type"] == "smolvlm" and "lm_head.weight" not in checkpoint
    assert assert_agrees(checkpoint, picture(90, 61), tolerance=1e-4)


def test_shards_are_fetched_from_the_hub_and_each_counts_in_the_digest(
    sharded, tmp_path, monkeypatch
):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    commit = "a" * 40
    folder = shutil.copytree(sharded, tmp_path / "models--us--net/snapshots" / commit)
    before = Checkpoint("us/net", commit).digest
    assert PretrainedModel.named(f"us/net@{commit}").sizes.features == WIDTH
    last = max(folder.glob("*.safetensors"))
    last.write_bytes(last.read_bytes()[:-2] + b"11")
    assert Checkpoint("us/net", commit).digest != before
    last.unlink()
    with pytest.raises(DgcnError, match=f"hf download us/net .*{last.name}"):
        Checkpoint("us/net", commit)
    with pytest.raises(DgcnError, match=f"has no {last.name}"):
        Checkpoint(str(folder))


def test_a_tower_whose_config_names_no_heads_has_sixteen(tiny_smolvlm, tmp_path, picture):
    file = shutil.copytree(tiny_smolvlm, tmp_path / "bare") / "config.json"
    config = json.loads(file.read_text())
    del config["vision_config"]["num_attention_heads"]
    file.write_text(json.dumps(config))
    assert assert_agrees(Checkpoint(str(file.parent)), picture(90, 61), tolerance=1e-4)


@pytest.mark.slow
def test_the_published_checkpoint_gives_the_same_logits_and_greedy_caption(real_data):
    photo = open_photo(real_data / "flickr8k/images/3425127583_611200619a.jpg")
    assert len(assert_agrees(Checkpoint(NAME, REVISION), photo, tolerance=2e-3).split()) > 3


@pytest.mark.parametrize("size", [(90, 61), (333, 500), (64, 64), (700, 2), (1, 300)])
def test_a_tile_has_the_processors_pixels(tiny_smolvlm, picture, size):
    import transformers as hf

    plain = dict.fromkeys(["do_image_splitting", "do_rescale", "do_normalize"], False)
    processor = hf.Idefics3ImageProcessorPil.from_pretrained(tiny_smolvlm, do_resize=False, **plain)
    view = tile(Checkpoint(str(tiny_smolvlm)), picture(*size))
    theirs = processor([picture(*size)]).pixel_values[0][0]
    np.testing.assert_array_equal(view.pixels, theirs.transpose(1, 2, 0))
    assert (view.size, view.area) == (size, (0, 0, *size))


def test_attention_a_head_at_a_time_gives_the_same_tokens(tiny_smolvlm, picture, monkeypatch):
    checkpoint, photo = Checkpoint(str(tiny_smolvlm)), picture(90, 61)
    at_once = visual_tokens(checkpoint, photo)
    monkeypatch.setattr(siglip, "MANY_TOKENS", 0)
    jax.clear_caches()
    np.testing.assert_allclose(visual_tokens(checkpoint, photo), at_once, atol=1e-5)


def test_the_bfloat16_form_gives_nearly_the_same_tokens(tiny_smolvlm, picture):
    checkpoint, photo = Checkpoint(str(tiny_smolvlm)), picture(90, 61)
    exact, rounded = (visual_tokens(checkpoint, photo, rounds) for rounds in (False, True))
    assert rounded.shape == (1, GRID**2, WIDTH)
    assert 0 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.03


def test_a_model_keeps_its_tower_and_takes_the_exact_one_where_int8_cannot_run(
    tiny_smolvlm, monkeypatch
):
    published = PretrainedModel.named(tiny_smolvlm)

    def form(**changes):
        model = published.with_config(dataclasses.replace(published.config, **changes))
        return model.config.tower, model.features["visual_tokens"].extractor.form

    assert form() == form(adapter_rank=2) == ("int8", "int8")
    assert form(tower="exact") == ("exact", None)
    monkeypatch.setattr("dgcn_jax.pretrained.siglip_8bit.can_run", lambda: False)
    assert form() == ("exact", None)


def test_int8_gives_nearly_the_same_tokens(tiny_smolvlm, picture):
    base, photo = PretrainedModel.named(tiny_smolvlm).base, picture(90, 61)

    def tokens(form):
        extractor = Extractor(dataclasses.replace(base, form=form))
        return next(extractor.extract([("", photo)]))[1].features

    exact = tokens(None)
    assert 0 < np.linalg.norm(tokens("int8") - exact) / np.linalg.norm(exact) < 0.1
