"""What a model and its ancestors were trained on. It tells of the data, so it stays in the run."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from jaxtyping import Int

from dgcn_jax.decoding.consensus import caption_hash
from dgcn_jax.saved.seen_images import SeenImages
from dgcn_jax.storage.cloud import is_remote, peek
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import replacing, user_path
from dgcn_jax.text.subwords import hashed
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.types import Tokens

RECORD = "training-record.safetensors"

Hashes = Int[np.ndarray, " texts"]


def text_hashes(texts: Iterable[Tokens]) -> Hashes:
    return np.unique(np.fromiter(map(caption_hash, texts), np.int64))


def sentence_hashes(sentences: Iterable[str]) -> Hashes:
    return text_hashes(hashed(tokenize(text)) for text in sentences)


@dataclasses.dataclass(frozen=True)
class TrainingRecord:
    images: SeenImages = SeenImages.of([], None)
    captions: Hashes = dataclasses.field(default_factory=lambda: text_hashes([]))
    """Of the model's own training text, as `Tokenizer.ptb_ids`."""
    sentences: Hashes = dataclasses.field(default_factory=lambda: text_hashes([]))
    """Of the text that came without photos."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        texts = {name: arrays[name] for name in ("captions", "sentences") if name in arrays}
        return cls(SeenImages.from_arrays(arrays), **texts)

    @classmethod
    def beside(cls, model: str, checksum: str | None) -> Self | None:
        """In the run that holds the folder `model`, unless the model has left it."""
        run = model.rstrip("/").rpartition("/")[0]
        stored = peek(run if is_remote(model) else str(user_path(model).resolve().parent), RECORD)
        if not stored or digest(stored) != checksum:
            return None
        return cls.from_arrays(safetensors.numpy.load(stored))

    def _stored(self) -> bytes:
        texts = {"captions": self.captions, "sentences": self.sentences}
        return safetensors.numpy.save(self.images.arrays() | texts)

    @property
    def checksum(self) -> str:
        return digest(self._stored())

    def save(self, run: Path) -> None:
        with replacing(run / RECORD) as scratch:
            scratch.write_bytes(self._stored())

    def has_caption(self, words: Tokens) -> bool | None:
        return caption_hash(words) in self.captions if len(self.captions) else None
