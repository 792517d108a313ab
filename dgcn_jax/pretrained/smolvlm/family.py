"""A SmolVLM or SmolVLM2 checkpoint as a `Family`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from dgcn_jax.config.schema import DecodeConfig
from dgcn_jax.models.layers import Frozen
from dgcn_jax.pretrained import views
from dgcn_jax.pretrained.family import PeftAdapter
from dgcn_jax.pretrained.networks import GridNetwork, Loaded
from dgcn_jax.pretrained.smolvlm.decoder import SmolDecoder
from dgcn_jax.pretrained.smolvlm.llama import LlamaConfig
from dgcn_jax.pretrained.smolvlm.peft_layout import in_peft_layout
from dgcn_jax.pretrained.smolvlm.products import BITS
from dgcn_jax.pretrained.smolvlm.tokenizer import SmolTokenizer
from dgcn_jax.pretrained.smolvlm.vision import VisualTokens
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.runtime import bfloat16
from dgcn_jax.runtime.mesh import aligned_empty
from dgcn_jax.text.lengths import Limit
from dgcn_jax.types import PAD, Params
from dgcn_jax.values import ExtractorSpec

NAME = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
REVISION = "4cde9d208e19519c36917aa170fffc7e381aa0ad"
DIGEST = "c293c553f5b0ff4fd9a26dd179188e38a498bdf68bb282a42547c5f9e06a9ade"
PROMPT = "Provide a one-sentence caption for the provided image."
SEARCH = DecodeConfig(beam=3, length_penalty=0.3, batch_images=32, no_repeat=4, plain_sentence=True)
SEARCHES = {
    "smolvlm": dataclasses.replace(SEARCH, any_first_word=True),
    "idefics3": dataclasses.replace(SEARCH, length_penalty=0.7, no_repeat=3),
}
"""The first SmolVLM is terser, and would begin most captions with "In this image we can see"."""
LIMIT = Limit(words=42, tokens=63)
_TEXT = "model.text_model"
_PROMPT_STEP = 64
"""Tokens. A user's prompt is padded, since each length is compiled anew."""


class SmolVlm:
    limit = LIMIT

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.search = SEARCHES[checkpoint.config["model_type"]]
        try:
            self._llama = LlamaConfig.of(checkpoint.config["text_config"])
        except ValueError as error:
            raise checkpoint.refusal(f"has a language model unlike SmolVLM's ({error})") from error
        tower = checkpoint.config["vision_config"]
        self.input_size, self.width = tower["image_size"], self._llama.width
        self.grid = self.input_size // tower["patch_size"] // checkpoint.config["scale_factor"]

    @functools.cached_property
    def tokenizer(self) -> SmolTokenizer:
        return SmolTokenizer(self._checkpoint.file("tokenizer.json").read_bytes())

    @functools.cached_property
    def checks_captions(self) -> bool:
        """A folder that is a copy of the default counts as that."""
        revision = self._checkpoint.revision
        return revision == REVISION if revision else self._checkpoint.digest == DIGEST

    def vision_tower(self, int8: bool) -> Loaded:
        checkpoint = self._checkpoint
        tower = VisualTokens(checkpoint, bfloat16.on_device(), int8)
        # The processor first enlarges a photo to 2,048 pixels, which is slow and changes little.
        resample = checkpoint.preprocessing["resample"]
        view = functools.partial(views.squeezed, side=self.input_size, resample=resample)
        return Loaded(GridNetwork(checkpoint, tower, self.grid), view, compiles=not int8)

    def decoder(self, lora_rank: int, rngs: nnx.Rngs) -> SmolDecoder:
        return SmolDecoder(len(self.tokenizer), self._llama, lora_rank, rngs)

    def prompt(self, text: str) -> Params:
        before, after = self.tokenizer.prompt(text or PROMPT)
        if text:
            after = np.insert(after, 1, np.full(-len(after) % _PROMPT_STEP, PAD))
        return {"before_image": before, "after_image": after}

    def peft_adapter(
        self, lora: Params, base: ExtractorSpec, search: DecodeConfig, limit: Limit
    ) -> PeftAdapter | None:
        return in_peft_layout(lora, base, PROMPT, search, limit)

    def frozen(self, dtype: DTypeLike, place: Callable[[np.ndarray], Array]) -> Params:
        narrow = jax.default_backend() == "cpu" and bfloat16.on_device()
        return self.weights(dtype, place, narrow)

    def weights(
        self,
        dtype: DTypeLike = jnp.float32,
        place: Callable[[np.ndarray], Any] = jax.device_put,
        narrow: bool = False,
    ) -> Params:
        """If `narrow`, the matrices are held as the bits of bfloat16."""
        checkpoint, rows = self._checkpoint, self.tokenizer.checkpoint_ids
        tables = dict.fromkeys(["embedding", "head"], f"{_TEXT}.embed_tokens.weight")
        if not checkpoint.config.get("tie_word_embeddings"):
            tables["head"] = "lm_head.weight"

        def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
            as_bits = narrow and not name.endswith("norm.weight")
            array = aligned_empty(shape, jnp.bfloat16 if as_bits else dtype)
            if name in tables:
                table = array.T if name == "head" else array
                table[:] = checkpoint.as_stored(tables[name])[rows[: len(table)]]
            elif name.startswith("layers."):
                for n, layer in enumerate(array):
                    stored = name.replace("layers", f"layers.{n}")
                    layer[:] = checkpoint.as_stored(f"{_TEXT}.{stored}").T
            else:
                array[:] = checkpoint.as_stored(f"{_TEXT}.{name}")
            return array.view(BITS) if as_bits else array

        blanks = nnx.to_flat_state(nnx.state(self.decoder(0, nnx.Rngs()), Frozen))
        shapes = {".".join(map(str, path)): blank.shape for path, blank in blanks}
        prompt = self.prompt("")
        return {
            name: place(read(name, shape)) for name, shape in shapes.items() if name not in prompt
        }
