"""Scorers of how well each caption fits its photo, none of which has learned that pair.

Every caption is also scored on negatives, photos that are not its own. Those show what a wrong pair
scores, and so how far a scorer can be trusted on this data. Only training pairs are learned from.
"""

import collections
import functools
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import sparse, special

from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.features.sentences import sentence_vectors
from dgcn_jax.pretrained.weights import checkpoint_of
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.text.tokenizer import tokenize

log = logging.getLogger(__name__)

FOLDS, NEGATIVES = 10, 4
LEAST_IMAGES = 2 * FOLDS
STEM_LETTERS, MOST_STEMS, RIDGE = 4, 4096, 2.0
SIGLIP_SCALE = 120
"""About the checkpoint's own, from cosines to logits."""
CONTRAST = 2 / 3
"""How much it counts against a pair that its caption fits other photos. All of it would suit
captions that were swapped within the collection, and none those from elsewhere."""
BLOCK = 512

Fits = Float[np.ndarray, "photos pairs"]
"""Higher is better. Row 0 is for each caption's own photo, and the others are for its negatives."""


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)


class PairScorers:
    """The pairs of the training split, and after them those of the `held_out` images."""

    def __init__(self, dataset: Dataset, held_out: Sequence[int] = ()) -> None:
        self.dataset, self._training = dataset, dataset.split("train")
        images = np.array([*self._training, *held_out], int)
        self.captions = [text for image in images for text in dataset.examples[image].captions]
        self.image = np.repeat(images, [len(dataset.examples[i].captions) for i in images])
        self.trained = int(np.isin(self.image, self._training).sum())
        """How many of the pairs are for training."""
        random = np.random.default_rng(0)
        dealt = np.array([*random.permutation(self._training), *held_out], int)
        place = np.zeros(len(dataset.examples), int)
        place[dealt] = np.arange(len(dealt))
        self.fold = place % FOLDS
        """Each image's."""
        # A negative is another training image of the same fold, so a scorer has seen neither.
        row, fold = np.divmod(place[self.image], FOLDS)
        rows = (len(self._training) - fold + FOLDS - 1) // FOLDS
        steps = 1 + (random.random((len(row), NEGATIVES)).T * (rows - 1)).astype(int)
        self.photos = np.vstack([self.image, dealt[(row + steps) % rows * FOLDS + fold]])
        """As `Fits`."""

    def _stems(self) -> sparse.csr_array:
        """A unit row for each caption, in which rare words weigh more."""
        stems = [sorted({w[:STEM_LETTERS] for w in tokenize(text)}) for text in self.captions]
        counts = collections.Counter(stem for own in stems[: self.trained] for stem in own)
        kept = {stem: count for stem, count in counts.most_common(MOST_STEMS) if count > 1}
        columns = {stem: column for column, stem in enumerate(kept)}
        found = [(row, columns[s]) for row, own in enumerate(stems) for s in own if s in kept]
        row, column = np.array(found, int).reshape(-1, 2).T
        idf = np.log(self.trained / np.array(list(kept.values()), float))[column]
        values = np.sqrt(idf / (np.bincount(row, idf)[row] + 1e-9))
        return sparse.csr_array((values, (row, column)), (len(stems), len(kept)), np.float32)

    @functools.cached_property
    def by_words(self) -> Fits:
        """Cross-review by ridge regressions from a photo's vector to its captions' words.

        Each learns from all folds but the one that it rates. They need no language or extractor.
        """
        nodes, stems = self.dataset.nodes(by_embedding=True)[0].astype(np.float32), self._stems()
        nodes = _unit(nodes - nodes[self._training].mean(axis=0))
        usual, fold = stems[: self.trained].mean(axis=0), self.fold[self.image]
        members = [np.flatnonzero(fold == one) for one in range(FOLDS)]

        def products(pairs: np.ndarray) -> np.ndarray:
            """Both sides of the normal equations."""
            pairs = pairs[pairs < self.trained]
            x = nodes[self.image[pairs]]
            return np.hstack([x.T @ x, (stems[pairs].T @ x).T - np.outer(x.sum(axis=0), usual)])

        total, width = sum(map(products, members)), nodes.shape[1]
        ridge = RIDGE * self.trained / len(self._training) * np.eye(width, dtype=np.float32)
        fits = np.zeros(self.photos.shape)
        for pairs in members:
            others = total - products(pairs)
            weights = np.linalg.solve(others[:, :width] + ridge, others[:, width:])
            photos, rows = np.unique(self.photos[:, pairs], return_inverse=True)
            expected = _unit(nodes[photos] @ weights)
            written, baseline = stems[pairs].tocoo(), expected @ usual
            for fit, own in zip(fits, rows.reshape(len(fits), -1), strict=True):
                matches = expected[own[written.row], written.col] * written.data
                fit[pairs] = np.bincount(written.row, matches, len(pairs)) - baseline[own]
        return fits

    def by_siglip(self) -> Fits | None:
        """How well the caption picks this photo from the training photos, if SigLIP can tell."""
        spec = self.dataset.source.extractor
        if not (spec and spec.embeds):
            return None
        try:
            vectors = sentence_vectors(checkpoint_of(spec), self.captions).astype(np.float32)
        except DgcnError as error:
            log.warning(f"Going on without SigLIP's view of the captions. {error}")
            return None
        nodes = SIGLIP_SCALE * self.dataset.nodes(by_embedding=True)[0].astype(np.float32)
        fits, training = np.zeros(self.photos.shape), nodes[self._training].T
        for pairs in chunks(range(len(vectors)), BLOCK):
            is_own = self.image[pairs, None] == self._training
            others = special.logsumexp(np.where(is_own, -np.inf, vectors[pairs] @ training), axis=1)
            own = (nodes[self.photos[:, pairs]] * vectors[pairs]).sum(axis=-1)
            fits[:, pairs] = own - CONTRAST * others
        return fits

    def _standardised(self, fits: Fits) -> Fits:
        negatives = fits[1:, : self.trained]
        return np.asarray((fits - negatives.mean()) / (negatives.std() + 1e-9))

    def separation(self, fits: Fits) -> float:
        """The median training pair's score. Near 0, the scorer cannot tell right from wrong."""
        return float(np.median(self._standardised(fits)[0, : self.trained]))

    def best(self, *scorers: Fits | None) -> Float[np.ndarray, " pairs"]:
        """Of the one that separates best, in standard deviations above a random photo's mean."""
        chosen = max((fits for fits in scorers if fits is not None), key=self.separation)
        return self._standardised(chosen)[0]
