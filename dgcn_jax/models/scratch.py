"""The `Model` that is trained from scratch: the papers' encoder and decoder, or a user's own."""

import dataclasses
import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from dgcn_jax.config.imported import import_class
from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.data.source import Source
from dgcn_jax.models.decoders.context_attention import VisualGatedCell
from dgcn_jax.models.decoders.recurrent import RecurrentDecoder
from dgcn_jax.models.decoders.top_down import TopDownCell
from dgcn_jax.models.decoders.transformer import TransformerDecoder
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.encoders.dual_gcn import DualGcnEncoder
from dgcn_jax.models.encoders.gated_graph import GatedGraphEncoder
from dgcn_jax.models.layers import Linear, ZeroGate
from dgcn_jax.models.model import FeatureScale, Sizes
from dgcn_jax.models.objects import pooled_under_objects
from dgcn_jax.runtime.mesh import Mesh
from dgcn_jax.storage.files import write_json
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import Decoder, Dropout, Encoder, Images, Memory, Params, Tensor
from dgcn_jax.values import MOST_OBJECTS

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


class ImageEmbedding(nnx.Module):
    """Ours: the whole image's vector, through two layers, to be added to every region."""

    def __init__(self, features: int, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.project = Linear(features, config.width, rngs)
        self.output = Linear(config.width, config.width, rngs)

    def __call__(self, embedding: Array, drop: Dropout) -> Float[Array, "images 1 width"]:
        return self.output(drop(jax.nn.relu(self.project(embedding))))[:, None]


class EncoderDecoder(nnx.Module):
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
            mean, std = jax.lax.stop_gradient([part[...] for part in scale])
            return ((values - mean) / std).astype(self.dtype)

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
        images = self.standardised(pooled_under_objects(images))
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

    def encode_some_regions(
        self, images: Images, rate: float, key: PRNGKeyArray, drop: Dropout, drop_input: Dropout
    ) -> Memory:
        """An image that would lose all of its regions keeps them all."""
        images = pooled_under_objects(images)
        kept = images.mask & (jax.random.uniform(key, images.mask.shape) >= rate)
        mask = jnp.where(kept.any(axis=1, keepdims=True), kept, images.mask)
        return self.encode(images._replace(mask=mask), drop, drop_input)

    def edges(self, images: Images) -> Array | None:
        """A user's encoder need not have any."""
        images = self.standardised(pooled_under_objects(images))
        return getattr(self.encoder, "edges", lambda _: None)(images)

    def encode_text(
        self, retrieved_mean: Float[Tensor, "items feature"], drop: Dropout, drop_input: Dropout
    ) -> Memory:
        """Ours: one region, from the mean of a photo's or a sentence's nearest sentences."""
        assert self.text_encoder is not None
        features = self.text_encoder(drop_input(jnp.asarray(retrieved_mean, self.dtype)), drop)
        return Memory(features, jnp.ones(features.shape[:2], bool))


@dataclasses.dataclass(frozen=True)
class ScratchModel:
    config: ModelConfig
    tokenizer: Tokenizer
    sizes: Sizes
    source: Source
    tuned: Path | None = None
    detector: Source | None = None

    base = None
    takes_prompt = False
    is_large = False

    def with_config(self, config: ModelConfig) -> Self:
        return dataclasses.replace(self, config=config)

    @property
    def features(self) -> dict[str, Source]:
        """A fine-tuned ResNet takes the place of the source's."""
        source = self.source
        if self.tuned and source.extractor:
            tuned = source.extractor.with_weights(self.tuned)
            source = dataclasses.replace(source, extractor=tuned)
        return source.features | ({"boxes": self.detector} if self.detector else {})

    def network(
        self, scale: FeatureScale, node_scale: FeatureScale, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> EncoderDecoder:
        sizes = self.sizes._replace(regions=MOST_OBJECTS) if self.detector else self.sizes
        return EncoderDecoder(self.config, sizes, scale, node_scale, rngs, dtype)

    def frozen(self, dtype: DTypeLike, mesh: Mesh, prompt: str) -> Params:
        return {}

    def save(self, folder: Path) -> dict[str, Any]:
        write_json(folder / "vocabulary.json", self.tokenizer.entries, indent=0)
        if self.tuned:
            shutil.copytree(self.tuned, folder / self.tuned.name)
        return {"tuned": self.tuned and self.tuned.name, "base": None}

    def __str__(self) -> str:
        tuned = ", fine-tuned" if self.tuned else ""
        boxes = ", under DETR's boxes" if self.detector else ""
        return f"features from {self.source.exported()}{tuned}{boxes}"
