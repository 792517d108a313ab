"""Consensus, or minimum Bayes risk decoding: the candidate that agrees most with likely captions.

Its CIDEr-D scores all pairs of a few captions by stored frequencies. For that, the sparse form in
`metrics/cider.py` takes four times as long.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from dgcn_jax.metrics.cider import SCALE, SIGMA, inverse_frequencies
from dgcn_jax.metrics.ngrams import ORDERS, WORD_BITS, WORD_MASK, find, number_ngrams, pack
from dgcn_jax.storage.digests import digest
from dgcn_jax.types import END, PAD, Tokens


def _numbered(captions: Sequence[Tokens]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    tokens = np.concatenate(captions).astype(np.int64)
    owner = np.repeat(np.arange(len(captions)), list(map(len, captions)))
    is_word = (tokens != PAD) & (tokens != END)
    return number_ngrams(tokens[is_word], np.bincount(owner[is_word], minlength=len(captions)))


def caption_hash(caption: Tokens) -> int:
    words = caption[caption > END].astype(np.int32)
    return int(digest(words.data)[:15], 16)


@dataclasses.dataclass(frozen=True)
class Frequencies:
    """How rare each n-gram is among the training images."""

    arrays: dict[str, np.ndarray]
    """For each order, sorted `keys` as in `ngrams.Counts`, and `idf` with a last entry for all
    others. An n-gram of a single image weighs as an unseen one does, and so is left out.
    Tokens are `Tokenizer.ptb_ids`."""

    @classmethod
    def count(cls, images: Sequence[Sequence[Tokens]]) -> Self:
        image = np.repeat(np.arange(len(images)), list(map(len, images)))
        arrays, prefixes, unseen = {}, np.zeros(1, np.int64), np.log(len(images))
        every = [caption for captions in images for caption in captions]
        for order, (keys, caption, ngram) in enumerate(_numbered(every), 1):
            idf = inverse_frequencies(image[caption], ngram, len(images))
            kept = idf < unseen - 1e-9
            arrays[f"keys-{order}"] = pack(prefixes[keys >> WORD_BITS], keys & WORD_MASK)[kept]
            arrays[f"idf-{order}"] = np.append(idf[kept], unseen).astype(np.float32)
            prefixes = kept.cumsum() - 1
        return cls(arrays)

    @classmethod
    def none(cls) -> Self:
        """All words weigh alike."""
        return cls({"keys-1": np.zeros(0, np.int64), "idf-1": np.ones(1, np.float32)})

    def of_words(self) -> Self:
        """Without the phrases, from which captions could be pieced together."""
        return type(self)({name: self.arrays[name] for name in ("keys-1", "idf-1")})

    def idf(self, words: Tokens) -> Float[np.ndarray, " words"]:
        """Each word's inverse document frequency."""
        return self.arrays["idf-1"][find(self.arrays["keys-1"], words)]

    def cider(self, captions: Sequence[Tokens], candidates: int) -> Float[np.ndarray, "first all"]:
        """CIDEr-D of each of the first `candidates` captions against each of the others."""
        similarity = np.zeros((candidates, len(captions) - candidates))
        stored, idf = np.zeros(1, int), np.zeros(1)
        for order, (keys, caption, ngram) in enumerate(_numbered(captions), 1):
            prefix, word = keys >> WORD_BITS, keys & WORD_MASK
            if f"keys-{order}" in self.arrays:
                stored = find(self.arrays[f"keys-{order}"], pack(stored[prefix], word))
                idf = self.arrays[f"idf-{order}"][stored]
            else:  # As if its words came together by chance.
                idf = np.minimum(idf[prefix] + self.idf(word), self.arrays["idf-1"][-1])
            rows, count = np.unique(pack(caption, ngram), return_counts=True)
            caption, ngram = rows >> WORD_BITS, rows & WORD_MASK
            norm = np.sqrt(np.bincount(caption, (count * idf[ngram]) ** 2, len(captions)))
            norm = np.where(norm > 0, norm, 1)
            # Only the candidates' n-grams can match, and min(a, b) counts the k with a, b >= k.
            shared = np.unique(ngram[caption < candidates])
            column, counts = find(shared, ngram), np.zeros((len(captions), len(shared)), np.float32)
            counts[caption[column >= 0], column[column >= 0]] = count[column >= 0]
            ours, theirs = counts[:candidates], counts[candidates:]
            for k in range(1, int(ours.max(initial=0)) + 1):
                products = ((ours >= k) * idf[shared] ** 2) @ ((theirs >= k) * theirs).T
                similarity += products / (norm[:candidates, None] * norm[candidates:])
            if order == 1:
                lengths = np.bincount(caption, count, len(captions))
        gap = lengths[:candidates, None] - lengths[candidates:]
        return SCALE / ORDERS * similarity * np.exp(-(gap**2) / (2 * SIGMA**2))

    def agreement(
        self,
        candidates: Sequence[Tokens],
        evidence: Sequence[Tokens],
        weights: Float[np.ndarray, " captions"],
    ) -> Float[np.ndarray, " candidates"]:
        """Each candidate's weighted mean CIDEr-D against the evidence, from 0 to 10.

        Those of the same words tie exactly, or rounding would choose their punctuation.
        """
        means = self.cider([*candidates, *evidence], len(candidates)) @ weights / weights.sum()
        hashes = list(map(caption_hash, candidates))
        return means[list(map(hashes.index, hashes))]


def confidence_of(agreement: float) -> float:
    """From 0 to 1. It is a half where the caption may be expected to score CIDEr 100."""
    return float(agreement / (1 + agreement))
