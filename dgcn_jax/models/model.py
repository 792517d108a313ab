"""An encoder and a decoder as one model, whose weights are a flat dictionary of arrays."""

import functools
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from dgcn_jax.config.imported import import_class
from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.decoders.context_attention import VisualGatedCell
from dgcn_jax.models.decoders.recurrent import RecurrentDecoder
from dgcn_jax.models.decoders.top_down import TopDownCell
from dgcn_jax.models.decoders.transformer import TransformerDecoder
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.encoders.dual_gcn import DualGcnEncoder
from dgcn_jax.models.encoders.gated_graph import GatedGraphEncoder
from dgcn_jax.models.layers import ZeroGate
from dgcn_jax.models.linear import Linear
from dgcn_jax.types import Decoder, Dropout, Encoder, Images, Memory, Params, Tensor

ENCODERS: dict[str, Callable[[int, int, ModelConfig, nnx.Rngs], Encoder]] = {
    "dual_gcn": DualGcnEncoder,
    "gated_graph": GatedGraphEncoder,
}
"""Each takes the feature width and the most regions that an image has."""
DECODERS: dict[str, Callable[[int, ModelConfig, nnx.Rngs], Decoder]] = {
    "transformer": TransformerDecoder,
    "lstm": functools.partial(RecurrentDecoder, TopDownCell),
    "gated_lstm": functools.partial(RecurrentDecoder, VisualGatedCell),
}
"""Each takes the number of words."""


EXACT = ("feature_mean", "feature_spread", "node_mean", "node_spread", "decoder.words.bias")
"""Weights that are used in float32 whatever the model computes in."""

STORED_NAMES = {
    ".self_attention": ".words",
    ".cross_attention": ".regions",
    ".attention_lstm": ".looking",
    ".language_lstm": ".speaking",
}
"""What checkpoints and exported models call these layers."""


def _stored_name(path: tuple) -> str:
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    return functools.reduce(lambda text, pair: text.replace(*pair), STORED_NAMES.items(), name)


class Sizes(NamedTuple):
    """What the data decides of a model."""

    features: int
    regions: int
    words: int
    sentences: bool = False


class FeatureScale(NamedTuple):
    """Brings any extractor's features to about zero mean and unit spread."""

    mean: Float[np.ndarray, " feature"]
    spread: Float[np.ndarray, " feature"]

    @classmethod
    def none(cls, width: int) -> "FeatureScale":
        return cls(np.zeros(width, np.float32), np.ones(width, np.float32))

    @classmethod
    def of(cls, images: Iterable[Float[np.ndarray, "regions feature"]]) -> "FeatureScale":
        count, total, squares = 0, np.zeros(1), np.zeros(1)
        for regions in (image.astype(np.float64) for image in images):
            count += len(regions)
            total, squares = total + regions.sum(axis=0), squares + (regions**2).sum(axis=0)
        variance = np.maximum(squares / count - (total / count) ** 2, 0)
        # The floor keeps a channel that is nearly always silent from being blown up.
        spread = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
        return cls((total / count).astype(np.float32), spread.astype(np.float32))


class ImageEmbedding(nnx.Module):
    """Ours: the whole image's vector, through two layers, to be added to every region."""

    def __init__(self, features: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.project = Linear(features, config.width, rngs)
        self.output = Linear(config.width, config.width, rngs)

    def __call__(self, embedding: Array, drop: Dropout) -> Float[Array, "images 1 width"]:
        return self.output(drop(jax.nn.relu(self.project(embedding))))[:, None]


class Model(nnx.Module):
    def __init__(
        self,
        config: ModelConfig,
        sizes: Sizes,
        scale: FeatureScale,
        node_scale: FeatureScale,
        rngs: nnx.Rngs,
    ) -> None:
        """The scales are stored with the weights, and never trained."""
        self.feature_mean, self.feature_spread = (nnx.Param(jnp.asarray(x)) for x in scale)
        encoder = ENCODERS.get(config.encoder) or import_class(config.encoder, "__call__")
        decoder = DECODERS.get(config.decoder) or import_class(config.decoder, "__call__", "start")
        self.encoder: Encoder = encoder(sizes.features, sizes.regions, config, rngs)
        self.decoder: Decoder = decoder(sizes.words, config, rngs)
        self.embed = (
            ImageEmbedding(sizes.features, config, rngs) if config.image_embedding else None
        )
        self.gist = ImageEmbedding(sizes.features, config, rngs) if sizes.sentences else None
        self.photo_gate = ZeroGate(config.width) if sizes.sentences else None
        if config.image_embedding:
            self.node_mean, self.node_spread = (nnx.Param(jnp.asarray(x)) for x in node_scale)

    def standardised(self, images: Images) -> Images:
        def scaled(values: Tensor, scale: tuple[nnx.Param, nnx.Param]) -> Array:
            mean, spread = jax.lax.stop_gradient([part[...] for part in scale])
            return ((values - mean) / spread).astype(self.decoder.words.table.dtype)

        regions = self.feature_mean, self.feature_spread
        nodes = (self.node_mean, self.node_spread) if self.embed else regions
        return images._replace(
            features=scaled(images.features, regions),
            neighbours=scaled(images.neighbours, nodes),
            embedding=scaled(images.embedding, nodes) if self.embed else None,  # type: ignore[arg-type]
        )

    def encode(
        self, images: Images, drop: Dropout = no_dropout, drop_input: Dropout = no_dropout
    ) -> Memory:
        images = self.standardised(images)
        features, embedding = jax.tree.map(drop_input, (images.features, images.embedding))
        memory = self.encoder(images._replace(features=features, embedding=embedding), drop)
        features = memory.features
        if self.embed is not None:
            features += self.embed(embedding, drop)
        if self.photo_gate is not None and images.gist is not None:
            # Shut at first, so that photos start from just what the sentences taught.
            features = self.photo_gate(features) + self.read(images.gist, drop, drop_input).features
        return memory._replace(features=features)

    def read(
        self, gist: Float[Tensor, "items feature"], drop: Dropout, drop_input: Dropout
    ) -> Memory:
        """Ours: one region, from the mean of a photo's or a sentence's nearest sentences."""
        assert self.gist is not None
        features = self.gist(drop_input(jnp.asarray(gist, self.decoder.words.table.dtype)), drop)
        return Memory(features, jnp.ones(features.shape[:2], bool))


class Architecture:
    """A model without its weights: makes new ones, and turns given ones into a `Model`."""

    def __init__(self, config: ModelConfig, sizes: Sizes, dtype: DTypeLike = jnp.float32) -> None:
        """Weights are float32, and the model computes in `dtype`."""
        self.config, self.sizes, self.dtype = config, sizes, jnp.dtype(dtype)
        unit = FeatureScale.none(sizes.features)

        def build(key: PRNGKeyArray) -> Model:
            # Shapes need no fresh keys, which are slow to trace. A user's model gets real ones.
            rngs: Any = nnx.Rngs(key) if config.imports else SimpleNamespace(params=lambda: key)
            return Model(config, sizes, unit, unit, rngs)

        abstract = nnx.eval_shape(lambda: build(jax.random.key(0)))
        self.takes_lanes = type(abstract.decoder) is RecurrentDecoder
        """Whether a slot's captions may come in several rows, which it runs side by side."""
        self._graph, state = nnx.split(abstract)
        leaves, self._tree = jax.tree.flatten_with_path(nnx.to_pure_dict(state))
        self.shapes = {_stored_name(path): leaf.shape for path, leaf in leaves}

    def init(self, key: PRNGKeyArray, scale: FeatureScale, node_scale: FeatureScale) -> Params:
        model = Model(self.config, self.sizes, scale, node_scale, nnx.Rngs(key))
        leaves = jax.tree.leaves(nnx.to_pure_dict(nnx.state(model)))
        return dict(zip(self.shapes, leaves, strict=True))

    def bind(self, params: Params) -> Model:
        leaves = [
            jnp.asarray(params[name], jnp.float32 if name in EXACT else self.dtype)
            for name in self.shapes
        ]
        return nnx.merge(self._graph, jax.tree.unflatten(self._tree, leaves))
