"""The n-grams of many sentences, numbered exactly and counted with array operations."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

ORDERS = 4
WORD_BITS = 32
WORD_MASK = (1 << WORD_BITS) - 1

Words = Sequence[str]
ByImage = Sequence[Sequence[Words]]


class Counts(NamedTuple):
    """Of sentences in the order of their images."""

    image: np.ndarray
    lengths: np.ndarray
    orders: Sequence[sparse.csr_array]
    """For each order, [sentences, n-grams]."""


def count_ngrams(candidates: Sequence[Words], *others: ByImage) -> list[Counts]:
    """Of one candidate for each image, and then of the `others`. All have the same columns."""
    parts = [[[words] for words in candidates], *others]
    sentences = [words for part in parts for group in part for words in group]
    lengths = np.array(list(map(len, sentences)), np.int64)
    ids: dict[str, int] = {}
    words = np.array([ids.setdefault(w, len(ids)) for one in sentences for w in one], np.int64)
    orders = [
        sparse.csr_array((np.ones(len(ngram)), (sentence, ngram)), (len(sentences), len(keys)))
        for keys, sentence, ngram in number_ngrams(words, lengths)
    ]
    images = [np.repeat(np.arange(len(part)), list(map(len, part))) for part in parts]
    spans = itertools.pairwise(np.cumsum([0, *map(len, images)]))
    return [
        Counts(image, lengths[start:end], [counts[start:end] for counts in orders])
        for image, (start, end) in zip(images, spans, strict=True)
    ]


def number_ngrams(
    words: np.ndarray, lengths: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each order: the sorted keys, and the sentence and number of every occurrence.

    `words` holds the sentences end to end. A key packs a prefix's number and a last word, and an
    n-gram's number is its key's place. All unigrams have the prefix 0.
    """
    ends = np.cumsum(lengths)
    sentence = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    start = np.arange(len(words))
    ngram = np.zeros(len(words), np.int64)
    for last in range(ORDERS):
        fits = start + last < ends[sentence]
        start, sentence, ngram = start[fits], sentence[fits], ngram[fits]
        keys, ngram = np.unique(pack(ngram, words[start + last]), return_inverse=True)
        yield keys, sentence, ngram


def pack(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """One integer for each pair, which sorts as the pairs do."""
    return high.astype(np.int64, copy=False) << WORD_BITS | low


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted value in the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)
