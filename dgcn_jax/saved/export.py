"""The `model/` folder: all that captioning needs, wherever it is copied."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from dgcn_jax.config.schema import DecodeConfig, ModelConfig, build
from dgcn_jax.data.source import Source
from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.errors import DgcnError
from dgcn_jax.models.model import Model, Sizes
from dgcn_jax.models.scratch import ScratchModel
from dgcn_jax.pretrained.family import PeftAdapter
from dgcn_jax.pretrained.model import ZERO_SHOT, PretrainedModel
from dgcn_jax.retrieval.bank import Bank
from dgcn_jax.saved.model_folder import (
    SENTENCE_BANK,
    read_model_header,
    writing_model,
)
from dgcn_jax.saved.training_record import LearnedVal, SeenImages, TrainingRecord, sentence_hashes
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.arrays import read_arrays, write_arrays
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import read_json, write_json
from dgcn_jax.text.facts import Grounding
from dgcn_jax.text.lengths import Limit
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.text.vocabulary import Vocabulary
from dgcn_jax.types import Params
from dgcn_jax.values import ExtractorSpec


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """A model with what it has learned, and with its default search."""

    definition: Model
    decode: DecodeConfig
    limit: Limit
    phase: str
    params: Params
    bank: Bank
    """It has no rows without the image graph."""
    frequencies: Frequencies
    """For consensus."""
    record: TrainingRecord | None = None
    """None for a model that has left its run."""
    learned_val: LearnedVal | None = None
    precision: str = "auto"
    grounding: Grounding | None = None
    """For a fine-tuned model."""

    @classmethod
    def zero_shot(cls, model: PretrainedModel) -> "TrainedModel":
        """The pretrained model as it was published, which has learned nothing of ours."""
        return cls(
            definition=model.with_config(ZERO_SHOT),
            decode=model.family.search,
            limit=model.family.limit,
            phase="pretrained",
            params={},
            bank=Bank(np.zeros((0, model.family.width), np.float16)),
            frequencies=Frequencies.none(),
            record=TrainingRecord(),
        )

    @property
    def config(self) -> ModelConfig:
        return self.definition.config

    @property
    def tokenizer(self) -> Tokenizer:
        return self.definition.tokenizer

    @property
    def source(self) -> Source:
        return self.definition.source

    @property
    def fact_kinds(self) -> tuple[str, ...]:
        """Those that it reads."""
        return self.grounding.kinds if self.grounding else ()

    @property
    def feature_width(self) -> int:
        return self.definition.sizes.features

    @property
    def features_from(self) -> Source:
        """Of its regions."""
        return next(iter(self.definition.features.values()))

    @property
    def prepared_features(self) -> dict[str, Source]:
        """Those that `prepare` could give it. Visual tokens and boxes come with the model."""
        features = self.definition.features.items()
        return {name: source for name, source in features if name not in ("visual_tokens", "boxes")}

    def extractors(self, weights: Path | None) -> dict[str, ExtractorSpec]:
        """What turns photos into its features. `weights` is where the data's extractor now lies."""
        if weights and self.definition.tuned:
            raise DgcnError("This model holds its own fine-tuned ResNet. Leave out `weights`.")
        extractors = {}
        for name, source in self.definition.features.items():
            if source.extractor is None:
                raise DgcnError(
                    f"This model cannot read photos: it takes features {self.feature_width} wide, "
                    f"from {source}. Give such features as `features`."
                )
            place = weights if name in self.prepared_features else None
            extractors[name] = source.extractor.located(place)
        return extractors

    @property
    def label(self) -> str:
        val = f", with {self.learned_val.images:,} val images" if self.learned_val else ""
        return f"{self.definition}; {self.phase} stage{val}"

    @property
    def peft_adapter(self) -> PeftAdapter | None:
        if not isinstance(self.definition, PretrainedModel):
            return None
        return self.definition.peft_adapter(self.params, self.decode, self.limit)

    def save(self, folder: Path) -> None:
        with writing_model(folder) as (scratch, header):
            header |= self._write(scratch)

    def _write(self, scratch: Path) -> dict[str, Any]:
        write_arrays(scratch / "weights.safetensors", self.params)
        write_arrays(scratch / "bank.safetensors", self.bank.arrays())
        write_arrays(scratch / "frequencies.safetensors", self.frequencies.arrays)
        if adapter := self.peft_adapter:
            write_json(scratch / "adapter_config.json", adapter.config)
            write_arrays(scratch / "adapter_model.safetensors", adapter.weights, {"format": "pt"})
        detector = self.definition.detector
        return {
            # The graph's form is no part of what was learned.
            "model": {f: x for f, x in vars(self.config).items() if f != "graph_form"},
            "decode": dataclasses.asdict(self.decode),
            "tokenizer": self.tokenizer.kind,
            "max_words": self.limit.words,
            "max_tokens": self.limit.tokens,
            "sentences": len(self.bank.sentences.vectors) if self.bank.sentences else 0,
            "source": self.source.exported().to_json(),
            "detector": detector and detector.exported().to_json(),
            "regions": self.definition.sizes.regions,
            "stage": self.phase,
            "learned_val": self.learned_val and self.learned_val._asdict(),
            "precision": self.precision,
            **self.definition.save(scratch),
            "facts": self.grounding and _write_grounding(scratch, self.grounding),
            "record": self.record and self.record.checksum,
        }

    @classmethod
    def load(cls, location: str | Path, base: str | Path | None = None) -> "TrainedModel":
        """From a local or gs:// folder. `base` is where its pretrained checkpoint now lies."""
        header = read_model_header(folder := local_copy(str(location)))
        if header.get("kind") == SENTENCE_BANK:
            raise DgcnError(
                f"{folder} is from `dgcn bank`, and has no weights. Give a trained model."
            )
        bank = Bank.from_arrays(read_arrays(folder / "bank.safetensors"))
        definition = _read_definition(folder, header, bank, base)
        record = TrainingRecord.beside(str(location), header["record"])
        if own := upgrade.model_record(folder, header, lambda *x: SeenImages.of(*x).arrays()):
            record = TrainingRecord.from_arrays(own)
        if bank.sentences and bank.sentences.tokens is not None:
            sentences = sentence_hashes(map(definition.tokenizer.text, bank.sentences.tokens))
            record = dataclasses.replace(record or TrainingRecord(), sentences=sentences)
        return cls(
            definition=definition,
            decode=build(DecodeConfig, header["decode"], "decode."),
            limit=Limit(header["max_words"], header["max_tokens"]),
            phase=header["stage"],
            params=read_arrays(folder / "weights.safetensors"),
            bank=bank,
            frequencies=Frequencies(upgrade.model_frequencies(folder)),
            record=record,
            learned_val=LearnedVal(**val) if (val := header.get("learned_val")) else None,
            precision=header["precision"],
            grounding=_read_grounding(folder, header),
        )


def _write_grounding(folder: Path, grounding: Grounding) -> dict[str, Any]:
    """Gives its part of the header, which has nothing of the captions' words."""
    tokens = {} if grounding.tokens is None else {"tokens": grounding.tokens}
    write_arrays(folder / "capitals.safetensors", {"words": grounding.words, **tokens})
    return {"kinds": grounding.kinds, "checked": grounding.checked}


def _read_grounding(folder: Path, header: dict[str, Any]) -> Grounding | None:
    if not (facts := header.get("facts")):
        return None
    arrays = upgrade.model_capitals(folder, header)
    kinds, checked = tuple(facts["kinds"]), tuple(facts["checked"])
    return Grounding(kinds, checked, arrays["words"], arrays.get("tokens"))


def _read_definition(
    folder: Path, header: dict[str, Any], bank: Bank, base: str | Path | None
) -> Model:
    config = build(ModelConfig, header["model"], "model.")
    source, width = Source.from_json(header["source"]), bank.vectors.shape[1]
    detector = Source.from_json(header["detector"]) if header.get("detector") else None
    if header["base"]:
        model = PretrainedModel.open(ExtractorSpec(**header["base"]).located(base))
        model = dataclasses.replace(model, detector=detector)
        return model.with_config(config).with_embedder(source, width)
    entries = read_json(folder / "vocabulary.json")
    tokenizer = Subwords(entries) if header["tokenizer"] == "subwords" else Vocabulary(entries)
    sizes = Sizes(width, header["regions"], len(tokenizer), bool(bank.sentences))
    tuned = folder.resolve() / header["tuned"] if header["tuned"] else None
    return ScratchModel(config, tokenizer, sizes, source, tuned, detector)


def weights_digest(params: Params) -> str:
    return digest(*(np.ascontiguousarray(params[name]).data for name in sorted(params)))[:16]
