"""Tiny models, batches and data sets for tests."""

import base64
import dataclasses
import os

import jax
import numpy as np

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.data.source import Source
from dgcn_jax.models.model import Architecture, Sizes
from dgcn_jax.models.scratch import ScratchModel
from dgcn_jax.text.vocabulary import Vocabulary
from dgcn_jax.types import UNKNOWN, Images

SEED = int(os.environ.get("DGCN_TEST_SEED", 0))
"""Of every model that the tests train. No test may lean on what one seed happens to learn."""
FEATURES, WORDS = 10, 12
MODEL = ModelConfig(
    neighbours=3,
    width=8,
    heads=2,
    feedforward=12,
    embedding=6,
    encoder_layers=1,
    decoder_layers=2,
    dropout=0.0,
    attention_width=5,
)
SIZE_FLAGS = [
    "--config.model.width=16",
    "--config.model.heads=2",
    "--config.model.feedforward=16",
    "--config.model.embedding=16",
    "--config.model.attention_width=8",
    "--config.model.encoder_layers=0",
    "--config.model.decoder_layers=1",
    "--config.train.shapes=1",
    "--config.log.meteor=False",
    "--config.log.report=False",
]
TINY_FLAGS = [*SIZE_FLAGS, f"--config.seed={SEED}"]


def architecture_of(config, sizes):
    tokenizer = Vocabulary([f"w{n}" for n in range(UNKNOWN + 1, sizes.vocab_size)])
    return Architecture(ScratchModel(config, tokenizer, sizes, Source("imported")))


def random_model(seed=0, words=WORDS, **changes):
    """An architecture with weights that are all random, biases and gains included."""
    architecture = architecture_of(dataclasses.replace(MODEL, **changes), Sizes(FEATURES, 9, words))
    random = np.random.default_rng(seed)
    params = {
        name: random.normal(0, 0.5, shape).astype(np.float32)
        for name, shape in architecture.shapes.items()
    }
    params["feature_spread"] = 1 + np.abs(params["feature_spread"])
    if "node_spread" in params:
        params["node_spread"] = 1 + np.abs(params["node_spread"])
    return architecture, params


def random_boxes(random, count):
    corners = random.uniform(0, 100, (count, 2, 2))
    return np.sort(corners, axis=1).reshape(count, 4).astype(np.float32)


def random_images(counts, regions, seed=0):
    random = np.random.default_rng(seed)
    return Images(
        features=random.normal(size=(len(counts), regions, FEATURES)).astype(np.float16),
        boxes=np.stack([random_boxes(random, regions) for _ in counts]),
        mask=np.arange(regions) < np.array(counts)[:, None],
        size=np.full((len(counts), 2), 100, np.float32),
        neighbours=random.normal(size=(len(counts), 3, FEATURES)).astype(np.float16),
        embedding=random.normal(size=(len(counts), FEATURES)).astype(np.float16),
    )


def assert_trees_close(first, second, tolerance=1e-5):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance, rtol=tolerance), first, second
    )


def tsv_row(image_id, features, boxes, size=(100, 100)):
    encoded = [base64.b64encode(np.asarray(x, "f4").tobytes()).decode() for x in (boxes, features)]
    return "\t".join(map(str, [image_id, *size, len(boxes), *encoded])) + "\r\n"
