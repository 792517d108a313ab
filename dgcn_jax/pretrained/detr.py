"""The DETR object detector (Carion et al., 2020), for photos on a padded canvas."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from dgcn_jax.pretrained.resnet import Extents, Maps, ResNet, inside
from dgcn_jax.pretrained.weights import Checkpoint

Tokens = Float[Array, "photos tokens width"]
Cells = Float[Array, "photos cells width"]
CellMask = Bool[Array, "photos cells"]

_EPSILON = 1e-5
_ASSUMED = {"activation_function": "relu", "position_embedding_type": "sine", "dilation": False}


class Detections(NamedTuple):
    logits: Float[Array, "photos queries classes"]
    """The last class is "no object"."""
    boxes: Float[Array, "photos queries 4"]
    """x1, y1, x2, y2 as shares of the photo. They may reach past its edge."""
    maps: Maps
    """The backbone's."""
    extents: Extents


class _Attention(nnx.Module):
    """Attention, added to its input and normalised."""

    def __init__(self, checkpoint: Checkpoint, name: str, heads: int) -> None:
        self.heads = heads
        self.query = checkpoint.linear(f"{name}.q_proj")
        self.key = checkpoint.linear(f"{name}.k_proj")
        self.value = checkpoint.linear(f"{name}.v_proj")
        self.output = checkpoint.linear(f"{name}.out_proj")
        self.norm = checkpoint.layer_norm(f"{name}_layer_norm", _EPSILON)

    def __call__(
        self, x: Tokens, places: Tokens, source: Cells, source_places: Cells, mask: CellMask | None
    ) -> Tokens:
        """Positions are added to queries and keys, and not to values."""
        query, key, value = (
            y.reshape(*y.shape[:2], self.heads, -1).swapaxes(1, 2)
            for y in (self.query(x + places), self.key(source + source_places), self.value(source))
        )
        scores = query * query.shape[-1] ** -0.5 @ key.swapaxes(2, 3)
        if mask is not None:
            scores = jnp.where(mask[:, None, None], scores, -jnp.inf)
        attended = (jax.nn.softmax(scores) @ value).swapaxes(1, 2).reshape(x.shape)
        return self.norm(x + self.output(attended))


class _Layer(nnx.Module):
    """The encoder's or the decoder's. Only the decoder's has cross-attention, to the cells."""

    def __init__(self, checkpoint: Checkpoint, side: str, index: int) -> None:
        name, heads = f"model.{side}.layers.{index}", checkpoint.config[f"{side}_attention_heads"]
        self.self_attention = _Attention(checkpoint, f"{name}.self_attn", heads)
        if side == "decoder":
            self.cross_attention = _Attention(checkpoint, f"{name}.encoder_attn", heads)
        self.expand = checkpoint.linear(f"{name}.fc1")
        self.contract = checkpoint.linear(f"{name}.fc2")
        self.norm = checkpoint.layer_norm(f"{name}.final_layer_norm", _EPSILON)

    def feed_forward(self, x: Tokens) -> Tokens:
        return self.norm(x + self.contract(jax.nn.relu(self.expand(x))))


def _sine_places(maps: Maps, extents: Extents) -> Maps:
    """Sines and cosines of the row, then of the column, each as a share of the photo's extent."""
    rows, columns, width = maps.shape[1:]
    periods = 10_000 ** jnp.linspace(0, 1, width // 4, endpoint=False)
    counts = jnp.moveaxis(jnp.indices((rows, columns)) + 1, 0, -1)
    angles = (2 * jnp.pi * counts / extents[:, None, None])[..., None] / periods
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(maps.shape)


class Detr(nnx.Module):
    """Normalised pixels to a class and a box for each object query."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.config
        for setting, assumed in _ASSUMED.items():
            if config.get(setting, assumed) != assumed:
                raise checkpoint.refusal(f"has {setting} = {config[setting]}, not {assumed}")
        backbone = config.get("backbone_config") or {}
        self.backbone = ResNet(checkpoint, backbone if "depths" in backbone else {})
        self.project = checkpoint.linear("model.input_projection")
        self.encoder, self.decoder = (
            nnx.List(_Layer(checkpoint, side, i) for i in range(config[f"{side}_layers"]))
            for side in ("encoder", "decoder")
        )
        self.queries = nnx.Param(jnp.asarray(checkpoint["model.query_position_embeddings.weight"]))
        self.norm = checkpoint.layer_norm("model.decoder.layernorm", _EPSILON)
        self.classify = checkpoint.linear("class_labels_classifier")
        self.locate = nnx.List(checkpoint.linear(f"bbox_predictor.layers.{i}") for i in range(3))

    def __call__(
        self, pixels: Float[Array, "photos height breadth 3"], extents: Extents
    ) -> Detections:
        maps, map_extents = self.backbone.padded(pixels, extents)
        assert map_extents is not None
        projected = self.project(maps)
        mask = inside(maps, map_extents).reshape(len(maps), -1)
        cells = projected.reshape(*mask.shape, -1)
        places = _sine_places(projected, map_extents).reshape(cells.shape)
        for layer in self.encoder:
            cells = layer.feed_forward(layer.self_attention(cells, places, cells, places, mask))

        queries = self.queries[...][None]
        x = jnp.zeros((len(maps), *queries.shape[1:]))
        for layer in self.decoder:
            x = layer.self_attention(x, queries, x, queries, None)
            x = layer.feed_forward(layer.cross_attention(x, queries, cells, places, mask))
        x = self.norm(x)

        hidden = jax.nn.relu(self.locate[1](jax.nn.relu(self.locate[0](x))))
        centres, sizes = jnp.split(jax.nn.sigmoid(self.locate[2](hidden)), 2, axis=-1)
        boxes = jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)
        return Detections(self.classify(x), boxes, maps, map_extents)


def pool_boxes(
    maps: Maps, extents: Extents, boxes: Float[Array, "photos regions 4"]
) -> Float[Array, "photos regions width"]:
    """The mean of each map under each box, a cell counting by the area that is covered."""

    def weights(axis: int, start: Array, end: Array) -> Float[Array, "photos regions cells"]:
        extent, cell = extents[:, axis, None, None], jnp.arange(maps.shape[axis + 1])
        # A box without area takes the cell that it lies in.
        start = jnp.minimum(start[..., None] * extent, extent - 1e-3)
        end = jnp.maximum(end[..., None] * extent, start + 1e-3)
        covered = jnp.maximum(jnp.minimum(end, cell + 1) - jnp.maximum(start, cell), 0)
        covered = jnp.where(cell < extent, covered, 0)
        return covered / covered.sum(axis=-1, keepdims=True)

    x1, y1, x2, y2 = jnp.unstack(boxes, axis=-1)
    return jnp.einsum("pnr,pnc,prcw->pnw", weights(0, y1, y2), weights(1, x1, x2), maps)
