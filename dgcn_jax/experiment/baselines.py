"""Two ways to caption with no model. A model that cannot beat them has learned nothing of use."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from dgcn_jax.captioning.variety import REMEDY
from dgcn_jax.data.store import Dataset
from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.evaluation.split import Evaluation
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.text.subwords import hashed
from dgcn_jax.text.tokenizer import tokenize

NEAREST, CONSTANT = "nearest training photo's caption", "best constant caption"
CANDIDATES, SAMPLE = 300, 1500
FEW_IMAGES = 100


class Baselines:
    def __init__(self, dataset: Dataset, texts: Sequence[str]) -> None:
        """`texts` are all that the model learned from."""
        self._dataset, self._texts = dataset, texts

    @functools.cached_property
    def _constant(self) -> str:
        """Chosen on a sample of the training text, as the one most like the rest."""
        sample = self._texts[:: -(-len(self._texts) // SAMPLE)]
        words = [hashed(tokenize(text)) for text in sample]
        rows = np.arange(len(sample))[:: -(-len(sample) // CANDIDATES)]
        frequencies = Frequencies.count([[one] for one in words])
        cider = frequencies.cider([*(words[row] for row in rows), *words], len(rows))
        cider[np.arange(len(rows)), rows] = 0
        return sample[rows[cider.sum(axis=1).argmax()]]

    def compared(self, found: Evaluation, split: str) -> Evaluation:
        examples, indices = self._dataset.examples, self._dataset.split(split)
        if len(indices) < 2:  # CIDEr means nothing on one image.
            return found
        nearest = self._dataset.nodes(by_embedding=True)[1][indices]
        captions = {NEAREST: [examples[rows[0]].captions[0] for rows in nearest if len(rows)]}
        captions[CONSTANT] = [self._constant] * len(indices)
        scorer = Scorer([example.captions for example in found.examples])
        scores = {name: scorer.cider(texts) for name, texts in captions.items() if texts}
        own, warnings = found.scores.corpus["CIDEr"], list(found.warnings)
        if better := [
            f"the {name} ({cider:.1f})" for name, cider in scores.items() if cider >= own
        ]:
            low, high = found.scores.intervals()["CIDEr"]
            noise = f", 95% interval {low:.1f} to {high:.1f}" * (len(indices) < FEW_IMAGES)
            warnings.append(
                f"The model (CIDEr {own:.1f}{noise}) does not beat {' or '.join(better)}. {REMEDY}"
            )
        return dataclasses.replace(found, baselines=scores, warnings=warnings)
