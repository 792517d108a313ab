"""The protocol of both kinds of model, whose weights are a flat dictionary of arrays."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.data.source import Source
from dgcn_jax.models.decoders.recurrent import RecurrentDecoder
from dgcn_jax.models.layers import Frozen
from dgcn_jax.runtime.mesh import Mesh
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import Decoder, Dropout, Images, Params
from dgcn_jax.values import ExtractorSpec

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
"""What checkpoints and exported models call these layers. A `spread` there is a std."""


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
    """Brings any extractor's features to about zero mean and unit standard deviation."""

    mean: Float[np.ndarray, " feature"]
    std: Float[np.ndarray, " feature"]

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
        std = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
        return cls((total / count).astype(np.float32), std.astype(np.float32))


class Network(Protocol):
    """A model with its weights, inside a compiled function."""

    decoder: Decoder
    """It gives the logits of whole captions, and the step function for a search."""

    def encode(self, images: Images, drop: Dropout = ..., drop_input: Dropout = ...) -> Any:
        """The memory that its decoder takes."""

    def encode_some_regions(
        self, images: Images, rate: float, key: PRNGKeyArray, drop: Dropout, drop_input: Dropout
    ) -> Any:
        """In training, with region dropout at this `rate`."""

    def edges(self, images: Images) -> Array | None:
        """For the report: [images, receivers, senders] of spatial labels or weights, if any."""


class Model(Protocol):
    """A captioner without its trained weights: a `ScratchModel`, or a `PretrainedModel`."""

    @property
    def config(self) -> ModelConfig: ...

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def sizes(self) -> Sizes: ...

    @property
    def features(self) -> Mapping[str, Source]:
        """Those that it needs, by name. The first gives the regions."""

    @property
    def source(self) -> Source:
        """Of the data that it learned from."""

    @property
    def base(self) -> ExtractorSpec | None:
        """The checkpoint of its frozen weights, if it has any."""

    @property
    def tuned(self) -> Path | None:
        """The checkpoint of an extractor that was fine-tuned with it."""

    @property
    def detector(self) -> Source | None:
        """Of the boxes that it pools its features under, if it does."""

    @property
    def takes_prompt(self) -> bool:
        """Whether it can read text: a user's request, or a photo's facts."""

    @property
    def is_large(self) -> bool:
        """Whether a needless step of a search costs more than a compilation."""

    def with_config(self, config: ModelConfig) -> Self: ...

    def network(
        self, scale: FeatureScale, node_scale: FeatureScale, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> Any:
        """A `Network` with new weights to train, and with blanks for the frozen ones."""

    def frozen(self, dtype: DTypeLike, mesh: Mesh, prompt: str) -> Params: ...

    def save(self, folder: Path) -> dict[str, Any]:
        """Writes its own files, and returns its part of `model.json`."""


class Architecture:
    """Makes a model's first weights, and turns given ones into a `Network`.

    Frozen weights are no part of `shapes`, nor of what `init` gives.
    """

    def __init__(self, model: Model, dtype: DTypeLike = jnp.float32) -> None:
        """Weights are float32, and the network computes in `dtype`."""
        config, sizes = model.config, model.sizes
        self.model, self.config, self.sizes, self.dtype = model, config, sizes, jnp.dtype(dtype)
        units = FeatureScale.none(sizes.features), FeatureScale.none(sizes.nodes or sizes.features)

        def build(key: PRNGKeyArray) -> Any:
            # Shapes need no fresh keys, which are slow to trace. A user's model gets real ones.
            rngs: Any = nnx.Rngs(key) if config.imports else SimpleNamespace(params=lambda: key)
            return model.network(*units, rngs, self.dtype)

        abstract = nnx.eval_shape(lambda: build(jax.random.key(0)))
        self.takes_lanes = type(abstract.decoder) is RecurrentDecoder
        """Whether a slot's captions may come in several rows, which it runs side by side."""
        self._graph, state = nnx.split(abstract)
        self._names, self._tree = list(_named(state)), jax.tree.structure(nnx.to_pure_dict(state))
        self.shapes = {name: leaf.shape for name, leaf in _trained(abstract).items()}
        frozen = jax.tree.leaves(nnx.state(abstract, Frozen))
        self.frozen_bytes = sum(leaf.size for leaf in frozen) * self.dtype.itemsize

    def init(self, key: PRNGKeyArray, scale: FeatureScale, node_scale: FeatureScale) -> Params:
        return _trained(self.model.network(scale, node_scale, nnx.Rngs(key), self.dtype))

    def frozen(self, mesh: Mesh, prompt: str = "") -> Params:
        """On the devices. A compiled function takes them as an argument, or it would copy them."""
        return self.model.frozen(self.dtype, mesh, prompt)

    def bind(self, params: Params) -> Network:
        """`params` has the frozen ones too."""

        def leaf(name: str) -> Array:
            dtype = jnp.float32 if name.endswith(EXACT) else self.dtype
            return jnp.asarray(params[name], dtype if name in self.shapes else None)

        return nnx.merge(self._graph, jax.tree.unflatten(self._tree, map(leaf, self._names)))


def _named(state: nnx.State) -> Params:
    return {_stored_name(path): x for path, x in jax.tree.leaves_with_path(nnx.to_pure_dict(state))}


def _trained(model: nnx.Module) -> Params:
    return _named(nnx.state(model, nnx.Not(Frozen)))
