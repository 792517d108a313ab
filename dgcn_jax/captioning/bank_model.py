"""`dgcn bank`'s model, which needs no training: the consensus of a photo's nearest sentences."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from dgcn_jax.captioning.description import Caption, Description, check_count
from dgcn_jax.config.schema import DecodeConfig
from dgcn_jax.data.source import Source
from dgcn_jax.decoding.consensus import Frequencies, confidence_of
from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.errors import DgcnError
from dgcn_jax.retrieval.bank import SentenceBank, Vectors
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.saved.model_folder import (
    SENTENCE_BANK,
    read_model_header,
    writing_model,
)
from dgcn_jax.saved.training_record import TrainingRecord, sentence_hashes
from dgcn_jax.storage.arrays import read_arrays, write_arrays
from dgcn_jax.storage.checksums import json_digest
from dgcn_jax.storage.files import read_json, write_json
from dgcn_jax.text.banned import matcher
from dgcn_jax.text.subwords import hashed
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.values import ExtractorSpec, Regions

Key = TypeVar("Key")

_OWN = DecodeConfig(search="consensus")
_FILTERS = ("min_words", "max_words", "prefix", "banned")


def save_bank(folder: Path, spec: ExtractorSpec, texts: Sequence[str], vectors: Vectors) -> None:
    frequencies = Frequencies.count([[hashed(tokenize(text))] for text in texts])
    with writing_model(folder) as (scratch, header):
        source = Source("photos", spec).exported().to_json()
        header |= {"kind": SENTENCE_BANK, "source": source}
        write_json(scratch / "sentences.json", list(texts), indent=0)
        write_arrays(scratch / "bank.safetensors", {"sentence_vectors": vectors})
        write_arrays(scratch / "frequencies.safetensors", frequencies.arrays)


class BankCaptioner:
    """It writes nothing new, so the user's rules pick among the sentences."""

    needs_features = True
    reads_facts = False

    def __init__(self, folder: Path) -> None:
        self.features_from = Source.from_json(read_model_header(folder)["source"])
        self.sources, self.options = [self.features_from], SearchOptions.of(_OWN)
        self.features = self.features_from.features
        self._texts: list[str] = read_json(folder / "sentences.json")
        self._bank = SentenceBank(read_arrays(folder / "bank.safetensors")["sentence_vectors"])
        self._frequencies = Frequencies(read_arrays(folder / "frequencies.safetensors"))
        self.identity = json_digest(self._texts)
        self._among: np.ndarray | None = None

    @property
    def how(self) -> str:
        count = len(self._texts if self._among is None else self._among)
        return (
            f"features from {self.features_from}; no training; "
            f"consensus of the nearest of {count:,} sentences"
        )

    @property
    def records(self) -> list[TrainingRecord | None]:
        return [TrainingRecord(sentences=sentence_hashes(self._texts))]

    def extractor(self, weights: Path | None) -> ExtractorSpec:
        spec = self.features_from.extractor
        assert spec is not None
        return spec.located(weights)

    def using(self, **search: Any) -> Self:
        other = copy.copy(self)
        options = other.options = SearchOptions.of(self.options, **search)
        if options.search != "consensus" or options.no_repeat:
            raise DgcnError(
                "A model from `dgcn bank` only picks among its sentences. Of the search options "
                "it takes `min_words`, `max_words`, `prefix` and `banned`."
            )
        other._among = None
        if any(getattr(options, name) for name in _FILTERS):
            is_banned, prefix = matcher(options.banned), tokenize(options.prefix)
            fits = [
                options.min_words <= len(words) <= (options.max_words or len(words))
                and words[: len(prefix)] == prefix
                and not is_banned(text)
                for text, words in zip(self._texts, map(tokenize, self._texts), strict=True)
            ]
            other._among = np.flatnonzero(fits)
            if not len(other._among):
                raise DgcnError("None of the model's sentences keeps to those rules. Ease them.")
        return other

    def check(self, regions: Regions) -> Regions:
        if regions.embedding is None or len(regions.embedding) != self._bank.vectors.shape[1]:
            raise DgcnError(
                f"The model needs each image's embedding, from {self.features_from}. Give it "
                "photos, data that was prepared with that extractor, or `Regions.embedding`."
            )
        return regions

    def _ranked(self, images: Sequence[Regions]) -> Iterator[list[tuple[str, float]]]:
        """Each sentence with its weighted mean CIDEr-D against the others."""
        embeddings = np.array([self.check(image).embedding for image in images])
        for rows, weights in zip(*self._bank.nearest(embeddings, self._among), strict=True):
            words = [hashed(tokenize(self._texts[row])) for row in rows]
            others = weights * ~np.eye(len(rows), dtype=bool)
            total = (self._frequencies.cider(words * 2, len(rows)) * others).sum(axis=1)
            agreement = total / np.maximum(others.sum(axis=1), 1e-9)
            order = np.argsort(-agreement, kind="stable")
            yield [(self._texts[rows[n]], confidence_of(agreement[n])) for n in order]

    def describe(
        self, images: Iterable[tuple[Key, Regions]], count: int = 1
    ) -> Iterator[tuple[Key, Description]]:
        check_count(count)
        for part in chunks(images, self.options.batch_images):
            for (key, _), ranked in zip(part, self._ranked([x for _, x in part]), strict=True):
                yield key, Description.of((Caption(*pair) for pair in ranked), count, None, None)
