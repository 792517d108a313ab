"""SigLIP's text tower (Zhai et al., 2023), whose vectors are compared with the photos'."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int
from tokenizers import Tokenizer

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.siglip import Layer
from dgcn_jax.pretrained.weights import Checkpoint

_EMBEDDINGS = "text_model.embeddings"


def token_ids(checkpoint: Checkpoint, sentences: Sequence[str]) -> Int[np.ndarray, "n length"]:
    """Always of the full length: the tower was trained with no mask, and computes in the padding.

    The checkpoint's tokenizer drops punctuation.
    """
    if f"{_EMBEDDINGS}.position_embedding.weight" not in checkpoint:
        raise DgcnError(
            f"The checkpoint {checkpoint.folder} has no text tower, so it cannot embed sentences. "
            "Give `weights` a whole SigLIP model."
        )
    length = len(checkpoint[f"{_EMBEDDINGS}.position_embedding.weight"])
    tokenizer = Tokenizer.from_file(str(checkpoint.file("tokenizer.json")))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=(tokenizer.padding or {}).get("pad_id", 1))
    return np.array([tokenizer.encode(text.lower()).ids for text in sentences], np.int32)


class TextTower(nnx.Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.config.get("text_config", {})
        heads, epsilon = config.get("num_attention_heads", 12), config.get("layer_norm_eps", 1e-6)
        self.tokens, self.positions = (
            nnx.Param(jnp.asarray(checkpoint[f"{_EMBEDDINGS}.{name}_embedding.weight"]))
            for name in ("token", "position")
        )
        self.layers = nnx.List(
            Layer(checkpoint, f"text_model.encoder.layers.{i}", heads, epsilon)
            for i in range(config.get("num_hidden_layers", 12))
        )
        self.norm = checkpoint.layer_norm("text_model.final_layer_norm", epsilon)
        self.head = checkpoint.linear("text_model.head")

    def __call__(self, ids: Int[Array, "sentences length"]) -> Float[Array, "sentences width"]:
        """Unit vectors, read from the last position. The last layer computes no other."""
        sentences, length = ids.shape
        x = (self.tokens[...][ids] + self.positions[...]).reshape(ids.size, -1)
        *first, last = self.layers
        for layer in first:
            x = layer(x, sentences)
        x = self.head(self.norm(last(x, sentences, slice(length - 1, None, length))))
        return x / jnp.linalg.norm(x, axis=-1, keepdims=True)
