"""A gated graph network with context-aware attention and a visual-gated LSTM.

Presets: none (the built-in scenes), `small` (thousands of photos on a laptop) and `paper`.
"""

import ml_collections

from dgcn_jax.config import preset_config

METHOD = {
    "data": {"words": "alphabetic"},
    "model": {"encoder": "gated_graph", "decoder": "gated_lstm"},
    "train": {"label_smoothing": 0.0, "side_by_side": True},
    "curriculum": {"schedule": "none"},
    "self_critical": {"epochs": 0},
}

SCENES = {
    "preset": "context_attention:",
    "data": {"scenes": 4000, "min_word_count": 0},
    # A CNN's cell knows roughly where it lies, and a scene's thumbnail does not.
    "model": {
        "width": 64,
        "embedding": 64,
        "attention_width": 64,
        "dropout": 0.0,
        "box_positions": True,
    },
    "train": {
        "batch_images": 16,
        "epochs": 20,
        "decay_epochs": 20.0,
        "patience": 20,
        "learning_rate": 3e-3,
        "shapes": 1,
    },
    "decode": {"beam": 3, "batch_images": 100},
    "log": {"meteor": False},
}

SMALL = {
    "preset": "context_attention:small",
    "fit_to_data": True,
    "retrain": True,
    "sentences": {"epochs": 8},
    "data": {"words": "subwords", "min_word_count": 0, "max_words": 0},
    "model": {
        "width": 256,
        "embedding": 256,
        "attention_width": 128,
        "dropout": 0.2,
        "residual_graphs": True,
        "image_embedding": True,
    },
    "train": {
        "batch_images": 16,
        "epochs": 6,
        "decay_epochs": 6.0,
        "learning_rate": 3e-3,
        # At the full rate, the projected features saturate their tanh within three epochs.
        "projection_rate": 0.1,
        "weight_decay": 0.1,
        "unigram_bias": True,
    },
    "self_critical": {
        "epochs": 2,
        "batch_images": 16,
        "learning_rate": 1e-4,
        "temperature": 0.5,
        "repeat_penalty": 1.0,
    },
    "decode": {"beam": 3, "length_penalty": 0.7, "no_repeat": -1},
}

PAPER = {
    "preset": "context_attention:paper",
    "data": {"max_words": 30},
    "model": {"embedding": 512, "dropout": 0.5},
    "train": {
        "batch_images": 64,
        "epochs": 30,
        "patience": 10,
        "learning_rate": 5e-4,
        "warmup_epochs": 0.0,
        "decay_epochs": 0.0,
        "l2": 1e-6,
    },
    "fine_tune": {"epochs": 50},
}


def get_config(preset: str = "") -> ml_collections.ConfigDict:
    return preset_config(preset, {"": SCENES, "small": SMALL, "paper": PAPER}, METHOD)
