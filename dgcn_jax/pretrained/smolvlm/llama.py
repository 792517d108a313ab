"""Llama's layers (Touvron et al., 2023), frozen, with LoRA (Hu et al., 2022).

Attributes have the checkpoint's names. Each array holds all layers along its first axis.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int, Shaped

from dgcn_jax.models.layers import MASKED, Frozen
from dgcn_jax.pretrained.smolvlm.products import frozen_product, held_product, low_rank_product

Hidden = Float[Array, "images tokens width"]
_KEPT = "kept"
"""All that a layer keeps for the backward pass. The rest is cheap to compute again."""


class Cache(NamedTuple):
    """Each lies as its product is fastest on a CPU."""

    keys: Float[Array, "*layers images key_heads depth tokens"]
    values: Float[Array, "*layers images key_heads tokens depth"]


class LlamaConfig(NamedTuple):
    layers: int
    width: int
    feedforward: int
    heads: int
    key_heads: int
    depth: int
    """The width of a head."""
    rotary_base: float
    epsilon: float

    @classmethod
    def of(cls, text_config: dict[str, Any]) -> Self:
        """Raises ValueError for a variant that these layers do not compute."""
        # Version 5 of `transformers` saves the rotary settings in a dictionary of their own.
        config = text_config | (text_config.get("rope_parameters") or {})
        usual = {"model_type": "llama", "hidden_act": "silu", "rope_type": "default"}
        usual |= dict.fromkeys(["rope_scaling", "attention_bias", "mlp_bias"], "")
        for name, value in usual.items():
            if (config.get(name) or value) != value:
                raise ValueError(f"its {name} is {config[name]}")
        width, heads = config["hidden_size"], config["num_attention_heads"]
        return cls(
            layers=config["num_hidden_layers"],
            width=width,
            feedforward=config["intermediate_size"],
            heads=heads,
            key_heads=config.get("num_key_value_heads") or heads,
            depth=config.get("head_dim") or width // heads,
            rotary_base=config["rope_theta"],
            epsilon=config["rms_norm_eps"],
        )


class RmsNorm(nnx.Module):
    def __init__(self, config: LlamaConfig, *layers: int) -> None:
        self.weight, self.epsilon = Frozen.blank(*layers, config.width), config.epsilon

    def __call__(self, x: Hidden) -> Hidden:
        exact = x.astype(jnp.float32)
        exact *= jax.lax.rsqrt(jnp.square(exact).mean(axis=-1, keepdims=True) + self.epsilon)
        return (self.weight[...] * exact).astype(x.dtype)


class _Projection(nnx.Module):
    def __init__(self, inputs: int, outputs: int, layers: int, rank: int, rngs: nnx.Rngs) -> None:
        def each_layer(draw: nnx.Initializer) -> nnx.Initializer:
            return lambda key, shape, dtype=jnp.float32: draw(key, (layers, *shape), dtype)

        first = each_layer(nnx.initializers.he_uniform(batch_axis=0))
        second = each_layer(nnx.initializers.zeros)
        self.weight = Frozen.blank(layers, inputs, outputs)
        self.adapter = (
            nnx.LoRA(inputs, rank, outputs, a_initializer=first, b_initializer=second, rngs=rngs)
            if rank
            else None
        )

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        y = frozen_product(x, self.weight[...])
        if self.adapter is not None:
            a, b = (
                part[...].astype(x.dtype) for part in (self.adapter.lora_a, self.adapter.lora_b)
            )
            y += low_rank_product(x, a, b)
        return checkpoint_name(y, _KEPT)


class _Attention(nnx.Module):
    """Each head of keys and values serves a group of query heads."""

    def __init__(self, config: LlamaConfig, rank: int, rngs: nnx.Rngs) -> None:
        self.key_heads, self.depth = config.key_heads, config.depth
        queries, keys = config.heads * config.depth, config.key_heads * config.depth
        self.q_proj = _Projection(config.width, queries, config.layers, rank, rngs)
        self.k_proj = _Projection(config.width, keys, config.layers, rank, rngs)
        self.v_proj = _Projection(config.width, keys, config.layers, rank, rngs)
        self.o_proj = _Projection(queries, config.width, config.layers, rank, rngs)

    def _split(self, x: Array) -> Float[Array, "images key_heads group tokens depth"]:
        return jnp.moveaxis(x.reshape(*x.shape[:2], self.key_heads, -1, self.depth), 1, 3)

    def __call__(
        self, x: Hidden, rotation: tuple[Array, Array], offsets: Array, past: Cache | None
    ) -> tuple[Hidden, Cache, Float[Array, "images tokens seen"]]:
        queries, new = (_rotated(self._split(f(x)), *rotation) for f in (self.q_proj, self.k_proj))
        queries, new = (checkpoint_name(one, _KEPT) for one in (queries * self.depth**-0.5, new))
        own = Cache(new[:, :, 0].swapaxes(2, 3), self._split(self.v_proj(x))[:, :, 0])
        # Part by part, since joining them would copy the whole cache at every step.
        parts = [own] if past is None else [past, own]
        rows = queries.reshape(len(x), self.key_heads, -1, self.depth)
        scores = [held_product("ikrd,ikds->ikrs", rows, part.keys) for part in parts]
        weights = jax.nn.softmax(jnp.concatenate(scores, axis=-1) + offsets).astype(x.dtype)
        shares = jnp.split(weights, [one.shape[3] for one in scores[:-1]], axis=-1)
        attended = sum(
            held_product("ikrs,iksd->ikrd", share, part.values)
            for share, part in zip(shares, parts, strict=True)
        )
        attended = jnp.moveaxis(jnp.reshape(attended, queries.shape), 3, 1)
        attended = checkpoint_name(attended.reshape(*x.shape[:2], -1), _KEPT)
        mean = weights.reshape(len(x), -1, x.shape[1], weights.shape[-1]).mean(axis=1)
        return self.o_proj(attended), own, mean


def _rotated(x: Float[Array, "... depth"], cosine: Array, sine: Array) -> Array:
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], -1)


class _Mlp(nnx.Module):
    def __init__(self, config: LlamaConfig, rank: int, rngs: nnx.Rngs) -> None:
        self.gate_proj = _Projection(config.width, config.feedforward, config.layers, rank, rngs)
        self.up_proj = _Projection(config.width, config.feedforward, config.layers, rank, rngs)
        self.down_proj = _Projection(config.feedforward, config.width, config.layers, rank, rngs)

    def __call__(self, x: Hidden) -> Hidden:
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Layers(nnx.Module):
    def __init__(self, config: LlamaConfig, rank: int, rngs: nnx.Rngs) -> None:
        self.depth, self.rotary_base = config.depth, config.rotary_base
        self.group = config.heads // config.key_heads
        self.input_layernorm = RmsNorm(config, config.layers)
        self.self_attn = _Attention(config, rank, rngs)
        self.post_attention_layernorm = RmsNorm(config, config.layers)
        self.mlp = _Mlp(config, rank, rngs)

    def __call__(
        self,
        x: Hidden,
        position: Int[Array, "images tokens"],
        visible: Shaped[Array, "images tokens seen"],
        past: Cache | None = None,
    ) -> tuple[Hidden, Cache, Float[Array, "images tokens seen"]]:
        """Also gives these tokens' keys and values, and the mean attention of all heads and layers.

        `seen` runs over the tokens of `past`, and then over these. A token that is `visible` n
        times gets the attention of n like it.
        """
        speeds = self.rotary_base ** -(np.arange(0, self.depth, 2) / self.depth)
        angle = position[:, None, None, :, None] * speeds.astype(np.float32)
        rotation = jnp.cos(angle).astype(x.dtype), jnp.sin(angle).astype(x.dtype)
        offsets = jnp.maximum(jnp.log(visible.astype(jnp.float32)), MASKED)
        offsets = jnp.tile(offsets[:, None], (self.group, 1))

        def one_layer(x: Hidden, own: tuple[Layers, Cache | None]) -> tuple[Hidden, tuple]:
            layer, past = own
            attended, *rest = layer.self_attn(layer.input_layernorm(x), rotation, offsets, past)
            x += attended
            return x + layer.mlp(layer.post_attention_layernorm(x)), tuple(rest)

        policy = jax.checkpoint_policies.save_only_these_names(_KEPT)
        lean = jax.checkpoint(one_layer, prevent_cse=False, policy=policy)
        x, (cache, weights) = jax.lax.scan(lean, x, (self, past))
        return x, cache, weights.mean(axis=0)
