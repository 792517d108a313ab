"""A tiny random SmolVLM, written by `transformers` in bfloat16 as the published ones are."""

import shutil

import jax
import pytest
from flax import nnx

SIDE, GRID, WIDTH = 48, 3, 24
SENTENCES = ["A dog runs on the grass.", "Two dogs play in the snow.", "In this image we can see"]
TEMPLATE = "<|im_start|>User:<image>{}<end_of_utterance>\nAssistant:"


def _tokenizer(sentences, marks):
    """As published, it has special tokens both before and after the others."""
    import transformers as hf
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<repo_name>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([f" {sentence}" for sentence in sentences], trainer)
    tokenizer.add_special_tokens(
        [*marks, "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<|im_end|>")


def save_smolvlm(folder, sentences=SENTENCES, kind="Idefics3", marks=("<global-img>",), **more):
    """Each word of `sentences` is one token. Any other text is spelled in bytes."""
    import torch
    import transformers as hf

    tokenizer = _tokenizer(sentences, marks)
    tower = {"hidden_size": 16, "intermediate_size": 32, "image_size": SIDE, "patch_size": 8}
    language = {"hidden_size": WIDTH, "intermediate_size": 40, "head_dim": 8, "rms_norm_eps": 1e-5}
    language |= {"num_hidden_layers": 3, "num_attention_heads": 6, "num_key_value_heads": 2}
    config = getattr(hf, f"{kind}Config")(
        vision_config=tower | {"num_hidden_layers": 2, "num_attention_heads": 2},
        text_config=language | {"vocab_size": len(tokenizer), "rope_theta": 100.0},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        **more,
    )
    torch.manual_seed(0)
    model = getattr(hf, f"{kind}ForConditionalGeneration")(config)
    # Fresh norms are all ones and fresh matrices are nearly zero, which would hide mistakes.
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 and name.endswith("weight"):
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(0, 0.2)
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    sizes = {"size": {"longest_edge": 4 * SIDE}, "max_image_size": {"longest_edge": SIDE}}
    hf.Idefics3ImageProcessorPil(**sizes).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_smolvlm(tmp_path_factory):
    """The checkpoint's folder. A photo gives GRID x GRID tokens of WIDTH."""
    return save_smolvlm(tmp_path_factory.mktemp("smolvlm"))


def as_published(checkpoint, name, cache, monkeypatch):
    """Puts it under OWNER/NAME@COMMIT in a hub cache of its own, and goes offline."""
    repo, commit = name.replace("/", "--").split("@")
    shutil.copytree(checkpoint, cache / f"models--{repo}" / "snapshots" / commit)
    (cache / f"models--{repo}" / "refs").mkdir()
    (cache / f"models--{repo}" / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))


def bound(decoder, frozen):
    """The decoder with these arrays, by dotted name, in place of its own."""
    return jax.tree.map_with_path(
        lambda path, own: frozen.get(
            jax.tree_util.keystr(path[:-1], simple=True, separator="."), own
        ),
        nnx.clone(decoder),
    )
