"""The `model/` folder: all that captioning needs, wherever it is copied."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from dgcn_jax.config.schema import DecodeConfig, ModelConfig, build
from dgcn_jax.data.source import Source
from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.smolvlm import plain_caption
from dgcn_jax.pretrained.smolvlm.base import Base
from dgcn_jax.pretrained.smolvlm.vision import SHORTCUTS
from dgcn_jax.pretrained.specs import Paired
from dgcn_jax.retrieval.bank import Bank
from dgcn_jax.saved.model_folder import (
    SENTENCE_BANK,
    read_model_header,
    writing_model,
)
from dgcn_jax.saved.seen_images import SeenImages
from dgcn_jax.saved.training_record import TrainingRecord, sentence_hashes
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.arrays import read_arrays, write_arrays
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import read_json, write_json
from dgcn_jax.text.lengths import Limit
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.text.vocabulary import Vocabulary
from dgcn_jax.types import Params
from dgcn_jax.values import ExtractorSpec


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
    frequencies: Frequencies
    """For consensus."""
    record: TrainingRecord | None = None
    """None for a model that has left its run."""
    precision: str = "auto"
    tuned: Path | None = None
    """The checkpoint of the fine-tuned ResNet, which takes the place of the source's."""
    base: Base | None = None
    """A pretrained decoder, whose visual tokens take the place of the source's regions."""
    capitals: list[int] | None = None
    """For a model that was trained with facts: the `plain_capitals` of its captions."""

    @classmethod
    def untrained(cls, base: Base) -> "TrainedModel":
        config = ModelConfig(
            decoder="smolvlm", object_input="features", image_input="none", adapter_rank=0
        )
        return cls(
            config=config,
            decode=plain_caption.SEARCH,
            limit=plain_caption.LIMIT,
            source=Source("photos", base.spec),
            regions=base.regions,
            phase="pretrained",
            vocabulary=base.tokenizer,
            params={},
            bank=Bank(np.zeros((0, base.config.width), np.float16)),
            frequencies=Frequencies.none(),
            record=TrainingRecord(),
            base=base,
        )

    @property
    def is_untrained(self) -> bool:
        return not self.params

    @property
    def features_from(self) -> Source:
        if self.base:
            form = SHORTCUTS if self.is_untrained else None
            return Source("photos", dataclasses.replace(self.base.spec, form=form))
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
                f"from {self.source}. Give such features as `features`."
            )
        if weights and self.tuned:
            raise DgcnError("This model holds its own fine-tuned ResNet. Leave out `weights`.")
        if self.base and self.source.extractor and self.config.image_embedding:
            return Paired(**vars(spec), embedder=self.source.extractor.located(weights))
        return spec if self.base else spec.located(weights)

    @property
    def label(self) -> str:
        if self.base:
            return f"on {self.features_from.exported()}; {self.phase} stage"
        tuned = ", fine-tuned" if self.tuned else ""
        return f"features from {self.source.exported()}{tuned}; {self.phase} stage"

    @property
    def feature_width(self) -> int:
        return self.base.config.width if self.base else self.bank.vectors.shape[1]

    def save(self, folder: Path) -> None:
        with writing_model(folder) as (scratch, header):
            header |= self._write(scratch)

    def _write(self, scratch: Path) -> dict[str, Any]:
        if not self.base:
            write_json(scratch / "vocabulary.json", self.vocabulary.entries, indent=0)
        write_arrays(scratch / "weights.safetensors", self.params)
        write_arrays(scratch / "bank.safetensors", self.bank.arrays())
        write_arrays(scratch / "frequencies.safetensors", self.frequencies.arrays)
        if self.tuned:
            shutil.copytree(self.tuned, scratch / self.tuned.name)
        return {
            # The graph's form is no part of what was learned.
            "model": {f: x for f, x in vars(self.config).items() if f != "graph_form"},
            "decode": dataclasses.asdict(self.decode),
            "tokenizer": self.vocabulary.kind,
            "max_words": self.limit.words,
            "max_tokens": self.limit.tokens,
            "sentences": len(self.bank.sentences.vectors) if self.bank.sentences else 0,
            "source": self.source.exported().to_json(),
            "regions": self.regions,
            "stage": self.phase,
            "precision": self.precision,
            "tuned": self.tuned and self.tuned.name,
            "base": self.base and self.features_from.exported().to_json()["extractor"],
            "capitals": self.capitals,
            "record": self.record and self.record.checksum,
        }

    @classmethod
    def load(cls, location: str | Path, base: str | Path | None = None) -> "TrainedModel":
        """From a local or gs:// folder. `base` is where its base's checkpoint now lies."""
        header = read_model_header(folder := local_copy(str(location)))
        if header.get("kind") == SENTENCE_BANK:
            raise DgcnError(
                f"{folder} is from `dgcn bank`, and has no weights. Give a trained model."
            )
        tokenizer = Subwords if header["tokenizer"] == "subwords" else Vocabulary
        under = header["base"] and Base(ExtractorSpec(**header["base"]).located(base))
        vocabulary = under.tokenizer if under else tokenizer(read_json(folder / "vocabulary.json"))
        bank = Bank.from_arrays(read_arrays(folder / "bank.safetensors"))
        record = TrainingRecord.beside(str(location), header["record"])
        if own := upgrade.model_record(folder, header, lambda *x: SeenImages.of(*x).arrays()):
            record = TrainingRecord.from_arrays(own)
        if bank.sentences and bank.sentences.tokens is not None:
            sentences = sentence_hashes(map(vocabulary.text, bank.sentences.tokens))
            record = dataclasses.replace(record or TrainingRecord(), sentences=sentences)
        return cls(
            config=build(ModelConfig, header["model"], "model."),
            decode=build(DecodeConfig, header["decode"], "decode."),
            limit=Limit(header["max_words"], header["max_tokens"]),
            source=Source.from_json(header["source"]),
            regions=header["regions"],
            phase=header["stage"],
            vocabulary=vocabulary,
            params=read_arrays(folder / "weights.safetensors"),
            bank=bank,
            frequencies=Frequencies(upgrade.model_frequencies(folder)),
            record=record,
            precision=header["precision"],
            tuned=header["tuned"] and folder.resolve() / header["tuned"],
            base=under,
            capitals=header.get("capitals"),
        )


def weights_digest(params: Params) -> str:
    return digest(*(np.ascontiguousarray(params[name]).data for name in sorted(params)))[:16]
