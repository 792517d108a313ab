"""The `Model` that is a pretrained vision-language model of any family, with LoRA and graphs."""

import dataclasses
from pathlib import Path
from typing import Any, Self

from flax import nnx
from jax.typing import DTypeLike

from dgcn_jax.config.schema import DecodeConfig, ModelConfig
from dgcn_jax.data.source import Source
from dgcn_jax.models.model import FeatureScale, Sizes
from dgcn_jax.pretrained import siglip_8bit
from dgcn_jax.pretrained.families import DEFAULT_NAME, DEFAULT_REVISION, family_of
from dgcn_jax.pretrained.family import Family, PeftAdapter
from dgcn_jax.pretrained.graphs import PretrainedNetwork
from dgcn_jax.pretrained.weights import checkpoint_of, pinned
from dgcn_jax.runtime.mesh import Mesh
from dgcn_jax.storage.files import user_path
from dgcn_jax.text.lengths import Limit
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import Params
from dgcn_jax.values import PRETRAINED, ExtractorSpec

ZERO_SHOT = ModelConfig(
    decoder=PRETRAINED, object_input="features", image_input="none", adapter_rank=0, tower="int8"
)
"""It has no weights to train."""


def find_base(name: str | Path | None = None) -> ExtractorSpec:
    """From a folder, or OWNER/NAME[@COMMIT] on the model hub. The default has a pinned commit."""
    if (folder := user_path(name or DEFAULT_NAME)).is_dir():
        return pinned(ExtractorSpec(PRETRAINED, str(folder.resolve()), 0))
    name, _, revision = str(name or DEFAULT_NAME).partition("@")
    if not revision and name.lower() == DEFAULT_NAME.lower():
        revision = DEFAULT_REVISION
    return pinned(ExtractorSpec(PRETRAINED, name, 0, revision=revision or None))


@dataclasses.dataclass(frozen=True)
class PretrainedModel:
    family: Family
    tokenizer: Tokenizer
    base: ExtractorSpec
    config: ModelConfig = ZERO_SHOT
    embedder: Source | None = None
    embedding_width: int = 0
    """These two are of the image graph's nodes."""
    detector: Source | None = None
    _placed: dict[tuple, Params] = dataclasses.field(default_factory=dict)
    """The frozen weights on the devices. Every model that is made from this one shares them."""

    tuned = None
    takes_prompt = True
    is_large = True

    @classmethod
    def open(cls, base: ExtractorSpec) -> Self:
        """The model as it was published. It reads no weights yet."""
        checkpoint = checkpoint_of(base)
        family = family_of(checkpoint)
        base = dataclasses.replace(base, input_size=family.input_size, grid=family.grid, form=None)
        with checkpoint.reading_settings():
            return cls(family, family.tokenizer, base).with_config(ZERO_SHOT)

    @classmethod
    def named(cls, name: str | Path | None = None) -> Self:
        return cls.open(find_base(name))

    def with_config(self, config: ModelConfig) -> Self:
        """Where int8 cannot run, its tower is exact, and a model that is saved there says so."""
        tower = config.tower if siglip_8bit.can_run() else "exact"
        detector = self.detector if config.takes_objects else None
        return dataclasses.replace(
            self, config=dataclasses.replace(config, tower=tower), detector=detector
        )

    def with_embedder(self, embedder: Source, width: int) -> Self:
        return dataclasses.replace(self, embedder=embedder, embedding_width=width)

    @property
    def sizes(self) -> Sizes:
        tokens, vocab_size = self.family.grid**2, len(self.tokenizer)
        nodes = self.embedding_width if self.config.image_embedding else 0
        return Sizes(self.family.width, tokens, vocab_size, nodes=nodes)

    @property
    def source(self) -> Source:
        return self.features.get("embedding") or Source("photos", self.base)

    @property
    def features(self) -> dict[str, Source]:
        form = "int8" if self.config.tower == "int8" else None
        features = {"visual_tokens": Source("photos", dataclasses.replace(self.base, form=form))}
        if self.embedder and self.config.image_embedding:
            features["embedding"] = self.embedder
        if self.detector:
            features["boxes"] = self.detector
        return features

    def network(
        self, scale: FeatureScale, node_scale: FeatureScale, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> PretrainedNetwork:
        decoder = self.family.decoder(self.config.adapter_rank, rngs)
        return PretrainedNetwork(decoder, self.config, scale, node_scale, rngs)

    def frozen(self, dtype: DTypeLike, mesh: Mesh, prompt: str) -> Params:
        key = dtype, mesh.replicated, mesh.config.shard_weights
        if key not in self._placed:
            self._placed[key] = self.family.frozen(dtype, mesh.adopt)
        arrays = self._placed[key] | mesh.replicate(self.family.prompt(prompt))
        return {f"decoder.{name}": array for name, array in arrays.items()}

    def peft_adapter(
        self, params: Params, search: DecodeConfig, limit: Limit
    ) -> PeftAdapter | None:
        """None unless all that was trained is the decoder's LoRA."""
        if not params or not all(name.startswith("decoder.") for name in params):
            return None
        lora = {name.removeprefix("decoder."): array for name, array in params.items()}
        base = dataclasses.replace(self.base, weights="") if self.base.is_local else self.base
        return self.family.peft_adapter(lora, base, search, limit)

    def save(self, folder: Path) -> dict[str, Any]:
        return {
            "tuned": None,
            "base": Source("photos", self.base).exported().to_json()["extractor"],
        }

    def __str__(self) -> str:
        return f"on {Source('photos', self.base).exported()}"
