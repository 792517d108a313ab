"""The `model/` folder: all that captioning needs, wherever it is copied."""

import dataclasses
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from dgcn_jax.config.schema import DecodeConfig, ModelConfig, build
from dgcn_jax.data.source import Source
from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.errors import DgcnError
from dgcn_jax.records import ExtractorSpec
from dgcn_jax.retrieval.bank import Bank
from dgcn_jax.retrieval.sentences import SentenceBank
from dgcn_jax.saved.model_folder import (
    FORMAT_VERSION,
    SENTENCE_BANK,
    read_model_header,
    writing_model,
)
from dgcn_jax.saved.seen_images import SeenImages
from dgcn_jax.storage.arrays import read_arrays, write_arrays
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import read_json, write_json
from dgcn_jax.text.lengths import Limit
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.text.vocabulary import Vocabulary
from dgcn_jax.types import PAD, Params

SEEN = "training-images.safetensors"


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    config: ModelConfig
    decode: DecodeConfig
    limit: Limit
    source: Source
    regions: int
    """The most regions that a training image had."""
    phase: str
    vocabulary: Tokenizer
    params: Params
    bank: Bank
    """It has no rows without the image graph."""
    seen: SeenImages
    precision: str = "auto"
    tuned: Path | None = None
    """The checkpoint of the fine-tuned ResNet, which takes the place of the source's."""
    frequencies: Frequencies | None = None
    """For consensus. The first release stored none."""

    @property
    def features_from(self) -> Source:
        if self.tuned is None or self.source.extractor is None:
            return self.source
        spec = self.source.extractor.with_weights(self.tuned)
        return dataclasses.replace(self.source, extractor=spec)

    def extractor(self, weights: Path | None) -> ExtractorSpec:
        """What turns photos into its features. `weights` is where the checkpoint now lies."""
        spec = self.features_from.extractor
        if spec is None:
            raise DgcnError(
                f"This model cannot read photos: it takes features {self.feature_width} wide, "
                f"from {self.source}. Give such features with --features."
            )
        if weights and self.tuned:
            raise DgcnError("This model holds its own fine-tuned ResNet. Leave out --weights.")
        return spec.with_weights(weights)

    @property
    def label(self) -> str:
        return (
            f"features from {self.source}{', fine-tuned' if self.tuned else ''}; {self.phase} stage"
        )

    @property
    def feature_width(self) -> int:
        return self.bank.vectors.shape[1]

    def sentences(self) -> list[list[str]]:
        """The words of each that it learned without a photo."""
        tokens = self.bank.sentences.tokens if self.bank.sentences else None
        return [] if tokens is None else [self.vocabulary.official(x[x != PAD]) for x in tokens]

    def save(self, folder: Path) -> None:
        with writing_model(folder) as (scratch, header):
            header |= self._write(scratch)

    def _write(self, scratch: Path) -> dict[str, Any]:
        subwords = {"tokenizer": "subwords", "max_tokens": self.limit.tokens}
        subwords = subwords if self.vocabulary.kind == "subwords" else {}
        header = {
            "format_version": FORMAT_VERSION,
            # The graph's form is no part of what was learned.
            "model": {f: x for f, x in vars(self.config).items() if f != "graph_form"},
            "decode": dataclasses.asdict(self.decode),
            "max_words": self.limit.words,
            **subwords,
            **({"sentences": len(self.bank.sentences.vectors)} if self.bank.sentences else {}),
            "source": without_image_names(self.source).to_json(),
            "regions": self.regions,
            "stage": self.phase,
            "precision": self.precision,
            "tuned": self.tuned and self.tuned.name,
        }
        write_json(scratch / "vocabulary.json", self.vocabulary.entries, indent=0)
        write_arrays(scratch / SEEN, self.seen.arrays())
        write_arrays(scratch / "weights.safetensors", self.params)
        captions: dict[str, Any] = (
            {} if self.bank.captions is None else {"captions": self.bank.captions}
        )
        if sentences := self.bank.sentences:
            captions |= {"sentence_vectors": sentences.vectors, "sentence_tokens": sentences.tokens}
        write_arrays(scratch / "bank.safetensors", {"pooled": self.bank.vectors, **captions})
        if self.frequencies:
            write_arrays(scratch / "frequencies.safetensors", self.frequencies.arrays)
        if self.tuned:
            shutil.copytree(self.tuned, scratch / self.tuned.name)
        return header

    @classmethod
    def load(cls, folder: Path) -> "TrainedModel":
        header = read_model_header(folder)
        if header.get("kind") == SENTENCE_BANK:
            raise DgcnError(
                f"{folder} is from `dgcn bank`, and has no weights. Give a trained model."
            )
        bank, counted = read_arrays(folder / "bank.safetensors"), folder / "frequencies.safetensors"
        tokenizer = Subwords if header.get("tokenizer") == "subwords" else Vocabulary
        sentences = None
        if "sentence_vectors" in bank:
            sentences = SentenceBank(bank["sentence_vectors"], bank["sentence_tokens"])
        source = Source.from_json(header["source"])
        if (folder / SEEN).exists():
            seen = SeenImages.from_arrays(read_arrays(folder / SEEN))
        else:  # The first release listed the ids themselves.
            pooled = None if source.embeds or not len(bank["pooled"]) else bank["pooled"]
            seen = SeenImages.of(read_json(folder / "training-ids.json"), pooled)
        return cls(
            config=build(ModelConfig, header["model"], "model."),
            decode=build(DecodeConfig, header["decode"], "decode."),
            limit=Limit(header["max_words"], header.get("max_tokens", header["max_words"])),
            source=source,
            regions=header["regions"],
            phase=header["stage"],
            vocabulary=tokenizer(read_json(folder / "vocabulary.json")),
            params=read_arrays(folder / "weights.safetensors"),
            bank=Bank(bank["pooled"], bank.get("captions"), sentences),
            seen=seen,
            precision=header["precision"],
            tuned=header["tuned"] and folder.resolve() / header["tuned"],
            frequencies=Frequencies(read_arrays(counted)) if counted.exists() else None,
        )


def weights_digest(params: Params) -> str:
    return digest(*(np.ascontiguousarray(params[name]).data for name in sorted(params)))[:16]


def without_image_names(source: Source) -> Source:
    """A file that holds the features of one image is named after it."""
    names = (re.sub(r"(?is).*(\.np[yz])$", r"*\1", name) for name in source.files)
    return dataclasses.replace(source, files=tuple(dict.fromkeys(names)))
