"""A SmolVLM checkpoint as a model needs it: a tokenizer, shapes and the frozen arrays."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.layers import Frozen
from dgcn_jax.models.model import FeatureScale
from dgcn_jax.pretrained.smolvlm.decoder import SmolDecoder
from dgcn_jax.pretrained.smolvlm.llama import LlamaConfig
from dgcn_jax.pretrained.smolvlm.model import AdaptedModel
from dgcn_jax.pretrained.smolvlm.plain_caption import PROMPT
from dgcn_jax.pretrained.smolvlm.products import BITS
from dgcn_jax.pretrained.smolvlm.tokenizer import SmolTokenizer
from dgcn_jax.pretrained.weights import SMOLVLM, checkpoint_of, pinned
from dgcn_jax.runtime import bfloat16
from dgcn_jax.runtime.mesh import Mesh, aligned_empty
from dgcn_jax.storage.files import user_path
from dgcn_jax.types import PAD, Params
from dgcn_jax.values import ExtractorSpec

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
REVISION = "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
MODEL_TYPE = "idefics3"
_TEXT = "model.text_model"
_PROMPT_STEP = 64
"""Tokens. A user's prompt is padded, since each length is compiled anew."""


class Base:
    def __init__(self, spec: ExtractorSpec) -> None:
        """Reads no weights yet. `spec` names them, and is also that of the visual tokens."""
        self._checkpoint = checkpoint = checkpoint_of(spec)
        if (found := checkpoint.config.get("model_type")) != MODEL_TYPE:
            raise checkpoint.refusal(f"has the model_type {found!r}, not {MODEL_TYPE!r}")
        try:
            self.config = LlamaConfig.of(checkpoint.config["text_config"])
            self.tokenizer = SmolTokenizer(checkpoint.file("tokenizer.json").read_bytes())
            tower, merged = checkpoint.config["vision_config"], checkpoint.config["scale_factor"]
            side, patch = tower["image_size"], tower["patch_size"]
        except KeyError as error:
            raise checkpoint.refusal(f"lacks {error} in its settings or tokenizer") from error
        except ValueError as error:
            raise checkpoint.refusal(f"has a language model unlike SmolVLM's ({error})") from error
        grid = side // patch // merged
        self.spec = dataclasses.replace(spec, input_size=side, grid=grid, form=None)
        self.version = spec.version
        self.regions = grid**2
        self._placed: dict[tuple, Params] = {}

    @classmethod
    def named(cls, name: str | Path | None = None) -> Self:
        """From a folder, or OWNER/NAME[@COMMIT] on the model hub. Ours has a pinned commit."""
        if (folder := user_path(name or NAME)).is_dir():
            return cls(pinned(ExtractorSpec(SMOLVLM, str(folder.resolve()), 0)))
        name, _, revision = str(name or NAME).partition("@")
        revision = revision or REVISION * (name.lower() == NAME.lower())
        return cls(pinned(ExtractorSpec(SMOLVLM, name, 0, revision=revision or None)))

    def decoder(self, rank: int, rngs: nnx.Rngs) -> SmolDecoder:
        return SmolDecoder(len(self.tokenizer), self.config, rank, rngs)

    def model(
        self, config: ModelConfig, scale: FeatureScale, node_scale: FeatureScale, rngs: nnx.Rngs
    ) -> AdaptedModel:
        decoder = self.decoder(config.adapter_rank, rngs)
        return AdaptedModel(decoder, config, scale, node_scale, rngs)

    def frozen(self, dtype: DTypeLike, mesh: Mesh, prompt: str = "") -> Params:
        """On the devices, where all models on this base share one copy of the weights."""
        narrow = jax.default_backend() == "cpu" and bfloat16.on_device()
        key = dtype, mesh.replicated, mesh.config.shard_weights
        if key not in self._placed:
            self._placed[key] = self.weights(dtype, mesh.adopt, narrow)
        arrays = self._placed[key] | mesh.replicate(self.prompt(prompt))
        return {f"decoder.{name}": array for name, array in arrays.items()}

    def prompt(self, text: str) -> Params:
        """The decoder's two frozen arrays that are not weights. With no `text`, for a caption."""
        before, after = self.tokenizer.prompt(text or PROMPT)
        if text:
            after = np.insert(after, 1, np.full(-len(after) % _PROMPT_STEP, PAD))
        return {"before_image": before, "after_image": after}

    def weights(
        self,
        dtype: DTypeLike = jnp.float32,
        place: Callable[[np.ndarray], Any] = jax.device_put,
        narrow: bool = False,
    ) -> Params:
        """Its other frozen arrays, by dotted name.

        If `narrow`, the matrices are held as the bits of bfloat16, as they were published.
        """
        checkpoint, rows = self._checkpoint, self.tokenizer.checkpoint_ids

        def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
            as_bits = narrow and not name.endswith("norm.weight")
            array = aligned_empty(shape, jnp.bfloat16 if as_bits else dtype)
            if name in ("embedding", "head"):
                stored = "lm_head" if name == "head" else f"{_TEXT}.embed_tokens"
                array[:] = checkpoint.as_stored(f"{stored}.weight")[rows[: len(array)]]
            elif name.startswith("layers."):
                for n, layer in enumerate(array):
                    layer[:] = checkpoint.as_stored(
                        f"{_TEXT}.{name}".replace("layers", f"layers.{n}")
                    )
            else:
                array[:] = checkpoint.as_stored(f"{_TEXT}.{name}")
            return array.view(BITS) if as_bits else array

        blanks = nnx.to_flat_state(nnx.state(self.decoder(0, nnx.Rngs()), Frozen))
        shapes = {".".join(map(str, path)): blank.shape for path, blank in blanks}
        prompt = self.prompt("")
        return {
            name: place(read(name, shape)) for name, shape in shapes.items() if name not in prompt
        }
