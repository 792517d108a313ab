"""SigLIP's two towers (Zhai et al., 2023): a photo's patches and embedding, and a sentence's."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int
from tokenizers import Tokenizer

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.siglip_8bit import eight_bit_layers
from dgcn_jax.pretrained.weights import Checkpoint
from dgcn_jax.runtime import bfloat16

MANY_TOKENS = 512
_EMBEDDINGS = "text_model.embeddings"


@functools.partial(jax.jit, static_argnums=1)
def _rounded(x: Array, dtype: DTypeLike) -> Array:
    """To bfloat16's digits. XLA may skip a cast there and back."""
    return jax.lax.reduce_precision(x, 8, 7) if dtype == jnp.float32 else x.astype(dtype)


class _Linear(nnx.Module):
    """It sums in float32. A `rounded` type holds its factors, which get bfloat16's digits."""

    def __init__(self, checkpoint: Checkpoint, name: str, rounded: DTypeLike | None = None) -> None:
        kernel, self.rounded = jax.device_put(checkpoint[f"{name}.weight"]), rounded
        self.kernel = nnx.Param(_rounded(kernel, rounded) if rounded else kernel)
        self.bias = nnx.Param(jax.device_put(checkpoint[f"{name}.bias"]))

    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        product = jnp.einsum(
            "ti,oi->to",
            _rounded(x, self.rounded) if self.rounded else x,
            self.kernel[...],
            precision="default" if self.rounded else None,
            preferred_element_type=jnp.float32,
        )
        return product + self.bias[...]


def _attention(*parts: Float[Array, "items heads tokens depth"]) -> Array:
    """Of queries, keys and values. A CPU's cache holds a large photo's scores of one head."""

    def attend(query: Array, key: Array, value: Array) -> Array:
        return jax.nn.softmax(query * query.shape[-1] ** -0.5 @ key.swapaxes(-1, -2)) @ value

    if jax.default_backend() != "cpu" or parts[0].shape[2] <= MANY_TOKENS:
        return attend(*parts)
    heads = [part.reshape(-1, *part.shape[2:]) for part in parts]
    return jax.lax.map(lambda head: attend(*head), heads).reshape(parts[0].shape)


class Layer(nnx.Module):
    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str,
        heads: int,
        epsilon: float,
        rounded: DTypeLike | None = None,
    ) -> None:
        def linear(part: str) -> _Linear:
            return _Linear(checkpoint, f"{name}.{part}", rounded)

        self.heads = heads
        self.attention_norm = checkpoint.layer_norm(f"{name}.layer_norm1", epsilon)
        self.query = linear("self_attn.q_proj")
        self.key = linear("self_attn.k_proj")
        self.value = linear("self_attn.v_proj")
        self.output = linear("self_attn.out_proj")
        self.mlp_norm = checkpoint.layer_norm(f"{name}.layer_norm2", epsilon)
        self.expand = linear("mlp.fc1")
        self.contract = linear("mlp.fc2")

    def __call__(
        self, x: Float[Array, "tokens width"], items: int, wanted: slice = slice(None)
    ) -> Float[Array, "wanted width"]:
        """`x` has the tokens of several photos or sentences, end to end."""
        normed, x = self.attention_norm(x), x[wanted]
        query, key, value = (
            part.reshape(items, len(part) // items, self.heads, -1).swapaxes(1, 2)
            for part in (self.query(normed[wanted]), self.key(normed), self.value(normed))
        )
        x = x + self.output(_attention(query, key, value).swapaxes(1, 2).reshape(x.shape))
        return x + self.contract(jax.nn.gelu(self.expand(self.mlp_norm(x)), approximate=True))


class _Layers(nnx.Module):
    def __init__(
        self, checkpoint: Checkpoint, names: list[str], heads: int, epsilon: float, rounds: bool
    ) -> None:
        rounded = (jnp.bfloat16 if bfloat16.on_device() else jnp.float32) if rounds else None
        self.layers = nnx.List(Layer(checkpoint, name, heads, epsilon, rounded) for name in names)

    def __call__(self, x: Float[Array, "photos patches width"]) -> Array:
        tokens, traced_once = x.reshape(-1, x.shape[-1]), jax.jit(Layer.__call__, static_argnums=2)
        for layer in self.layers:
            tokens = traced_once(layer, tokens, len(x))
        return tokens.reshape(x.shape)


class _Pooling(nnx.Module):
    """The head's attention: one learned query sums up the photo for comparison with text."""

    def __init__(self, checkpoint: Checkpoint, name: str, heads: int) -> None:
        kernels = np.split(checkpoint[f"{name}.attention.in_proj_weight"], 3)
        biases = np.split(checkpoint[f"{name}.attention.in_proj_bias"], 3)
        query = (kernels[0] @ checkpoint[f"{name}.probe"].ravel() + biases[0]).reshape(heads, -1)
        keys, values = (kernel.reshape(*query.shape, -1) for kernel in kernels[1:])
        # The query is fixed, so it folds into the keys' kernel. Their bias shifts all scores alike.
        scores = np.einsum("hd,hdi->ih", query * query.shape[1] ** -0.5, keys)
        self.scores, self.values, self.bias = (
            nnx.Param(jax.device_put(array)) for array in (scores, values, biases[2])
        )
        self.output = _Linear(checkpoint, f"{name}.attention.out_proj")

    def __call__(self, x: Float[Array, "photos patches width"]) -> Float[Array, "photos width"]:
        means = jax.nn.softmax(x @ self.scores[...], axis=1).swapaxes(1, 2) @ x
        values = jnp.einsum("phi,hdi->phd", means, self.values[...])
        return self.output(values.reshape(len(x), -1) + self.bias[...])


class _Embedding(nnx.Module):
    """The whole head, whose output SigLIP compares with text, scaled to unit length."""

    def __init__(self, checkpoint: Checkpoint, name: str, heads: int, epsilon: float) -> None:
        self.pool = _Pooling(checkpoint, name, heads)
        self.norm = checkpoint.layer_norm(f"{name}.layernorm", epsilon)
        self.expand = _Linear(checkpoint, f"{name}.mlp.fc1")
        self.contract = _Linear(checkpoint, f"{name}.mlp.fc2")

    def __call__(
        self, maps: Float[Array, "photos rows rows width"]
    ) -> Float[Array, "photos width"]:
        x = self.pool(maps.reshape(len(maps), -1, maps.shape[-1]))
        x += self.contract(jax.nn.gelu(self.expand(self.norm(x)), approximate=True))
        return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


class Siglip(nnx.Module):
    """Normalised pixels to a map of patch features, each followed by the photo's if `pooled`.

    If it `embeds`, it has `embed` for that map. If it `rounds`, its layers multiply in bfloat16.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        pooled: bool = False,
        embeds: bool = False,
        rounds: bool = False,
        eight_bit: bool = False,
        usual_heads: int = 12,
    ) -> None:
        # The published config leaves out what equals the base model's defaults.
        config = checkpoint.config.get("vision_config", checkpoint.config)
        heads = config.get("num_attention_heads", usual_heads)
        epsilon = config.get("layer_norm_eps", 1e-6)
        if (activation := config.get("hidden_act", "gelu_pytorch_tanh")) != "gelu_pytorch_tanh":
            raise checkpoint.refusal(f"uses the activation {activation}, not gelu_pytorch_tanh")
        prefix = checkpoint.prefix_of("embeddings.patch_embedding.weight")
        kernel = checkpoint[f"{prefix}embeddings.patch_embedding.weight"]
        self.patch, self.input_size = kernel.shape[-1], config.get("image_size", 224)
        kernel = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        offsets = checkpoint[f"{prefix}embeddings.position_embedding.weight"]
        offsets = offsets + checkpoint[f"{prefix}embeddings.patch_embedding.bias"]
        self.kernel, self.offsets = map(nnx.Param, jax.device_put((kernel, offsets)))
        names = [f"{prefix}encoder.layers.{i}" for i in range(config.get("num_hidden_layers", 12))]
        self.layers = (
            eight_bit_layers(checkpoint, names, heads, epsilon)
            if eight_bit
            else _Layers(checkpoint, names, heads, epsilon, rounds)
        )
        self.norm = checkpoint.layer_norm(f"{prefix}post_layernorm", epsilon)
        self.pool = _Pooling(checkpoint, f"{prefix}head", heads) if pooled else None
        self.embed = _Embedding(checkpoint, f"{prefix}head", heads, epsilon) if embeds else None

    def __call__(
        self, pixels: Float[Array, "photos side side 3"]
    ) -> Float[Array, "photos rows rows width"]:
        """What surrounds the layers is compiled by itself, since 8-bit ones run outside JAX."""
        return self._map(self.layers(self._patches(pixels)))

    @jax.jit
    def _patches(self, pixels: Array) -> Float[Array, "photos patches width"]:
        photos, rows = len(pixels), pixels.shape[1] // self.patch
        pixels = pixels[:, : rows * self.patch, : rows * self.patch]
        patches = pixels.reshape(photos, rows, self.patch, rows, -1).swapaxes(2, 3)
        return patches.reshape(photos, rows * rows, -1) @ self.kernel[...] + self.offsets[...]

    @jax.jit
    def _map(self, x: Array) -> Array:
        x, rows = self.norm(x), self.input_size // self.patch
        if self.pool is not None:
            x = jnp.concatenate([x, jnp.broadcast_to(self.pool(x)[:, None], x.shape)], axis=-1)
        return x.reshape(len(x), rows, rows, -1)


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
