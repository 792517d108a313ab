"""Small random checkpoints written by `transformers`, and pictures to show them."""

import numpy as np
import pytest
from PIL import Image

NORMALISATION = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 24, 32, 48], "depths": [1, 2, 1, 1]}
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
WORDS = ["a", "the", "and", "by", *(f"w{n}" for n in range(7))]


def save_tokenizer(folder):
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    ids = {word: n for n, word in enumerate(["<pad>", "</s>", "<unk>", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(ids, "<unk>"))
    tokenizer.normalizer = normalizers.Replace(".", "")
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))


def _build(kind, settings):
    import transformers as hf

    if kind == "resnet":
        model = hf.ResNetModel(hf.ResNetConfig(**RESNET | settings))
        return model, hf.ConvNextImageProcessorPil(**NORMALISATION)
    if kind == "siglip":
        config = hf.SiglipConfig(
            vision_config=TOWER | {"image_size": 60, "patch_size": 14},
            text_config=TOWER | {"vocab_size": 3 + len(WORDS), "max_position_embeddings": 8},
        )
        return hf.SiglipModel(config), hf.SiglipImageProcessorPil()
    config = hf.DetrConfig(
        backbone_config=hf.ResNetConfig(**RESNET, out_features=["stage4"]),
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=12,
        num_labels=5,
        init_std=0.3,
    )
    return hf.DetrForObjectDetection(config), hf.DetrImageProcessorPil()


def save_checkpoint(folder, kind, **settings):
    import torch

    torch.manual_seed(0)
    model, processor = _build(kind, settings)
    # Fresh norms and biases are ones and zeros, which would hide a mistake in reading them.
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            low = 0.5 if name.endswith(("weight", "running_var")) else -0.3
            tensor.uniform_(low, low + 0.6)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    if kind == "siglip":
        save_tokenizer(folder)
    return folder


@pytest.fixture(scope="session")
def save_random(tmp_path_factory):
    """Saves a model of one kind with its processor, and returns the folder."""
    return lambda kind, **settings: save_checkpoint(tmp_path_factory.mktemp(kind), kind, **settings)


@pytest.fixture(scope="session")
def tiny(save_random):
    """A checkpoint folder for each kind of extractor."""
    kinds = {"resnet50": "resnet", "siglip": "siglip", "detr": "detr"}
    return {name: save_random(kind) for name, kind in kinds.items()}


def make_picture(width, height, seed=0):
    """Smooth random colours."""
    colours = np.random.default_rng(seed).integers(0, 256, (9, 9, 3), np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)


@pytest.fixture(scope="session")
def picture():
    return make_picture
