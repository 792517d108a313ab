"""A SmolVLM checkpoint as its decoder needs it: a tokenizer, shapes and the frozen arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from dgcn_jax.pretrained.smolvlm.decoder import SmolDecoder
from dgcn_jax.pretrained.smolvlm.llama import Frozen, LlamaConfig
from dgcn_jax.pretrained.smolvlm.tokenizer import SmolTokenizer
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.types import Params

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
REVISION = "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
MODEL_TYPE = "idefics3"
_TEXT = "model.text_model"


class Base:
    def __init__(self, checkpoint: Checkpoint) -> None:
        """Reads no weights yet."""
        self._checkpoint = checkpoint
        if (found := checkpoint.config.get("model_type")) != MODEL_TYPE:
            raise checkpoint.refusal(f"has the model_type {found!r}, not {MODEL_TYPE!r}")
        try:
            self.config = LlamaConfig.of(checkpoint.config["text_config"])
            self.tokenizer = SmolTokenizer(checkpoint.file("tokenizer.json").read_bytes())
        except KeyError as error:
            raise checkpoint.refusal(f"lacks {error} in its settings or tokenizer") from error
        except ValueError as error:
            raise checkpoint.refusal(f"has a language model unlike SmolVLM's ({error})") from error

    def decoder(self, rank: int, rngs: nnx.Rngs) -> SmolDecoder:
        return SmolDecoder(len(self.tokenizer), self.config, rank, rngs)

    def prompt(self, text: str) -> Params:
        """The decoder's two frozen arrays that are not weights."""
        before, after = self.tokenizer.prompt(text)
        return {"before_image": before, "after_image": after}

    def weights(
        self, dtype: DTypeLike = jnp.float32, place: Callable[[np.ndarray], Any] = jax.device_put
    ) -> Params:
        """Its other frozen arrays, by dotted name. Each is placed before the next is read."""
        checkpoint, rows = self._checkpoint, self.tokenizer.checkpoint_ids

        def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
            if name in ("embedding", "head"):
                stored = "lm_head" if name == "head" else f"{_TEXT}.embed_tokens"
                return checkpoint[f"{stored}.weight"][rows[: shape[0]]].astype(dtype, copy=False)
            if not name.startswith("layers."):
                return checkpoint[f"{_TEXT}.{name}"].astype(dtype)
            array = np.empty(shape, dtype)
            for n in range(len(array)):
                array[n] = checkpoint[f"{_TEXT}.layers.{n}{name.removeprefix('layers')}"]
            return array

        blanks = nnx.to_flat_state(nnx.state(self.decoder(0, nnx.Rngs()), Frozen))
        shapes = {".".join(map(str, path)): blank.shape for path, blank in blanks}
        return {
            name: jax.block_until_ready(place(read(name, shape)))
            for name, shape in shapes.items()
            if name not in self.prompt("")
        }
