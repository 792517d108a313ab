"""A second family, with nothing of SmolVLM's: cells' colours for tokens, and a bigram decoder."""

import functools
import json

import jax.numpy as jnp
import numpy as np
from flax import nnx
from PIL import Image
from safetensors.numpy import save_file

from dgcn_jax.config.schema import DecodeConfig
from dgcn_jax.models.layers import Frozen
from dgcn_jax.pretrained import views
from dgcn_jax.pretrained.networks import GridNetwork, Loaded
from dgcn_jax.text.lengths import Limit
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.types import DecoderOutput, SearchState

WIDTH = 32


def save_bigram(folder, sentences):
    entries, random = Subwords.learn(sentences, 1).entries, np.random.default_rng(0)
    tokens = len(Subwords(entries))
    shapes = {"tower": (3, WIDTH), "embedding": (tokens, WIDTH), "head": (WIDTH, tokens)}
    arrays = {name: random.normal(0, 0.5, x).astype(np.float32) for name, x in shapes.items()}
    folder.mkdir()
    save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "bigram", "entries": entries}))
    normalisation = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))
    return folder


class Tokenizer(Subwords):
    kind, is_pretrained = "bigram", True


class Tower(nnx.Module):
    def __init__(self, checkpoint):
        self.kernel = nnx.Param(jnp.asarray(checkpoint["tower"]))

    def __call__(self, pixels):
        return pixels @ self.kernel[...]


class Decoder(nnx.Module):
    def __init__(self, tokens, lora_rank, rngs):
        self.embedding, self.head = Frozen.blank(tokens, WIDTH), Frozen.blank(WIDTH, tokens)
        self.lora = nnx.LoRA(WIDTH, lora_rank, tokens, rngs=rngs) if lora_rank else None

    def logits(self, memory, last):
        photo = memory.features.mean(axis=1, keepdims=True)
        hidden = jnp.tanh(self.embedding[...][last] + photo) + memory.output_bias
        logits = hidden @ self.head[...]
        return logits if self.lora is None else logits + self.lora(hidden)

    def __call__(self, memory, text, drop):
        attention = jnp.full((*text.inputs.shape, memory.mask.shape[1]), 1 / memory.mask.shape[1])
        return DecoderOutput(self.logits(memory, text.inputs), attention)

    def start(self, memory, beams, length):
        def step(state, tokens, position):
            return self.logits(memory, tokens), state

        return step, SearchState(jnp.zeros((len(memory.mask), beams)))


class Bigram:
    input_size, grid, width, checks_captions = 8, 2, WIDTH, False
    search, limit = DecodeConfig(beam=2, batch_images=4), Limit(words=6, tokens=8)

    def __init__(self, checkpoint):
        self.checkpoint, self.tokenizer = checkpoint, Tokenizer(checkpoint.config["entries"])

    def vision_tower(self, int8):
        network = GridNetwork(self.checkpoint, Tower(self.checkpoint), self.grid)
        view = functools.partial(views.squeezed, side=8, resample=Image.Resampling.BILINEAR)
        return Loaded(network, view)

    def decoder(self, lora_rank, rngs):
        return Decoder(len(self.tokenizer), lora_rank, rngs)

    def frozen(self, dtype, place):
        return {name: place(self.checkpoint[name].astype(dtype)) for name in ("embedding", "head")}

    def prompt(self, text):
        return {}

    def peft_adapter(self, lora, base, search, limit):
        return None
