"""Dual-GCN with a transformer and cross-review curriculum learning.

Presets: none (the built-in scenes), `pretrained` (LoRA on SmolVLM), `small` (from scratch, for
thousands of photos on a laptop) and `paper`.
"""

import ml_collections

from dgcn_jax.config import preset_config

SHARED = {"train": {"side_by_side": True}}

SCENES = {
    "preset": "dual_gcn:",
    "data": {"scenes": 4000, "min_word_count": 0},
    "model": {
        "width": 64,
        "heads": 4,
        "feedforward": 128,
        "embedding": 64,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "dropout": 0.0,
    },
    "train": {
        "batch_images": 16,
        "epochs": 8,
        "decay_epochs": 8.0,
        "patience": 8,
        "learning_rate": 3e-3,
        "label_smoothing": 0.0,
        "shapes": 1,
    },
    "curriculum": {"passes": 1, "review_epochs": 4, "review_batch_images": 8},
    "self_critical": {"epochs": 1, "batch_images": 16, "learning_rate": 5e-5},
    "decode": {"beam": 3, "batch_images": 100},
    "log": {"meteor": False},
}

SMALL = {
    "preset": "dual_gcn:small",
    "fit_to_data": True,
    "retrain": True,
    "sentences": {"epochs": 8},
    "data": {"words": "subwords", "min_word_count": 0, "max_words": 0},
    "model": {
        "width": 192,
        "heads": 4,
        "feedforward": 384,
        "embedding": 192,
        "encoder_layers": 0,
        "decoder_layers": 2,
        "dropout": 0.1,
        "residual_graphs": True,
        "image_embedding": True,
        "tied_embeddings": True,
    },
    "train": {
        "batch_images": 16,
        "epochs": 12,
        "decay_epochs": 12.0,
        "warmup_epochs": 0.5,
        "learning_rate": 2e-3,
        "weight_decay": 0.2,
        "label_smoothing": 0.0,
        "region_dropout": 0.2,
        "feature_dropout": 0.4,
        "unigram_bias": True,
        "min_epoch_steps": 60,
    },
    "curriculum": {"schedule": "none", "passes": 1, "review_epochs": 12, "review_batch_images": 8},
    "self_critical": {
        "epochs": 0,  # Eight double the run's time, and gain less than noise.
        "decay_epochs": 8.0,
        "batch_images": 16,
        "learning_rate": 2e-4,
        "temperature": 0.5,
        "repeat_penalty": 1.0,
    },
    "decode": {"search": "consensus", "beam": 3, "length_penalty": 0.7, "no_repeat": -1},
}

PRETRAINED = {
    "preset": "dual_gcn:pretrained",
    "fit_to_data": True,
    "rivals": True,
    "retrain": True,
    "data": {"max_words": 0, "train_images": 20_000, "scored_images": 5000},
    "model": {
        "decoder": "pretrained",
        "tower": "int8",
        "prompt_gradient": False,
        "object_input": "features",
        "image_input": "none",
        "width": 256,
        "residual_graphs": True,
    },
    "train": {
        "batch_images": 4,
        "epochs": 6,
        "patience": 1,
        "chosen_by": "loss",
        "validation_images": 48,
        "learning_rate": 2e-3,
        "warmup_epochs": 0.2,
        "decay_epochs": 0.0,
        "average_weights": True,
        "label_smoothing": 0.0,
        "region_dropout": 0.5,
        "shapes": 2,
        # These two are for the graphs, which would soon tell one training photo from another.
        "projection_rate": 0.02,
        "feature_dropout": 0.3,
    },
    "curriculum": {"schedule": "none", "passes": 1, "review_epochs": 2, "review_batch_images": 4},
    "self_critical": {"epochs": 0, "batch_images": 4, "learning_rate": 5e-5},
    "decode": {"beam": 3, "length_penalty": 0.7, "no_repeat": -1, "batch_images": 32},
}

PAPER = {
    "preset": "dual_gcn:paper",
    "model": {"label_weights": "matrices"},
    "curriculum": {"schedule": "literal"},
}


def get_config(preset: str = "") -> ml_collections.ConfigDict:
    presets: dict = {"": SCENES, "pretrained": PRETRAINED, "small": SMALL, "paper": PAPER}
    return preset_config(preset, presets, SHARED)
