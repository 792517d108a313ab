"""What a model and its ancestors were trained on, and warnings of held-out images among that.

It knows images again without their names. It tells of the data, so it stays in the run.
"""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from jaxtyping import Bool, Float, Int, UInt64

from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.decoding.consensus import caption_hash
from dgcn_jax.retrieval.bank import COPY_SHARE
from dgcn_jax.storage.cloud import is_remote, peek
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import replacing, user_path
from dgcn_jax.text.subwords import hashed
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.types import Tokens
from dgcn_jax.values import PRETRAINED, ImageId

log = logging.getLogger(__name__)

SKETCH = 32
RECORD = "training-record.safetensors"
UNKNOWN_VAL = (
    "learned from the val images of its own data set, and only its run knows them. "
    "If any are among these, the scores are too high."
)
"""Of a model with a `LearnedVal` and no record."""

Hashes = Int[np.ndarray, " texts"]


def id_hash(name: ImageId) -> int:
    return int(digest(str(name).encode(errors="backslashreplace"))[:16], 16)


def _sketches(pooled: Float[np.ndarray, "images width"]) -> Float[np.ndarray, "images sketch"]:
    """A count sketch, which about keeps distances. The sums are exact, so equal on any machine."""
    random = np.random.RandomState(0)  # Unlike a Generator's, its stream never changes.
    signs = random.choice([-1, 1], pooled.shape[1]).astype(np.int8)
    parts = (pooled[:, n::SKETCH] * signs[n::SKETCH] for n in range(SKETCH))
    return np.stack([part.sum(axis=1, dtype=np.float64) for part in parts], 1).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class SeenImages:
    ids: UInt64[np.ndarray, " images"]
    """Each one's `id_hash`."""
    sketches: Float[np.ndarray, "images sketch"]
    """Of the pooled features, to tell one collection's 1.jpg from another's. NaN if unknown."""
    own: int
    """The first so many are the model's own, in the order of its bank. The rest its ancestors'."""

    @classmethod
    def of(cls, ids: Sequence[ImageId], pooled: Float[np.ndarray, "images width"] | None) -> Self:
        unknown = np.full((len(ids), SKETCH), np.nan, np.float32)
        hashes = np.array(list(map(id_hash, ids)), np.uint64)
        return cls(hashes, unknown if pooled is None else _sketches(pooled), len(ids))

    @classmethod
    def in_split(cls, dataset: Dataset, split: str) -> Self:
        indices, (pooled, _) = dataset.split(split), dataset.nodes(by_embedding=False)
        return cls.of([dataset.examples[index].id for index in indices], pooled[indices])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["ids"], arrays["sketches"], int(arrays["own"]))

    def arrays(self) -> dict[str, np.ndarray]:
        return {"ids": self.ids, "sketches": self.sketches, "own": np.array(self.own)}

    def without_sketches(self) -> Self:
        return dataclasses.replace(self, sketches=np.full_like(self.sketches, np.nan))

    def _rows(self) -> Iterator[tuple[int, bytes]]:
        return zip(self.ids.tolist(), map(bytes, self.sketches), strict=True)

    def after(self, parent: Self) -> Self:
        """With the `parent`'s images, less those that are known to be among these."""
        has = set(self._rows())
        is_new = [row not in has for row in parent._rows()]
        ids = np.concatenate([self.ids, parent.ids[is_new]])
        sketches = np.concatenate([self.sketches, parent.sketches[is_new]])
        return dataclasses.replace(self, ids=ids, sketches=sketches)

    def among(self, others: Self) -> Bool[np.ndarray, "2 others"]:
        """Which of the `others` are among these, and which have an id of these that is all we know.

        An image is the same if its features are, or if its id is and its features are near, as
        they are once it was resized or went through another machine.
        """
        sketched = self.sketches[~np.isnan(self.sketches[:, 0])]
        near = COPY_SHARE * sketched.var(axis=0).sum() if len(sketched) else 0
        exact, rows = set(map(bytes, sketched)), dict[int, list[int]]()
        for row, name in enumerate(self.ids.tolist()):
            rows.setdefault(name, []).append(row)
        found = np.zeros((2, len(others.ids)), bool)
        for n, (name, sketch) in enumerate(zip(others.ids.tolist(), others.sketches, strict=True)):
            distances = np.square(self.sketches[rows.get(name, [])] - sketch).sum(axis=1)
            found[:, n] = bytes(sketch) in exact or any(distances <= near), any(np.isnan(distances))
        return found


def split_digest(dataset: Dataset, split: str) -> str:
    """Of all its images' features together, so it tells nothing of any one."""
    return digest(dataset.nodes(by_embedding=False)[0][dataset.split(split)].tobytes())[:16]


class LearnedVal(NamedTuple):
    """What a model that learned from its val split says of that, wherever it is copied."""

    images: int
    digest: str
    """The `split_digest`."""
    scored_model: str
    """The folder, in its run, of the model that had not seen them. Empty if there was none."""


def _own_file(folder: str) -> str:
    """For a model that learned from other images than the run's `model/` did."""
    return RECORD.replace(".", f"-{folder.removeprefix('model-')}.")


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
    run: str = ""
    """Where it was read."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        texts: dict = {name: arrays[name] for name in ("captions", "sentences") if name in arrays}
        return cls(SeenImages.from_arrays(arrays), **texts)

    @classmethod
    def beside(cls, model: str, checksum: str | None) -> Self | None:
        """In the run that holds the folder `model`, unless the model has left it."""
        path = model.rstrip("/") if is_remote(model) else user_path(model).resolve().as_posix()
        run, _, folder = path.rpartition("/")
        for name in (RECORD, _own_file(folder)):
            if (stored := peek(run or "/", name)) and digest(stored) == checksum:
                return dataclasses.replace(cls.from_arrays(safetensors.numpy.load(stored)), run=run)
        return None

    def _stored(self) -> bytes:
        texts = {"captions": self.captions, "sentences": self.sentences}
        return safetensors.numpy.save(self.images.arrays() | texts)

    @property
    def checksum(self) -> str:
        return digest(self._stored())

    def save(self, run: Path, folder: str = "") -> None:
        """As that of `model/`, or of the model in another `folder` of the run."""
        with replacing(run / (_own_file(folder) if folder else RECORD)) as scratch:
            scratch.write_bytes(self._stored())

    def has_caption(self, words: Tokens) -> bool | None:
        return caption_hash(words) in self.captions if len(self.captions) else None


def learned_images(
    record: TrainingRecord | None, val: LearnedVal | None, dataset: Dataset, split: str
) -> Int[np.ndarray, " images"]:
    """Those of `split` that a model is known to have learned. With no record, all or none."""
    images = dataset.split(split)
    if record:
        return images[record.images.among(SeenImages.in_split(dataset, split))[0]]
    return images if val and val.digest == split_digest(dataset.whole, split) else images[:0]


def overlap_warnings(
    records: Sequence[TrainingRecord | None],
    source: Source,
    dataset: Dataset,
    split: str,
    who: str = "the model",
) -> list[str]:
    """The `records` are those of models that take features from `source`."""
    known = [record for record in records if record]
    if len(known) < len(records):
        log.info(
            f"Only its run knows what {who} was trained on, so the {split} images are not "
            "checked for that."
        )
    held = SeenImages.in_split(dataset, split)
    # LoRA alone takes no feature of a data set. Its record is of the SigLIP data that taught it.
    is_base = source.extractor is not None and source.extractor.name == PRETRAINED
    is_comparable = dataset.source.embeds if is_base else source.matches(dataset.source)
    if not is_comparable:  # Such as the features of its tuned ResNet.
        held = held.without_sketches()
    found = np.zeros((2, len(held.ids)), bool)
    for record in known:
        found |= record.images.among(held)
    sentences = {one for record in known for one in record.sentences.tolist()}
    texts = (dataset.examples[index].captions for index in dataset.split(split) if sentences)
    quoted = sum(not sentences.isdisjoint(sentence_hashes(own).tolist()) for own in texts)

    same, named_alike = found[0].sum(), (found[1] & ~found[0]).sum()
    of, trained = f"of the {len(held.ids):,} {split} images", f"{who} or an ancestor was trained on"
    warnings = {
        f"{same:,} {of} are images that {trained}, so the scores are too high.": same,
        f"{named_alike:,} {of} have the ids of images that {trained}. "
        "If they are the same images, the scores are too high.": named_alike,
        f"{quoted:,} {of} have a caption among the sentences of {who}. "
        "If those were written for these images, the scores are too high.": quoted,
    }
    return [text for text, count in warnings.items() if count]
