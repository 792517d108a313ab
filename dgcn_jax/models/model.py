"""An encoder and a decoder as one model, whose weights are a flat dictionary of arrays."""

import functools
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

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
from dgcn_jax.models.layers import Frozen, ZeroGate
from dgcn_jax.models.linear import Linear
from dgcn_jax.types import Decoder, Dropout, Encoder, Images, Memory, Params, Tensor

if TYPE_CHECKING:
    from dgcn_jax.pretrained.smolvlm.base import Base
    from dgcn_jax.runtime.mesh import Mesh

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
"""Each takes the size of the vocabulary."""


WORD_BIAS = "decoder.words.bias"
"""The bias on the logits, in a decoder that has a `TokenEmbedding`."""
EXACT = ("mean", "spread", WORD_BIAS)
"""The endings of weights that are used in float32 whatever the model computes in."""

STORED_NAMES = {
    ".self_attention": ".words",
    ".cross_attention": ".regions",
    ".attention_lstm": ".looking",
    ".language_lstm": ".speaking",
    "text_encoder.": "gist.",
}
"""What checkpoints and exported models call these layers."""


def _stored_name(path: tuple) -> str:
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    return functools.reduce(lambda text, pair: text.replace(*pair), STORED_NAMES.items(), name)


class Sizes(NamedTuple):
    """What the data decides of a model."""

    features: int
    regions: int
    vocab_size: int
    sentences: bool = False
    nodes: int = 0
    """The width of the image graph's nodes, where it is not that of the features."""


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
        dtype: DTypeLike,
    ) -> None:
        """The scales are stored with the weights, and never trained."""
        self.dtype = dtype
        self.feature_mean, self.feature_spread = (nnx.Param(jnp.asarray(x)) for x in scale)
        encoder = ENCODERS.get(config.encoder) or import_class(config.encoder, "__call__")
        decoder = DECODERS.get(config.decoder) or import_class(config.decoder, "__call__", "start")
        self.encoder: Encoder = encoder(sizes.features, sizes.regions, config, rngs)
        self.decoder: Decoder = decoder(sizes.vocab_size, config, rngs)
        self.embed = (
            ImageEmbedding(sizes.features, config, rngs) if config.image_embedding else None
        )
        self.text_encoder = (
            ImageEmbedding(sizes.features, config, rngs) if sizes.sentences else None
        )
        self.photo_gate = ZeroGate(config.width) if sizes.sentences else None
        if config.image_embedding:
            self.node_mean, self.node_spread = (nnx.Param(jnp.asarray(x)) for x in node_scale)

    def standardised(self, images: Images) -> Images:
        def scaled(values: Tensor, scale: tuple[nnx.Param, nnx.Param]) -> Array:
            mean, spread = jax.lax.stop_gradient([part[...] for part in scale])
            return ((values - mean) / spread).astype(self.dtype)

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
        if self.photo_gate is not None and images.retrieved_mean is not None:
            # Shut at first, so that photos start from just what the sentences taught.
            features = (
                self.photo_gate(features)
                + self.encode_text(images.retrieved_mean, drop, drop_input).features
            )
        return memory._replace(features=features)

    def edges(self, images: Images) -> Array | None:
        """A user's encoder need not have any."""
        return getattr(self.encoder, "edges", lambda _: None)(self.standardised(images))

    def encode_text(
        self, retrieved_mean: Float[Tensor, "items feature"], drop: Dropout, drop_input: Dropout
    ) -> Memory:
        """Ours: one region, from the mean of a photo's or a sentence's nearest sentences."""
        assert self.text_encoder is not None
        features = self.text_encoder(drop_input(jnp.asarray(retrieved_mean, self.dtype)), drop)
        return Memory(features, jnp.ones(features.shape[:2], bool))


class Architecture:
    """A model without its weights: makes new ones, and turns given ones into a `Model`.

    On a pretrained `base`, some are frozen. They are no part of `shapes`, nor of what `init` gives.
    """

    def __init__(
        self,
        config: ModelConfig,
        sizes: Sizes,
        dtype: DTypeLike = jnp.float32,
        base: "Base | None" = None,
    ) -> None:
        """Weights are float32, and the model computes in `dtype`."""
        self.config, self.sizes, self.dtype, self.base = config, sizes, jnp.dtype(dtype), base
        units = FeatureScale.none(sizes.features), FeatureScale.none(sizes.nodes or sizes.features)

        def build(key: PRNGKeyArray) -> Model:
            # Shapes need no fresh keys, which are slow to trace. A user's model gets real ones.
            rngs: Any = nnx.Rngs(key) if config.imports else SimpleNamespace(params=lambda: key)
            return self._model(*units, rngs)

        abstract = nnx.eval_shape(lambda: build(jax.random.key(0)))
        self.takes_lanes = type(abstract.decoder) is RecurrentDecoder
        """Whether a slot's captions may come in several rows, which it runs side by side."""
        self._graph, state = nnx.split(abstract)
        self._names, self._tree = list(_named(state)), jax.tree.structure(nnx.to_pure_dict(state))
        self.shapes = {name: leaf.shape for name, leaf in _trained(abstract).items()}

    def _model(self, scale: FeatureScale, node_scale: FeatureScale, rngs: nnx.Rngs) -> Any:
        if self.base:
            return self.base.model(self.config, scale, node_scale, rngs)
        return Model(self.config, self.sizes, scale, node_scale, rngs, self.dtype)

    def init(self, key: PRNGKeyArray, scale: FeatureScale, node_scale: FeatureScale) -> Params:
        return _trained(self._model(scale, node_scale, nnx.Rngs(key)))

    def frozen(self, mesh: "Mesh", prompt: str = "") -> Params:
        """On the devices. A compiled function takes them as an argument, or it would copy them."""
        return self.base.frozen(self.dtype, mesh, prompt) if self.base else {}

    def bind(self, params: Params) -> Model:
        """`params` has the frozen ones too."""

        def leaf(name: str) -> Array:
            dtype = jnp.float32 if name.endswith(EXACT) else self.dtype
            return jnp.asarray(params[name], dtype if name in self.shapes else None)

        return nnx.merge(self._graph, jax.tree.unflatten(self._tree, map(leaf, self._names)))


def _named(state: nnx.State) -> Params:
    return {_stored_name(path): x for path, x in jax.tree.leaves_with_path(nnx.to_pure_dict(state))}


def _trained(model: nnx.Module) -> Params:
    return _named(nnx.state(model, nnx.Not(Frozen)))
