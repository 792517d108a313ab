"""Captions to scores on the papers' scale (x 100), with their uncertainty."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.bleu import bleu, bleu_statistics
from dgcn_jax.metrics.cider import cider
from dgcn_jax.metrics.measure import Estimate, Measure, PerImage, difference, score_interval
from dgcn_jax.metrics.meteor import nltk_meteor, official_meteor
from dgcn_jax.metrics.ngrams import ORDERS, Counts, Words, count_ngrams
from dgcn_jax.metrics.rouge import rouge_l
from dgcn_jax.text.tokenizer import tokenize

LEAST_FOR_INTERVALS = 20
"""Images. On fewer, people are shown no interval, and no warning that rests on a score."""
TOO_FEW = (
    f"On fewer than {LEAST_FOR_INTERVALS} images scores are mostly noise, and show no interval."
)
_METEORS = {"none": (), "nltk": ("METEOR-nltk",), "both": ("METEOR", "METEOR-nltk")}


@dataclasses.dataclass(frozen=True)
class Scores:
    measures: dict[str, Measure]
    absent: dict[str, str] = dataclasses.field(default_factory=dict)
    """Why each metric that was asked for and is not in `corpus` could not be computed."""

    @property
    def images(self) -> int:
        return len(next(iter(self.measures.values())).statistics)

    @property
    def are_few(self) -> bool:
        return self.images < LEAST_FOR_INTERVALS

    @functools.cached_property
    def corpus(self) -> dict[str, float]:
        return {
            name: 100 * float(measure.formula(measure.statistics.sum(axis=0)))
            for name, measure in self.measures.items()
        }

    @functools.cached_property
    def per_image(self) -> dict[str, np.ndarray]:
        return {
            name: 100 * measure.formula(measure.statistics)
            for name, measure in self.measures.items()
        }

    def adding(self, name: str, measure: Callable[[], Measure]) -> "Scores":
        """With one more metric, or with the reason why it cannot be computed."""
        try:
            return Scores(self.measures | {name: measure()}, self.absent)
        except DgcnError as reason:
            return Scores(self.measures, self.absent | {name: str(reason)})

    def of_images(self, chosen: np.ndarray) -> "Scores":
        """CIDEr keeps the document frequencies of all, and so its scale."""
        measures = self.measures.items()
        return Scores({name: Measure(m.statistics[chosen], m.formula) for name, m in measures})

    def pseudo_values(self, metric: str) -> PerImage:
        """As those of one seed."""
        return 100 * self.measures[metric].pseudo_values()[None]

    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% intervals over images. CIDEr's document frequencies stay fixed."""
        return {name: score_interval(name, self.pseudo_values(name)) for name in self.measures}

    def compare(self, other: "Scores") -> dict[str, Estimate]:
        """These scores minus `other`'s, which are of the same images, paired by image."""
        return {
            name: difference(self.pseudo_values(name), other.pseudo_values(name), same_seeds=True)
            for name in self.measures
            if name in other.measures
        }


class Scorer:
    """Scores captions, one for each image, against references that are tokenized once.

    `references` holds the raw captions of each image. CIDEr takes its document frequencies from
    them, as the official scorer does, or else from `documents`, which has the same form.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        documents: Sequence[Sequence[str]] | None = None,
    ) -> None:
        self._references = _tokenize_groups(references)
        self._documents = [] if documents is None else _tokenize_groups(documents)

    def cider(self, captions: Sequence[str]) -> float:
        return float(self.cider_by_image(captions).mean())

    def cider_by_image(self, captions: Sequence[str]) -> np.ndarray:
        return 100 * cider(*self._count(self._tokenize(captions)))

    def score(
        self, captions: Sequence[str], meteor: str = "none", timeout: float | None = None
    ) -> Scores:
        """BLEU-1 to BLEU-4, ROUGE-L, CIDEr and, if `meteor` is "nltk" or "both", those METEORs.

        The official one starts Java, which is slow, and gives it `timeout` seconds.
        """
        tokens = self._tokenize(captions)
        candidates, references, documents = self._count(tokens)
        statistics = bleu_statistics(candidates, references)
        measures = {
            f"BLEU-{order}": Measure(statistics, functools.partial(bleu, order=order))
            for order in range(1, ORDERS + 1)
        }
        measures["ROUGE-L"] = Measure.mean_of(list(map(rouge_l, tokens, self._references)))
        measures["CIDEr"] = Measure.mean_of(cider(candidates, references, documents))
        meteors = {
            "METEOR": lambda: official_meteor(tokens, self._references, timeout),
            "METEOR-nltk": lambda: nltk_meteor(tokens, self._references),
        }
        scores = Scores(measures)
        for name in _METEORS[meteor]:
            scores = scores.adding(name, meteors[name])
        return scores

    def _count(self, candidates: Sequence[Words]) -> tuple[Counts, Counts, Counts]:
        ours, references, documents = count_ngrams(candidates, self._references, self._documents)
        return ours, references, documents if self._documents else references

    def _tokenize(self, captions: Sequence[str]) -> list[list[str]]:
        if len(captions) != (images := len(self._references)):
            raise DgcnError(f"Got {len(captions)} captions for {images} images. Give one for each.")
        return [tokenize(caption) for caption in captions]


def _tokenize_groups(groups: Sequence[Sequence[str]]) -> list[list[list[str]]]:
    if not len(groups):
        raise DgcnError("There are no images to score.")
    for image, captions in enumerate(groups):
        if isinstance(captions, str) or not len(captions):
            raise DgcnError(f"Image {image} needs a list of one or more reference captions.")
    return [[tokenize(caption) for caption in captions] for captions in groups]
