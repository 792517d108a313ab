"""Marks the words of a pretrained model's caption that may be false."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dgcn_jax.data.batches import pack_text
from dgcn_jax.decoding.editing import Word, text_of, words_of
from dgcn_jax.decoding.generator import Candidate, Generator, Inputs
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.text import english
from dgcn_jax.types import Batch
from dgcn_jax.values import ExtractorSpec, Regions

LEAST_PROBABILITY = 0.15
"""Of a word that says something of the photo."""
CROP, LEAST_AGREEMENT = 0.9, 0.03
"""The second view's share of each side, and the probability that it must give what was read."""
_LEAST_WIDTH = 64
"""Tokens. Rows come in powers of two, since each width is compiled anew."""


@functools.lru_cache(1)
def _tower(spec: ExtractorSpec) -> Extractor:
    """Captioners that differ only in their search share it."""
    return Extractor(spec)


@dataclasses.dataclass(frozen=True)
class Checker:
    """A model is often sure of what it has misread, so quoted text and numbers are read again."""

    model: TrainedModel
    generator: Generator
    as_inputs: Callable[[Regions], Inputs]

    def marked(self, image: Regions, words: Sequence[Word], given: int) -> list[Word]:
        """The first `given` words are the user's."""
        is_read = english.is_read([word.text for word in words])
        again = self._in_second_view(image, words) if any(is_read[given:]) else []

        def is_doubtful(n: int, word: Word) -> bool:
            if is_read[n]:
                return n < len(again) and again[n].log_probability < math.log(LEAST_AGREEMENT)
            is_unlikely = word.log_probability < math.log(LEAST_PROBABILITY)
            return is_unlikely and not english.is_small(word.text)

        return [
            x._replace(is_doubtful=n >= given and is_doubtful(n, x)) for n, x in enumerate(words)
        ]

    def warm_up(self, image: Regions) -> None:
        self.marked(dataclasses.replace(image, photo=Image.new("RGB", (64, 64))), [Word("1")], 0)

    def _in_second_view(self, image: Regions, words: Sequence[Word]) -> list[Word]:
        """No words, for features that came without their photo."""
        photo = open_photo(image.photo) if isinstance(image.photo, Path) else image.photo
        if not isinstance(photo, Image.Image):
            return []
        corner = np.array(photo.size) * (1 - CROP) // 2
        tower = _tower(self.model.extractors(None)["visual_tokens"])
        ((_, crop),) = tower.extract([("", photo.crop((*corner, *photo.size - corner)))])
        if isinstance(crop, DgcnError):
            raise crop
        ((params, images),) = self.as_inputs(crop)
        tokens = self.model.tokenizer.encode(text_of(words))
        width = max(1 << (len(tokens) - 1).bit_length(), _LEAST_WIDTH)
        batch = Batch(images, pack_text([[tokens]], len(images.mask), width))
        each = self.generator.log_probabilities(params, batch)[0]
        return words_of(self.model.tokenizer, Candidate(tokens, each))
