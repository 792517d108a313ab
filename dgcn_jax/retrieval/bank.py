"""The training images, and sentences without photos, as a model looks them up by a vector."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from dgcn_jax.retrieval.neighbours import Index
from dgcn_jax.types import PAD, UNKNOWN, Retrieved, Tokens

NEAREST, SENTENCE_SHARPNESS = 24, 20.0
"""A photo takes this many sentences, weighted by a softmax of this times their cosines."""

MOST_CAPTIONS = 5
"""Of each image."""
SHARPNESS = 6.0
"""A neighbour weighs exp(-SHARPNESS x its squared distance / the mean of the neighbours')."""
COPY_SHARE = 0.2
"""An image is taken for a copy within this squared distance, as a share of the variance."""
SMOOTHING = 0.01
"""Added to the share of captions that use a word, so that one use of a rare word counts little."""
FAMILIAR_SHARE, FAMILIAR_SAMPLE = 0.97, 512
"""An image is unfamiliar if it is further from the bank than this share of the bank's own are from
their nearest other."""

Vectors = Float[np.ndarray, "items width"]
Rows = Int[np.ndarray, "images neighbours"]


@dataclasses.dataclass(frozen=True)
class Sentences:
    """As a data set holds them."""

    texts: Sequence[str]
    vectors: Vectors
    nearest: Int[np.ndarray, "sentences nearest"]
    """Each one's nearest others."""


@dataclasses.dataclass(frozen=True)
class SentenceBank:
    """They are looked up by SigLIP's similarity of a sentence to a photo."""

    vectors: Vectors
    tokens: Int[np.ndarray, "sentences length"] | None = None

    @functools.cached_property
    def _wide(self) -> Vectors:
        return self.vectors.astype(np.float32)

    @functools.cached_property
    def _mean(self) -> Float[np.ndarray, " width"]:
        return self._wide.mean(axis=0)

    def nearest(
        self, embeddings: Vectors, among: Int[np.ndarray, " rows"] | None = None
    ) -> tuple[Int[np.ndarray, "photos nearest"], Float[np.ndarray, "photos nearest"]]:
        """Each photo's rows, nearest first, and their weights."""
        cosines = embeddings.astype(np.float16).astype(np.float32) @ self._wide.T
        among = np.arange(len(self.vectors)) if among is None else among
        count, cosines = min(NEAREST, len(among)), cosines[:, among]
        best = np.sort(np.argpartition(-cosines, count - 1, axis=1)[:, :count])
        top = np.take_along_axis(cosines, best, axis=1)
        order = np.argsort(-top, axis=1, kind="stable")
        weights = np.exp(SENTENCE_SHARPNESS * np.take_along_axis(top, order, axis=1))
        rows = among[np.take_along_axis(best, order, axis=1)]
        return rows, weights / weights.sum(axis=1, keepdims=True)

    def retrieved_mean(
        self, rows: Int[np.ndarray, "items nearest"], weights: Float[np.ndarray, "items nearest"]
    ) -> Vectors:
        """Their weighted mean less the bank's, with entries of about unit size.

        Photos and sentences lie far apart in SigLIP's space. This is of one kind for both.
        """
        mean = np.einsum("in,inw->iw", weights.astype(np.float32), self._wide[rows]) - self._mean
        return mean / np.sqrt(np.square(mean).mean(axis=1, keepdims=True) + 1e-12)


def caption_table(images: Sequence[Sequence[Tokens]]) -> Int[np.ndarray, "images captions length"]:
    kept = [captions[:MOST_CAPTIONS] for captions in images]
    longest = max((len(tokens) for captions in kept for tokens in captions), default=1)
    table = np.full((len(kept), max(map(len, kept), default=1), longest), PAD, np.int32)
    for row, captions in zip(table, kept, strict=True):
        for place, tokens in zip(row, captions, strict=False):
            place[: len(tokens)] = tokens
    return table


@dataclasses.dataclass(frozen=True)
class Bank:
    """Made of training images alone, so that no held-out caption can be retrieved."""

    vectors: Vectors
    captions: Int[np.ndarray, "images captions length"] | None = None
    """Only for a model that quotes its neighbours, as are the sentences' tokens."""
    sentences: SentenceBank | None = None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        vectors = arrays.get("sentence_vectors")
        sentences = (
            None if vectors is None else SentenceBank(vectors, arrays.get("sentence_tokens"))
        )
        return cls(arrays["pooled"], arrays.get("captions"), sentences)

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"pooled": self.vectors, "captions": self.captions}
        if self.sentences:
            parts["sentence_vectors"] = self.sentences.vectors
            parts["sentence_tokens"] = self.sentences.tokens
        return {name: part for name, part in parts.items() if part is not None}

    def part(self, rows: Int[np.ndarray, " images"]) -> Self:
        captions = None if self.captions is None else self.captions[rows]
        return dataclasses.replace(self, vectors=self.vectors[rows], captions=captions)

    @functools.cached_property
    def _index(self) -> Index:
        return Index(self.vectors)

    def nearest(self, queries: Vectors, count: int) -> Rows:
        """Up to `count`, as many as a data set of this size would have stored."""
        count = min(count, len(self.vectors) - 1)
        return (
            self._index.nearest(queries, count) if count > 0 else np.empty((len(queries), 0), int)
        )

    @functools.cached_property
    def _familiar_distance(self) -> float:
        own = np.arange(len(self.vectors))[:: -(-len(self.vectors) // FAMILIAR_SAMPLE)]
        sample = self.vectors[own].astype(np.float32)
        nearest = self.vectors[self._index.nearest(sample, 1, own)[:, 0]]
        return float(np.quantile(np.linalg.norm(nearest - sample, axis=1), FAMILIAR_SHARE))

    def unfamiliar(self, queries: Vectors) -> list[bool | None]:
        """None without a bank to tell by."""
        if len(self.vectors) < 2:
            return [None] * len(queries)
        return (self._index.distance(queries) > self._familiar_distance).tolist()

    @functools.cached_property
    def _variance(self) -> float:
        sample = self.vectors[:: -(-len(self.vectors) // 4096)]
        return float(sample.astype(np.float32).var(axis=0).sum())

    @functools.cached_property
    def _texts(self) -> list[Int[np.ndarray, "texts length"]]:
        """The images' captions, and any sentences."""
        assert self.captions is not None
        tokens = self.sentences.tokens if self.sentences else None
        return [self.captions[self.captions[..., 0] != PAD], *([] if tokens is None else [tokens])]

    @functools.cached_property
    def _usual_shares(self) -> Float[np.ndarray, " words"]:
        words = np.concatenate([_distinct_words(texts).ravel() for texts in self._texts])
        return np.bincount(words) / sum(map(len, self._texts))

    def _of_images(self, queries: Vectors, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The captions of `rows`, less those of any that is the query itself or a copy of it.

        A copy's weight goes to no other, since those may be far off and of something else.
        """
        assert self.captions is not None
        distance = np.square(self.vectors[rows] - queries[:, None].astype(np.float32)).sum(axis=-1)
        usual = distance.sum(axis=1, keepdims=True) / max(rows.shape[1], 1)
        similarity = np.exp(-SHARPNESS * _fraction(distance, usual))
        other = distance > COPY_SHARE * (self._variance if rows.size else 0)
        captions = np.where(other[..., None, None], self.captions[rows], PAD)
        present = captions[..., 0] != PAD
        weights = present * _fraction(similarity, present.sum(axis=-1))[..., None]
        weights = _fraction(weights, similarity.sum(axis=1)[:, None, None]).reshape(len(rows), -1)
        return captions.reshape(*weights.shape, captions.shape[-1]), weights

    def retrieve(
        self,
        queries: Vectors,
        rows: Rows,
        vocab_size: int,
        sentences: tuple[Rows, np.ndarray] | None = None,
    ) -> Retrieved:
        """`sentences` are the nearest, with their weights. Each kind weighs by its number."""
        captions, weights = self._of_images(queries, rows)
        if sentences and self._texts[1:]:
            own, tokens = self._texts
            parts, share = (captions, tokens[sentences[0]]), len(own) / (len(own) + len(tokens))
            length = max(part.shape[2] for part in parts)
            padded = [np.pad(x, [(0, 0), (0, 0), (0, length - x.shape[2])]) for x in parts]
            captions = np.concatenate(padded, axis=1)
            weights = np.concatenate([share * weights, (1 - share) * sentences[1]], axis=1)

        shares = np.zeros((len(rows), vocab_size), np.float32)
        places = np.arange(len(rows))[:, None, None], _distinct_words(captions)
        np.add.at(shares, places, weights[..., None])
        expected = np.pad(self._usual_shares, (0, vocab_size - len(self._usual_shares)))
        total = weights.sum(axis=1, keepdims=True)
        lift = total * np.log((_fraction(shares, total) + SMOOTHING) / (expected + SMOOTHING))
        lift[:, : UNKNOWN + 1] = 0
        return Retrieved(captions, weights.astype(np.float32), lift.astype(np.float32))


def _fraction(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)


def _distinct_words(captions: Int[np.ndarray, "... length"]) -> Int[np.ndarray, "... length"]:
    """A word's second use in a caption becomes PAD."""
    ordered = np.sort(captions)
    return np.where(np.diff(ordered, prepend=PAD) > 0, ordered, PAD)
